"""Provides the Python API. The command line calls `measure` too."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from typing_extensions import TypedDict, Unpack

from torchmatrix.analysis.checks import VERBS
from torchmatrix.analysis.summarise import is_settled, summary_of
from torchmatrix.analysis.summary import Summary
from torchmatrix.basics import progress
from torchmatrix.basics.data import map_leaves
from torchmatrix.basics.errors import TorchmatrixError, UsageError
from torchmatrix.basics.text import suggestion
from torchmatrix.measure.rounds import Settled
from torchmatrix.records.store import RESULTS, RunFolder
from torchmatrix.search.bisection import Bisection
from torchmatrix.search.probes import Prober
from torchmatrix.search.symptom import is_confirmed
from torchmatrix.workflow.options import Options
from torchmatrix.workflow.requests import request_for
from torchmatrix.workflow.resume import resume_setup
from torchmatrix.workflow.run import Outcome, execute
from torchmatrix.workflow.setup import set_up

TWO_SIDES = "a search needs one baseline and one candidate, such as --from main --to HEAD."
StrPath = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    """Each stands for the command line's option of that name."""

    out: StrPath
    resume: bool
    only: Sequence[str]
    as_declared: bool
    control: bool
    engine: str
    install: str
    device: str
    repeats: int | str
    max_time: float | str
    schedule: str
    margin: float | str
    timeout: float | str
    seed: int
    data: StrPath
    quick: bool


class CheckOptions(RunOptions, total=False):
    config: StrPath
    gate: Mapping[str, Any]
    packages: Sequence[str]
    """This stands for --with."""
    requirements: Sequence[StrPath]
    extras: Sequence[str]
    groups: Sequence[str]
    index: str
    python: str
    """This stands for --python, so "3.10,3.12" names two."""
    target: str
    build_args: Sequence[str]
    context: StrPath
    serve: str
    reader: str
    threads: int
    max_steps: int
    mount: Sequence[StrPath]


def measure(
    asked: Options, reproduce: str, out: Path | None, resume: bool, settled: Settled = is_settled
) -> Outcome:
    """Makes a run, or goes on with one. The outcome holds any error that ended it early."""
    request = request_for(asked)
    beside = asked.config.parent if asked.config else Path()
    in_results = RunFolder.latest if resume else RunFolder.new
    if not (folder := RunFolder(out) if out else in_results(beside)):
        raise UsageError(f"there is no run to resume in {beside / RESULTS}. Name one with --out.")
    if resume and folder.has_run:
        named_matrix = bool(asked.config or asked.candidates)
        setup = resume_setup(folder, folder.load().run, request, named_matrix)
    else:
        setup = set_up(request)
    return execute(setup, folder, reproduce, resume, settled)


def search(
    asked: Options, reproduce: str, out: Path | None, resume: bool, kind: str | None = None
) -> Prober:
    """Checks the two sides that a search begins with, or goes on with that check."""
    if kind and kind not in VERBS:
        raise UsageError(f"--kind {kind} is unknown. {suggestion(kind, VERBS)}")
    rows = request_for(asked).overrides["environments"] if asked.candidates else []
    if len(rows) != 2 and (rows or not resume):
        raise UsageError(TWO_SIDES)
    ends = measure(asked, reproduce, out, resume, lambda s, name: is_confirmed(s, name, kind))
    progress.say(f"Results: {ends.folder.path}")
    if ends.stopped_by:
        raise ends.stopped_by
    if len(ends.setup.plan.rows) != 2 or not ends.summary.verdict:
        raise UsageError(TWO_SIDES)
    for broken in ends.summary.did_not_run:
        raise TorchmatrixError(f"both ends have to work. {broken.environment}: {broken.reason}")
    return Prober(ends)


