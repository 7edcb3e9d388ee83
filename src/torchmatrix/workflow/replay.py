"""Sets a stored run up again, with the very same environments."""

import os
from pathlib import Path

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.secrets import HIDDEN, is_secret
from torchmatrix.basics.text import listed
from torchmatrix.config.load import COMMAND_LINE
from torchmatrix.config.reader import Document
from torchmatrix.config.schema import RowSpec, SettingsSpec
from torchmatrix.config.section import validate
from torchmatrix.config.slurm import SlurmSpec
from torchmatrix.engines.base import Pins
from torchmatrix.engines.choose import open_engines
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import Plan, PlannedRow, obstacle
from torchmatrix.records.hidden import filled_in, with_arguments
from torchmatrix.records.run import Request, Run
from torchmatrix.records.store import RunFolder
from torchmatrix.workflow.setup import Setup

# How long a run goes on may change. What it measures may not.
REPLAYABLE = {"repeats", "max_time", "timeout", "engine", "install", "data"}
_CHECKED_KEYS = {"torch", "cuda", "wheel", "python", "device", "threads", "env"}
_LABELS = {"name", "given_name", "origin", "declared"}
_EARLIER = "In the earlier run: "


def stored_pins(folder: RunFolder, run: Run) -> dict[str, Pins]:
    return {
        name: Pins(lock=record.lock and folder.read(record.lock), pulled=record.pulled)
        for name, record in run.environments.items()
    }


def stored_root(folder: RunFolder, run: Run) -> Path:
    return Path(os.path.relpath(folder.path.resolve() / run.request.root))


def _refuse_unsafe(folder: RunFolder, run: Run) -> None:
    """Validates the stored values that become paths or commands, like a matrix file's."""
    place = str(folder.path / "run.json")
    if slurm := run.settings.slurm:
        validate(SlurmSpec, slurm.model_dump(), Document(place))
    for row in run.plan.rows:
        spec = validate(RowSpec, row.model_dump(include=_CHECKED_KEYS), Document(place))
        spelled = all(getattr(spec, k) in (None, [getattr(row, k)]) for k in ("python", "device"))
        words = [*row.builds, row.commit or "0"]
        if not spelled or row.device == "auto" or not all(map(str.isalnum, words)):
            raise UsageError(f"{place}: damaged (the row {row.name}). Restore it from a copy.")
    for workload in run.workloads:
        if HIDDEN in str([workload.args, workload.params, workload.serve, workload.reader]):
            raise UsageError(
                f"{workload.name} cannot be run again from {folder.path}: its arguments held a "
                "secret, which is not stored. Run the matrix or command that made it."
            )
        places = [Path(place) for place in (workload.target, workload.cwd, *workload.mounts)]
        if any(place.is_absolute() or os.pardir in place.parts for place in places):
            raise UsageError(f"{folder.path}: {workload.name} names files outside its project.")


def differing_secrets(rows: list[PlannedRow]) -> list[str]:
    names = {name for row in rows for name, text in row.env.items() if is_secret(name, text or "")}
    return sorted(name for name in names if len({row.env.get(name, "") for row in rows}) > 1)


def _refuse_lost_secrets(folder: RunFolder, run: Run) -> None:
    """A hidden variable is taken from the caller's, which can only give all rows one value."""
    rows, differing = run.plan.runnable, run.differing_secrets
    hidden = sorted({name for row in rows for name, text in row.env.items() if text == HIDDEN})
    if differing is None:  # the first release did not note it, so twins are the only sign
        alike = {row.model_dump_json(exclude=_LABELS) for row in rows}
        differing = hidden if len(alike) < len(rows) else differing_secrets(rows)
    partial = [
        name
        for row in rows
        for name, value in {**row.env, **row.params}.items()
        if HIDDEN in str(value) and name not in hidden
    ]
    for names, why, remedy in (
        (differing, "may differ between its rows", ""),
        (partial, "held a password", ""),
        ([name for name in hidden if name not in os.environ], "is not set here", "Set it, or "),
    ):
        if names:
            raise UsageError(
                f"{folder.path} cannot be run again: {names[0]} {why}, and secrets are not stored. "
                + f"{remedy}run the matrix that made it.".capitalize()
            )


def _project_root(folder: RunFolder, run: Run) -> Path:
    """The workloads' files are looked for where the run had them, and then in this folder."""
    kept = [w for w in run.workloads if not (run.branch and run.branch.may_lack(w))]
    files = [Path(w.project, w.target) for w in kept if w.traits.is_file]
    for root in (stored_root(folder, run), Path()):
        if os.path.isdir(root) and all(os.path.isfile(root / file) for file in files):
            return root
    raise UsageError(f"{listed(map(str, files))}: not found. Run this in the project's folder.")


def _carried_over(plan: Plan, host: Host, engine: str) -> Plan:
    """Adapts a stored plan to this host: skipped rows stay so, and its notes are marked as old."""
    rows = [
        row.but(skip="it did not run in the earlier run, so it has no lock", excused=True)
        if row.skip != obstacle(row, host, engine)
        else row
        for row in plan.rows
    ]
    notes = [_EARLIER + note.removeprefix(_EARLIER) for note in plan.notes]
    return plan.but(engine=engine, rows=rows, notes=notes)


def replay_setup(folder: RunFolder, run: Run, given: Request) -> Setup:
    if extra := sorted(given.overrides.keys() - REPLAYABLE):
        raise UsageError(f"an earlier run fixes `{extra[0]}`. Leave that option out.")
    run = with_arguments(run, filled_in)
    _refuse_unsafe(folder, run)
    _refuse_lost_secrets(folder, run)
    root = _project_root(folder, run)
    flags = validate(SettingsSpec, given.overrides, Document(COMMAND_LINE)).settings()
    settings = run.settings
    if settings.data and not os.path.isdir(root / os.path.expanduser(settings.data)):
        settings = settings.but(data=None)  # MNIST is verified, so any source gives the same
    settings = settings.but(**{key: getattr(flags, key) for key in given.overrides})
    name = flags.engine if flags.engine != "auto" else run.plan.engine
    engines = open_engines(name, root.absolute(), settings, run.plan.runnable)
    for row in run.plan.runnable:
        problem = obstacle(row, engines.host, name)
        if not problem and not row.ready_made and (name == "venv") != (run.plan.engine == "venv"):
            problem = f"it was locked for the {run.plan.engine} engine"
        if problem:
            raise UsageError(f"{row.name} cannot run here as it did before: {problem}.")
    request = run.request.but(root=str(root), replayed=True)
    plan = _carried_over(run.plan, engines.host, name)
    pins = stored_pins(folder, run)
    return Setup(request, root.absolute(), settings, run.workloads, plan, engines, pins, run.branch)
