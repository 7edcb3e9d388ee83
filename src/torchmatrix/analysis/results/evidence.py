"""All that two rows' watched runs show, and which further runs would show more."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from torchmatrix.analysis.pair import Pair, Wish
from torchmatrix.analysis.results import tensors, texts, trails, written
from torchmatrix.analysis.results.bands import FLOAT32_EPSILON, NUDGE_SIZE
from torchmatrix.analysis.results.tensors import Course, Gap, SettingChange
from torchmatrix.analysis.results.texts import Allowance, TextChange, TextComparison, Versions
from torchmatrix.analysis.results.written import FilesComparison
from torchmatrix.records.computation import Computation, OperatorChange
from torchmatrix.records.samples import Sample
from torchmatrix.records.series import Series

OBSERVING: dict[str, Any] = {"computation": None, "notices": None}
NUDGES = [(1, NUDGE_SIZE), (1, -NUDGE_SIZE), (2, NUDGE_SIZE)]
EVENTS_IN_A_STEP = 12
# How far a printed number may follow tensors that drift apart within the band.
LEAST_DRIFT, MOST_DRIFT = 0.01, 0.25


def _working(series: Series, *purposes: str) -> list[Sample]:
    found = (series.watches.get(purpose) for purpose in purposes)
    return [sample for sample in found if sample and not sample.failure]


def _computation(sample: Sample) -> Computation:
    return sample.computation or Computation()


class Watched:
    """A row's runs all have the first round's seed. Its pilot is one of them."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.baseline, self.candidate = (
            [*_working(series, "watch", "repeat"), *filter(None, [series.pilot])]
            for series in (pair.baseline, pair.candidate)
        )
        self.old, self.new = _computation(self.baseline[0]), _computation(self.candidate[0])
        nudges = (purpose for purpose in pair.baseline.watches if purpose.startswith("nudge"))
        self.nudged = _working(pair.baseline, *nudges)
        self.hurried = next(iter(_working(pair.baseline, "hurried")), None)
        self.replays = [
            s for name, s in pair.candidate.watches.items() if name.startswith("replay")
        ]
        builtin = pair.workload.builtin
        self.is_operators = bool(builtin and builtin.is_operators)

    @cached_property
    def controls(self) -> list[Computation]:
        """The baseline's other runs."""
        return [s.computation for s in self.baseline[1:] + self.nudged if s.computation]

    @cached_property
    def course(self) -> Course:
        repeat = next((s.computation for s in _working(self.pair.baseline, "repeat")), None)
        gate = self.pair.run.settings.gate
        nudged = [_computation(sample) for sample in self.nudged]
        return tensors.compare(self.old, self.new, repeat, nudged, gate.rtol * gate.sets_rtol)

    @cached_property
    def settings(self) -> list[SettingChange]:
        return tensors.changed_settings(self.old, self.new, self.controls)

    @cached_property
    def allowance(self) -> Allowance:
        gate, course = self.pair.run.settings.gate, self.course
        if gate.sets_rtol:
            return Allowance(gate.rtol, gate.atol, uses_nudges=False)
        if course.first and not course.parting:
            return Allowance(min(max(course.drift, LEAST_DRIFT), MOST_DRIFT), gate.atol, True)
        if any(sample.nudged for sample in self.nudged):
            return Allowance(texts.TIMES_THE_BAND * NUDGE_SIZE * FLOAT32_EPSILON, gate.atol)
        return Allowance(gate.rtol, gate.atol)

    @cached_property
    def printed(self) -> list[TextComparison]:
        """Declared metrics stand for all that is printed, and `checks/numbers.py` compares them."""
        if self.pair.workload.metrics or self.is_operators:
            return []

        def of(samples: list[Sample], source: str) -> list[str]:
            if source == "yielded":
                return [
                    s.computation.yielded + (s.printed or {}).get("metrics", "")
                    for s in samples
                    if s.computation
                ]
            return [(sample.printed or {}).get(source, "") for sample in samples]

        found, echoes = [], {*self.old.echoes, *self.new.echoes}
        for source in ("yielded", "stdout", "stderr"):
            old, new = of(self.baseline, source), of(self.candidate, source)
            hurried = of([self.hurried] if self.hurried else [], source)
            if old and new:
                versions = Versions(old, new, of(self.nudged, source), next(iter(hurried), None))
                found.append(texts.compare(source, versions, self.allowance, echoes))
        return found

    @cached_property
    def files(self) -> FilesComparison:
        return written.compare(
            self.baseline, self.candidate, self.nudged, self.hurried, self.allowance
        )

    @cached_property
    def operators(self) -> list[tuple[OperatorChange, Sample]]:
        """Each changed operator once, with the replay that found it."""
        found: dict[tuple[str, str], tuple[OperatorChange, Sample]] = {}
        for sample in self.replays:
            for change in sample.replay.changes if sample.replay else []:
                found.setdefault((change.operator, change.part), (change, sample))
        return list(found.values())

    @cached_property
    def redrawn(self) -> list[OperatorChange]:
        return [change for change, _ in self.operators if change.part == "draws"]

    @cached_property
    def redrawn_from_line(self) -> int | None:
        """The line of standard output from which the rows draw other random numbers."""
        repeats = len({sample.random_state for sample in self.baseline}) == 1
        parted = trails.parting(self.pair.baseline.pilot, self.pair.candidate.pilot)
        return parted if repeats and parted is not None else 0 if self.redrawn else None

    def follows_draws(self, gap: Gap) -> bool:
        has_parted = gap.before.random_state != gap.after.random_state
        return has_parted or any(change.at < gap.before.at for change in self.redrawn)

    @property
    def has_other_draws(self) -> bool:
        if self.course.unrepeatable or not (
            self.outputs_differ or self.course.first or self.is_operators
        ):
            return False
        return self.redrawn_from_line is not None or bool(
            self.course.first
            and self.course.first.before.random_state != self.course.first.after.random_state
        )

    @property
    def text_changes(self) -> list[TextChange]:
        return [change for text in self.printed + self.files.texts for change in text.changes]

    @property
    def outputs_differ(self) -> bool:
        return bool(self.text_changes or self.files.changes or self.old.work != self.new.work)

    @property
    def needs_statistics(self) -> bool:
        """Where the tensors repeat, a number that does not is no result."""
        varies = any(text.varying or text.timers for text in self.printed)
        return bool(
            self.course.unrepeatable or (varies and (self.course.first or not self.old.events))
        )

    @property
    def is_observable(self) -> bool:
        return bool(self.baseline[0].imported_torch and self.baseline[0].computation)

    def wishes(self) -> list[Wish]:
        """The runs to make next. Each stage is only needed if the ones before leave a doubt."""
        series = {"baseline": self.pair.baseline, "candidate": self.pair.candidate}
        for stage in self._stages():
            if missing := [wish for wish in stage if wish.purpose not in series[wish.side].watches]:
                return missing
        return []

    def _stages(self) -> Iterator[list[Wish]]:
        yield [Wish("baseline", "watch", OBSERVING), Wish("candidate", "watch", OBSERVING)]
        first = self.course.first or self.course.unrepeatable or self.course.fork
        if first or self.outputs_differ:
            yield [Wish("baseline", "repeat", OBSERVING), *self._replay("replay", first)]
        elif self.is_operators:
            yield self._replay("replay", None)
        is_drawn = self.has_other_draws and (not first or self.follows_draws(first))
        is_unjudged = self.course.first or (self.outputs_differ and not self.course.unrepeatable)
        if self.is_observable and is_unjudged and not is_drawn:
            yield self._nudges(operators=True)
            yield [] if self.nudged else self._nudges(operators=False)
        parting = self.course.parting
        if self.needs_statistics or (self.outputs_differ and not parting and not is_drawn):
            yield [Wish("baseline", "hurried", {**OBSERVING, "fast_time": texts.HURRY})]
        if self.outputs_differ and not parting and not is_drawn:
            yield [Wish("candidate", "repeat", OBSERVING)]
        is_changed = parting or (self.outputs_differ and not self.course.fork)
        if is_changed and not (self.operators or self.settings or is_drawn):
            is_later = first and (
                not parting or parting.before.at > first.before.at + EVENTS_IN_A_STEP
            )
            yield self._replay("replay at the parting", parting) if is_later else []
            yield [] if self.operators else self._replay("replay in the program", parting, True)

    def _nudges(self, operators: bool) -> list[Wish]:
        """Without `operators` it moves the weights alone, which fewer programs notice."""
        return [
            Wish(
                "baseline",
                f"nudge {number}{'' if operators else ' of weights'}",
                {**OBSERVING, "nudges": options},
            )
            for number, (pattern, size) in enumerate(NUDGES, 1)
            for options in [{"pattern": pattern, "size": size, "operators": operators}]
        ]

    def _replay(self, purpose: str, around: Gap | None, in_program: bool = False) -> list[Wish]:
        options = {
            "since": around and max(0, around.since - EVENTS_IN_A_STEP // 2),
            "until": around and around.before.at + EVENTS_IN_A_STEP,
            "all_gradients": self.is_operators,
        }
        recording = {
            **OBSERVING,
            "calls": {**options, **({"until": None} if self.is_operators else {})},
        }
        wish = Wish("candidate", purpose, recording if in_program else {}, recording)
        return [wish] if self.is_observable else []
