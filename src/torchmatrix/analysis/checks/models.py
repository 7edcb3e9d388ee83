"""Judges whether each side can use the models that the other saves, and gets the same from them.

Each side runs the program again with the other's files in place, and then loads both sides' files.
A `reader` is run on each side's files in each side.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torchmatrix.analysis.pair import SIDES, Check, Pair, RunRequest, Side, Statement, Untested
from torchmatrix.analysis.results import findings
from torchmatrix.analysis.results.next_runs import comparison_of
from torchmatrix.analysis.summary import Finding, ModelFile, SavedModels
from torchmatrix.basics.protocol import CHECKPOINT
from torchmatrix.basics.text import listed, one_line
from torchmatrix.compare.judge import CLOCK_FACTOR, Difference, Judge, Tolerance
from torchmatrix.compare.trace import COUNT, TENSORS, Control, Runs
from torchmatrix.compare.traces import Tracer
from torchmatrix.records.samples import Failure, LoadedModel, Sample

RECORDING = {"models": "hand over"}
PROGRAM, READER = "the program, with them in place", "the reader"
BY_CHANCE = "other random numbers"
MAX_LAYOUTS = 6
MIN_ATOL = 1e-6
"""No control shows the rounding of a loaded model, so an output near zero gets this much."""
_OFTEN_DATA = (".bin", ".tar", ".ts", ".distcp")
_OTHER: dict[Side, Side] = {"baseline": "candidate", "candidate": "baseline"}


class Outcome(NamedTuple):
    word: str
    problem: str = ""
    """This says why the file is of no use there."""
    where: str = ""


UNKNOWN = Outcome("")
Cells = dict[tuple[Side, Side], Outcome]
"""These are by writer and reader."""


def _of_failure(failure: Failure) -> Outcome:
    cause = ": ".join(filter(None, [failure.where, failure.message]))
    return Outcome("fails", f"fails: {cause}", failure.where or "")


def _of_differences(changes: list[Difference]) -> Outcome:
    first = changes[0]
    is_a_line = first.key.part == COUNT or first.key.source in ("stdout", "stderr")
    how = " ".join(findings.diff([first])) if is_a_line else findings.how_far(first)
    return Outcome("other outputs", f"gives other outputs: {one_line(how, 300)}")


@dataclass(frozen=True)
class Exchange:
    pair: Pair

    def name(self, side: Side) -> str:
        return self.pair.run.plan.baseline if side == "baseline" else self.pair.row.name

    @property
    def saved(self) -> list[str]:
        firsts = filter(None, (self.pair.of(side).pilot for side in SIDES))
        names = (file.name for first in firsts for file in first.files if file.form != "deleted")
        return [name for name in dict.fromkeys(names) if re.search(CHECKPOINT, name)]

    def _layouts(self) -> list[str]:
        seen = self.pair.baseline.pilot and self.pair.baseline.pilot.computation
        events = (e for e in (seen.events if seen else []) if e.stream.startswith("inputs"))
        return [*dict.fromkeys(event.digest.layout for event in events)][:MAX_LAYOUTS]

    def program(self, writer: Side, reader: Side) -> RunRequest:
        writers = (*dict.fromkeys(map(self.name, (writer, reader))),)
        options = {"models": {"writers": writers, "inputs": self._layouts()}}
        return RunRequest(reader, f"models of {writers[0]}", options, RECORDING, recorders=writers)

    def reading(self, writer: Side, reader: Side, control: str = "") -> RunRequest:
        instruments: dict[str, Any] = {"models": None, "authors": None}
        instruments |= {"fast_time": 10 * CLOCK_FACTOR} if control == "clock" else {}
        return RunRequest(
            reader,
            f"reader of {self.name(writer)} {control}".strip(),
            instruments,
            RECORDING,
            recorders=(self.name(writer),),
            command=(*self.pair.workload.reader,),
        )

    def taken(self, request: RunRequest) -> Sample | None:
        return self.pair.of(request.side).watches.get(request.purpose)

    def _stages(self) -> Iterator[list[RunRequest]]:
        """A side gets its own files too if the other fails on them, which may not be new."""
        if self.saved:
            yield (crossed := [self.program(side, _OTHER[side]) for side in SIDES])
            if any(run and run.failure for run in map(self.taken, crossed)):
                yield [self.program(side, side) for side in SIDES]
        if self.pair.workload.reader:
            yield [self.reading(writer, reader) for writer in SIDES for reader in SIDES]
            for writer in (
                side for side in SIDES if self._read(side, _OTHER[side]).word == "other outputs"
            ):
                yield [self.reading(writer, writer, kind) for kind in ("repeat", "clock")]

    def requests(self) -> list[RunRequest]:
        if self.pair.candidate.rounds:  # a run of an earlier release is past this
            return []
        missing = ([r for r in stage if not self.taken(r)] for stage in self._stages())
        return next(filter(None, missing), [])

    def _compared(self, own: Sample, other: Sample, controls: dict[Any, Sample]) -> Outcome:
        gate, clocks = (
            self.pair.run.settings.gate,
            [controls["clock"]] if "clock" in controls else [],
        )
        tracer = Tracer(Runs(own, [*controls.values()], [other], clocks), ("stdout",))
        judgements = Judge(
            tracer.trace(own),
            [tracer.trace(other)],
            [Control(kind, tracer.trace(sample)) for kind, sample in controls.items()],
            lambda key: Tolerance(gate.rtol, max(gate.atol, MIN_ATOL)),
        ).all()
        results = [judgement for judgement in judgements.values() if judgement.key.is_result]
        if changes := [difference for j in results for difference in j.changed]:
            is_by_chance = own.random_state != other.random_state
            return Outcome(BY_CHANCE) if is_by_chance else _of_differences(changes)
        has_outputs = own.files or (own.printed or {}).get("stdout", "").strip()
        return Outcome("same outputs" if has_outputs else "loads")

    def _read(self, writer: Side, reader: Side) -> Outcome:
        own, run = (self.taken(self.reading(writer, side)) for side in (writer, reader))
        if run and run.failure:
            return _of_failure(run.failure)
        if not run or run.printed is None:
            return UNKNOWN
        if reader == writer or not own or own.failure:
            return Outcome("loads")
        again = (
            (kind, self.taken(self.reading(writer, writer, kind))) for kind in ("repeat", "clock")
        )
        return self._compared(own, run, {kind: s for kind, s in again if s and not s.failure})

    def _loaded(self, name: str, writer: Side, reader: Side) -> LoadedModel | None:
        runs = (self.taken(self.program(side, reader)) for side in (_OTHER[reader], reader))
        every = (one for run in runs if run for one in run.loaded)
        return next(
            (one for one in every if (one.writer, one.file) == (self.name(writer), name)), None
        )

    @property
    def _has_same_weights(self) -> bool:
        seen, _ = comparison_of(self.pair)
        tensors = [judgement for judgement in seen.results if judgement.key.source == TENSORS]
        return bool(tensors) and not any(judgement.differences for judgement in tensors)

    def _load(self, name: str, writer: Side, reader: Side) -> Outcome:
        own, model = (self._loaded(name, writer, side) for side in (writer, reader))
        if not model:
            return UNKNOWN
        if model.error:
            return Outcome("fails", f"does not load: {one_line(model.error, 400)}")
        if own and own.outputs and model.run_error:
            return Outcome("fails to run", f"fails when it runs: {one_line(model.run_error, 400)}")
        if reader == writer == "candidate" and self._has_same_weights:
            own = self._loaded(name, "baseline", "baseline")  # an exporter may have changed
        if own and own is not model and own.outputs and model.outputs:
            old, new = (
                Sample(workload="", environment="", files=[m]) for m in (own.outputs, model.outputs)
            )
            return self._compared(old, new, {})
        return Outcome("needs weights_only=False" if model.is_restricted else "loads")

    def _run(self, writer: Side, reader: Side) -> Outcome:
        run = self.taken(self.program(writer, reader))
        return (
            _of_failure(run.failure) if run and run.failure else Outcome("runs") if run else UNKNOWN
        )

    def table(self) -> dict[str, Cells]:
        """Leaves out a file that no side can load, since that is no model."""
        ways = [(writer, reader) for writer in SIDES for reader in SIDES]
        found = {name: {way: self._load(name, *way) for way in ways} for name in self.saved}
        found = {
            n: cells
            for n, cells in found.items()
            if any(c.word and not c.problem for c in cells.values())
        }
        runs = {way: self._run(*way) for way in ways}
        if any(outcome.problem for outcome in runs.values()):
            found[PROGRAM] = runs
        if self.pair.workload.reader:
            found[READER] = {way: self._read(*way) for way in ways}
        return found


def _findings(name: str, cells: Cells, saved: str) -> Iterator[Finding]:
    """A writer that cannot use its own file leaves the other side nothing to be blamed for."""
    old, forward, back, new = cells.values()
    for outcome, own, whose, place in (
        (forward, old, "the baseline's", "the candidate"),
        (new if not forward.problem else UNKNOWN, old, "the candidate's", "the candidate"),
        (back, new, "the candidate's", "the baseline"),
    ):
        if outcome.problem and own.word and not own.problem:
            what = {
                PROGRAM: f"with {whose} {saved} in place, the program",
                READER: f"on {whose} files, the reader",
            }
            message = f"in {place}, {what.get(name, f'{whose} {name}')} {outcome.problem}"
            kind = "rollback" if place == "the baseline" else "checkpoint"
            key = outcome.where if name == PROGRAM else name
            fails, where = kind == "checkpoint", outcome.where or None
            yield Finding(kind=kind, key=key, message=message, fails=fails, where=where)
    if forward.word.startswith("needs") and old.word == "loads":
        message = f"the baseline's {name} loads only with weights_only=False"
        yield Finding(kind="checkpoint", key=name, message=message)


def _rollback(
    table: dict[str, Cells], found: list[Finding], has_gaps: bool
) -> Literal["safe", "unsafe", "unknown"]:
    if any(finding.kind == "rollback" for finding in found):
        return "unsafe"
    written = (cells for cells in table.values() if cells["candidate", "candidate"].word)
    backs = [cells["candidate", "baseline"] for cells in written]
    is_shown = backs and all(outcome.word and not outcome.problem for outcome in backs)
    return "safe" if is_shown and not has_gaps else "unknown"


def _compare(pair: Pair) -> Iterator[Statement]:
    exchange = Exchange(pair)
    if not (pair.run.is_gated and (exchange.saved or pair.workload.reader)):
        return
    saved = listed(exchange.saved, 3) or "files"
    if exchange.requests():
        yield Untested(f"loading the baseline's {saved}: the runs for that did not finish", True)
        return
    table, crossed = exchange.table(), exchange.taken(exchange.program("baseline", "candidate"))
    found = [finding for name, cells in table.items() for finding in _findings(name, cells, saved)]
    yield from found
    if crossed and crossed.files_left_out and not (crossed.loaded or crossed.failure):
        yield Untested(f"loading the baseline's {saved}: its files are too large to hand over")
    errors = {model.file: model.error for model in (crossed.loaded if crossed else [])}
    left = [name for name in exchange.saved if name not in table and not name.endswith(_OFTEN_DATA)]
    for name in (name for name in left if errors.get(name)):
        yield Untested(f"loading {name}, which neither side can do: {one_line(errors[name], 150)}")
    if errors and (untried := [name for name in left if name not in errors]):
        yield Untested(f"loading {listed(untried, 3)}: there are too many files")
    if PROGRAM in table and table[PROGRAM]["baseline", "baseline"].problem:
        yield Untested(f"loading the baseline's {saved}: the baseline cannot run with those there")
    if READER in table and (own := table[READER]["baseline", "baseline"]).word != "loads":
        why = (
            f"on the baseline's own files it {own.problem}"
            if own.word
            else "no file was saved for it, or over 500 MB"
        )
        yield Untested(f"the reader: {why}", blocks=True)
    if READER in table and table[READER]["baseline", "candidate"].word == BY_CHANCE:
        yield Untested("the reader's outputs: its seed gives it other random numbers on each side")
    if table:
        keys = ("name", "old_in_old", "old_in_new", "new_in_old", "new_in_new")
        rows = (
            [name, *(outcome.word for outcome in cells.values())] for name, cells in table.items()
        )
        files = [ModelFile(**dict(zip(keys, row, strict=True))) for row in rows]
        yield SavedModels(files=files, rollback=_rollback(table, found, bool(left)))


CHECK = Check(
    {"checkpoint": "cannot use the old checkpoints", "rollback": "cannot be rolled back"},
    _compare,
    severity=5,
    requests=lambda pair: Exchange(pair).requests(),
)
