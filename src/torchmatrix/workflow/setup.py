"""Decides everything that comes before a download: the rows, the engine and the workloads."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchmatrix.analysis.checks import VERBS
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import listed, suggestion
from torchmatrix.config import accepted
from torchmatrix.config.load import load
from torchmatrix.config.matrix import Matrix, Workload
from torchmatrix.config.settings import Acceptance, Settings
from torchmatrix.engines.base import Pins
from torchmatrix.engines.choose import Engines, choose
from torchmatrix.facts.host import Host
from torchmatrix.plan.quick import shortened
from torchmatrix.plan.rows import Plan
from torchmatrix.records.run import Branch, Request
from torchmatrix.workflow.base_gate import judged_by_base
from torchmatrix.workflow.sides import with_sides

DEFAULT_REPEATS = 10


@dataclass(frozen=True)
class Setup:
    request: Request
    root: Path
    settings: Settings
    workloads: list[Workload]
    plan: Plan
    engines: Engines
    pins: dict[str, Pins] = field(default_factory=dict)
    """These are by row."""
    branch: Branch | None = None

    def without(self, kinds: Iterable[str]) -> "Setup":
        """Switches these kinds of finding off."""
        gate = self.settings.gate
        gate = gate.but(modes={**gate.modes, **dict.fromkeys(kinds, "off")})
        return replace(self, settings=self.settings.but(gate=gate))


def _refuse_untestable(setup: Setup) -> None:
    if setup.plan.wants_cuda and not setup.engines.host.gpus:
        raise UsageError(
            f"{listed(setup.plan.wants_cuda)}: declared with CUDA, and this host has no NVIDIA GPU "
            "to test that on. To check on the CPU alone, pass `--device cpu`."
        )
    if sum(bool(row.declared) for row in setup.plan.rows) < 2:  # a control is no candidate
        raise UsageError(
            f"there is no candidate to check against {setup.plan.baseline}. "
            + " ".join([*setup.plan.notes, "Add a row, or name one with --to."])
        )


def _fitted(matrix: Matrix, plan: Plan, host: Host) -> tuple[list[Workload], Plan]:
    """Fits the workloads to the rows' card, and adds a note on each change to the plan."""
    cards = [gpu for row in plan.runnable if (gpu := host.gpu_for(row.device))]
    workloads, notes = [], []
    for workload in matrix.workloads:
        if workload.gpu_only and not cards:
            notes.append(f"{workload.name} is left out: it is for a GPU, and no row runs on one.")
            continue
        if cards and workload.builtin and (size := workload.builtin.sized_for):
            own = {k: v for k, v in size(cards[0]).items() if k not in workload.params}
            workload = workload.but(params={**own, **workload.params})
            used = (name for name in own if any(name not in row.params for row in plan.runnable))
            if chosen := listed(f"{name}={own[name]}" for name in used):
                notes.append(f"{workload.name} runs with {chosen}, to suit the card.")
        workloads.append(workload)
    if not workloads:
        raise UsageError("every workload is `gpu_only`, and no row runs on a GPU. Remove that key.")
    return workloads, plan.but(notes=plan.notes + notes)


def _accepted(root: Path, branch: Branch | None) -> list[Acceptance]:
    found = [*accepted.read(root), *(branch.accepted if branch else [])]
    for entry in (entries := accepted.latest(found)):
        if entry.kind not in VERBS:
            hint = suggestion(entry.kind, VERBS)
            raise UsageError(f"{entry.origin}: no finding is of the kind `{entry.kind}`. {hint}")
    return entries


def set_up(request: Request, for_keeps: bool = False, asks_base: bool = True) -> Setup:
    """Loads the matrix, and chooses its engine and plan. `for_keeps` is for `build`."""
    root, gated = Path(request.root), request.command != "run"
    file = root / request.file if request.file else None
    if gated and asks_base:
        matrix, branch = judged_by_base(request, file, root.resolve())
    else:
        matrix, branch = load(file, root.resolve(), request.overrides), None
    if gated:
        matrix = matrix.but(workloads=[workload.in_a_check() for workload in matrix.workloads])
    if for_keeps and matrix.settings.install == "auto":
        matrix = matrix.but(settings=matrix.settings.but(install="bake"))
    if request.keep_packages:
        like = matrix.rows[0].interpreter
        matrix = matrix.but(rows=[r if r.ready_made else r.but(like=like) for r in matrix.rows])
    if matrix.settings.slurm and any(workload.traits.is_suite for workload in matrix.workloads):
        raise UsageError(
            "a test suite cannot be spread over Slurm jobs. Run the check inside one job."
        )
    matrix = with_sides(matrix)
    if matrix.settings.quick:
        matrix = shortened(matrix, keep_repeats="repeats" in request.overrides)
    engines, plan = choose(matrix, request.choices)
    # `build` runs no workload, and may be on a host without the GPU that they are for.
    workloads, plan = (matrix.workloads, plan) if for_keeps else _fitted(matrix, plan, engines.host)
    repeats = matrix.settings.repeats or ("auto" if gated else DEFAULT_REPEATS)
    gate = matrix.settings.gate.but(accepted=_accepted(root, branch) if gated else [])
    settings = matrix.settings.but(repeats=repeats, gate=gate)
    setup = Setup(request, matrix.root, settings, workloads, plan, engines, branch=branch)
    if gated:
        _refuse_untestable(setup)
        if any(matrix.baseline in row.declared and row.skip for row in plan.rows):
            skipped = next(row for row in plan.rows if matrix.baseline in row.declared)
            raise UsageError(f"the baseline {skipped.name} cannot run here: {skipped.skip}.")
    return setup
