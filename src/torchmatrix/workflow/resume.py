"""Goes on with a stored run, unless what it measures has changed."""

from collections.abc import Iterator
from dataclasses import replace

from torchmatrix.analysis import probes
from torchmatrix.analysis.across import changed_files
from torchmatrix.basics import hiding
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.secrets import HIDDEN
from torchmatrix.basics.text import listed
from torchmatrix.config.requirements import INDEX_OPTIONS
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.hidden import filled_in, with_arguments, without_secrets
from torchmatrix.records.run import Request, Run
from torchmatrix.records.store import RunFolder
from torchmatrix.workflow.replay import REPLAYABLE, replay_setup, stored_pins, stored_root
from torchmatrix.workflow.setup import Setup, set_up

_UNMEASURED = {*REPLAYABLE, "slurm", "published"}
_PREPARATION = {"origin", "compiler", "excused", "spare_bases"}
_PREPARATION |= {"like", "keep", "locked", "own", "companions"}  # the stored locks stand for these
_PREPARATION |= {"resolver", "redefined"}


def resume_setup(folder: RunFolder, run: Run, given: Request, named_matrix: bool) -> Setup:
    """`named_matrix` tells whether `given` says what to run, or leaves that to the stored run."""
    if given.command not in ("run", run.request.command):
        raise UsageError(
            f"{folder.path} was made by `{run.request.command}`, so `{given.command}` cannot go on "
            "with it. Name another run with --out, or leave out --resume."
        )
    if run.request.replayed:
        return replay_setup(folder, run, given)
    if "workloads" not in given.overrides:  # the matrix file gives the rest again
        inline = run.but(workloads=[], plan=run.plan.but(rows=[]))
        run = run.but(request=with_arguments(inline, filled_in).request)
    request = given if named_matrix else run.request.but(root=str(stored_root(folder, run)))
    rows_of_flags = ("environments", "defaults") if named_matrix else ()
    earlier = {k: v for k, v in run.request.overrides.items() if k not in rows_of_flags}
    overrides = {**earlier, "engine": run.plan.engine, **given.overrides}
    if "gate" in earlier and "gate" in given.overrides:
        overrides["gate"] = {**earlier["gate"], **given.overrides["gate"]}
    if HIDDEN in str(overrides.get("workloads")):
        raise UsageError(
            "the workload's arguments held a secret, which is not stored. Give the first command "
            "again, with --resume."
        )
    choices = request.choices.but(
        **{**dict(run.request.choices), **given.choices.model_dump(exclude_defaults=True)}
    )
    request = request.but(command=run.request.command, overrides=overrides, choices=choices)
    setup = set_up(request, asks_base=bool(run.branch))  # a run keeps the gate that it began with
    return replace(setup, pins=stored_pins(folder, run), plan=setup.plan.but(notes=run.plan.notes))


def _measured(row: PlannedRow) -> dict[str, object]:
    """The stored locks stand for a row's indexes too."""
    packages = [line for line in row.packages if not line.startswith(INDEX_OPTIONS)]
    return row.but(packages=packages).model_dump(exclude=_PREPARATION)


def _changes(stored: Run, now: Run) -> Iterator[str]:
    before, after = stored.host.hardware(), now.host.hardware()
    if bool(stored.settings.slurm) != bool(now.settings.slurm):
        yield "`slurm` was added or removed"
    elif not now.settings.slurm:  # on a cluster, each sample records its own node
        yield from (
            f"the {k} was {before[k]}, and is {after[k]}" for k in before if before[k] != after[k]
        )
    old, new = ({row.name: _measured(row) for row in run.plan.rows} for run in (stored, now))
    yield from (
        f"the row {name} has changed" for name in {**old, **new} if old.get(name) != new.get(name)
    )
    if stored.plan.baseline != now.plan.baseline:
        yield "the baseline has changed"
    if stored.workloads != now.workloads:
        yield "the workloads have changed"
    earlier = stored.settings.gate  # older runs lack `sets_rtol`
    gate = now.settings.gate.but(sets_rtol=earlier.sets_rtol, accepted=earlier.accepted)
    for key, value in now.settings.but(gate=gate):
        if key not in _UNMEASURED and value != getattr(stored.settings, key):
            yield f"`{key}` has changed"
    if stored.digests not in (None, now.digests):
        yield "this version of torchmatrix digests tensors in another way"
    if stored.plan.engine != now.plan.engine:
        yield "the engine has changed"
    yield from (f"{name} has changed" for name in changed_files(stored, now))
    answers = probes.probes_of(now)
    for name, probe in probes.probes_of(stored).items():
        if name in answers and (changes := probes.differences(probe, answers[name])):
            yield f"{name} has changed ({listed(changes, 3)})"
    for name, record in now.environments.items():
        known = stored.environments.get(name, record).local_sources
        if edited := [p for p, key in record.local_sources.items() if known.get(p, key) != key]:
            yield f"the code of {listed(edited)} has changed in {name}"


def _comparable(run: Run) -> Run:
    """A secret may come from another variable than before, and may have been renewed."""
    run = with_arguments(without_secrets(run), lambda text: hiding.REFERENCE.sub(HIDDEN, text))
    rows = [
        row.but(env={k: HIDDEN if HIDDEN in (v or "") else v for k, v in row.env.items()})
        for row in run.plan.rows
    ]
    return run.but(plan=run.plan.but(rows=rows))


def _lost_marks(stored: Run) -> list[str]:
    """Samples from before and after would differ where the program's output does not."""
    now = hiding.marks() if stored.marks else {}
    lost = (source for mark, source in stored.marks.items() if mark not in now)
    return [f"{source} has changed, and the stored output depends on it" for source in lost]


def require_unchanged(stored: Run, now: Run) -> None:
    if changes := [*_changes(_comparable(stored), _comparable(now)), *_lost_marks(stored)]:
        raise UsageError(
            f"this run cannot be resumed: {listed(changes, 4)}. Its rounds are kept. "
            "Undo that, or start a new run without --resume."
        )