def _asked(
    known: type, options: Mapping[str, Any], **keys: Any
) -> tuple[Options, str, Path | None, bool]:
    """Returns the arguments of `measure`."""
    for name in options.keys() - known.__annotations__.keys():
        raise UsageError(f"`{name}` is no option. {suggestion(name, known.__annotations__)}")
    given = {key: value for key, value in {**options, **keys}.items() if value is not None}
    given = map_leaves(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v, given)
    for name, kind in (("gate", dict), ("out", str), ("data", str)):
        if not isinstance(given.get(name, kind()), kind):
            expected = 'a mapping such as {"speed": "off"}' if kind is dict else "a path"
            raise UsageError(f"`{name}`: expected {expected}.")
    out, resume = given.pop("out", None), given.pop("resume", False)
    given.update({"data": os.path.abspath(given["data"])} if "data" in given else {})
    settings = {key: given.pop(key) for key in list(given) if key not in Options.model_fields}
    try:
        asked = Options(**given, settings=settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"`{first['loc'][0]}`: {first['msg'].lower()}.") from None
    return asked, asked.as_command(), Path(out) if out else None, resume


def _summary(outcome: Outcome) -> Summary:
    if outcome.stopped_by:
        raise outcome.stopped_by
    return outcome.summary


def _of_an_upgrade(
    script: StrPath | None,
    args: Sequence[str],
    command: Sequence[str],
    to: StrPath | Sequence[StrPath],
    baseline: StrPath | None,
    options: Mapping[str, Any],
) -> tuple[Options, str, Path | None, bool]:
    if isinstance(command, str) or (command and (script or args)):
        raise UsageError('give a script with its args, or a list such as command=["pytest", "-q"].')
    return _asked(
        CheckOptions,
        options,
        command="check",
        workload=command[0] if command else script,
        args=command[1:] if command else args,
        may_be_a_program=bool(command),
        candidates=[to] if isinstance(to, str | os.PathLike) else to,
        baseline=baseline,
    )


def check(
    script: StrPath | None = None,
    args: Sequence[str] = (),
    *,
    command: Sequence[str] = (),
    to: StrPath | Sequence[StrPath] = (),
    baseline: StrPath | None = None,
    **options: Unpack[CheckOptions],
) -> Summary:
    """Tells whether a script, notebook, built-in or `command` survives the upgrade `to`.

    `baseline` is --from. A failed check is a result: read its `verdict`.
    """
    return _summary(measure(*_of_an_upgrade(script, args, command, to, baseline, options)))


def bisect(
    script: StrPath | None = None,
    args: Sequence[str] = (),
    *,
    command: Sequence[str] = (),
    to: StrPath | Sequence[StrPath] = (),
    baseline: StrPath | None = None,
    kind: str | None = None,
    **options: Unpack[CheckOptions],
) -> Summary:
    """Checks as `check` does, and then finds the `culprits` and a set of packages that passes."""
    asked = _of_an_upgrade(script, args, command, to, baseline, options)
    return Bisection(search(*asked, kind), kind, progress.say).run()


def fix(
    script: StrPath | None = None,
    args: Sequence[str] = (),
    *,
    command: Sequence[str] = (),
    to: StrPath | Sequence[StrPath] = (),
    baseline: StrPath | None = None,
    apply: bool = False,
    trust_files: bool = False,
    **options: Unpack[CheckOptions],
) -> Summary:
    """Checks as `check` does, and then looks for the edits that make it pass: its `remedy`."""
    from torchmatrix.search.mending import Mending  # late, since LibCST is slow to import

    prober = search(*_of_an_upgrade(script, args, command, to, baseline, options))
    return Mending(prober, progress.say, trust_files, apply).run()


def run(config: StrPath | None = None, **options: Unpack[RunOptions]) -> Summary:
    """Times the workloads of a matrix file in each of its rows."""
    return _summary(measure(*_asked(RunOptions, options, command="run", config=config)))


def load(folder: StrPath | None = None) -> Summary:
    """Opens a stored run of any release. Without `folder`, it opens the latest in results/."""
    return summary_of(RunFolder.named(Path(folder) if folder else None).load())
