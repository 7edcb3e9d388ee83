"""Sets one candidate's observed runs beside the baseline's, and applies the rule to them."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, get_args

from torchmatrix.analysis import probes
from torchmatrix.analysis.pair import Pair
from torchmatrix.analysis.results import settings
from torchmatrix.analysis.results.settings import SettingChange
from torchmatrix.compare import tensors
from torchmatrix.compare.files import ARRAY, BYTES
from torchmatrix.compare.judge import Judge, Judgement, Tolerance
from torchmatrix.compare.trace import (
    COUNT,
    FILE_NAMES,
    METRICS,
    TENSORS,
    VALUES,
    WORK,
    Control,
    ControlKind,
    Key,
    Runs,
    Trace,
)
from torchmatrix.compare.traces import PRINTED, Alias, Tracer, respelled
from torchmatrix.compare.values import Number, Token
from torchmatrix.records.computation import Computation, OperatorChange
from torchmatrix.records.samples import Sample
from torchmatrix.records.series import Series

OBSERVED = "observed"
# Results often pass through float32, whatever they are printed or saved as.
MIN_RTOL = 1e-5
# What is left of a float64 residual that should be zero.
MIN_ATOL = 1e-13


def _computation(sample: Sample) -> Computation:
    return sample.computation or Computation()


def suffix_for(extra: dict[str, Any]) -> str:
    return "".join(f", with {how or name}" for name, how in extra.items())


class Comparison:
    """`extra` has the instruments that all its runs carry beside the usual ones."""

    def __init__(self, pair: Pair, extra: dict[str, Any] | None = None) -> None:
        self.pair, self.extra = pair, extra or {}
        self.gate = pair.run.settings.gate
        self.suffix = suffix_for(self.extra)
        builtin = pair.workload.builtin
        self.is_operators = bool(builtin and builtin.is_operators)
        self.is_suite = pair.workload.traits.is_suite
        known = probes.probes_of(pair.run)
        self.probes = [known.get(row) for row in (pair.run.plan.baseline, pair.row.name)]

    def runs(self, series: Series, purpose: str) -> list[Sample]:
        """Lists the runs that worked, and whose purpose is this one with or without a number."""
        form = re.escape(purpose) + r"( \d.*?)?" + re.escape(self.suffix)
        found = (s for name, s in series.watches.items() if re.fullmatch(form, name))
        return [s for s in found if not s.failure and s.purpose.count(",") == len(self.extra)]

    @cached_property
    def is_observed(self) -> bool:
        """Tells whether both sides have observed runs. Otherwise their first runs stand in."""
        return all(self.runs(side, OBSERVED) for side in (self.pair.baseline, self.pair.candidate))

    def _of_side(self, series: Series) -> list[Sample]:
        if self.is_observed:
            return self.runs(series, OBSERVED) + self.runs(series, "rerun")
        is_read = series.pilot and series.pilot.printed is not None  # which a round's output is not
        return [*filter(None, [series.pilot, None if is_read else series.rounds.get(1)])]

    @cached_property
    def baseline(self) -> Sample:
        """Of a suite, only the tests that pass on both sides have their values compared."""
        sides = (self.pair.baseline, self.pair.candidate)
        runs = [
            *(self._of_side(side)[0] for side in sides),
            *filter(None, (s.pilot for s in sides)),
        ]
        red = {name for run in runs for name, test in run.tests.items() if test.outcome != "passed"}
        return runs[0].but(values=[values for values in runs[0].values if values.name not in red])

    @cached_property
    def candidates(self) -> list[Sample]:
        return self._of_side(self.pair.candidate)

    def differs_in(self, package: str) -> bool:
        return len({probe and probe.packages.get(package) for probe in self.probes}) > 1

    def controls(self, kind: ControlKind) -> list[Sample]:
        if kind == "repeat":
            return self._of_side(self.pair.baseline)[1:]
        if kind == "seed" and not self.is_observed:
            later = [*self.pair.baseline.rounds.values()][1:]
            return later if self.baseline.printed is None else []
        if kind == "seed" and not self.is_by_chance:
            return []
        return self.runs(self.pair.baseline, kind) if self.is_observed else []

    @property
    def _all_controls(self) -> list[tuple[ControlKind, Sample]]:
        return [(kind, sample) for kind in get_args(ControlKind) for sample in self.controls(kind)]

    @cached_property
    def old(self) -> Computation:
        return _computation(self.baseline)

    @cached_property
    def new(self) -> Computation:
        return tensors.aligned(self.old, _computation(self.candidates[0]))

    @cached_property
    def operators(self) -> list[tuple[OperatorChange, Sample]]:
        """Lists each changed operator once, with the replay that found it."""
        found: dict[tuple[str, str], tuple[OperatorChange, Sample]] = {}
        for sample in self.replays:
            for change in sample.replay.changes if sample.replay else []:
                found.setdefault((change.operator, change.part), (change, sample))
        return list(found.values())

    @property
    def replays(self) -> list[Sample]:
        return self.runs(self.pair.candidate, "operators")

    @cached_property
    def random_operators(self) -> list[OperatorChange]:
        return [change for change, _ in self.operators if change.part == "draws"]

    @cached_property
    def settings(self) -> list[SettingChange]:
        runs = self.controls("repeat") + self.controls("rounding")
        controls = [_computation(sample) for sample in runs if not sample.is_partial]
        return settings.changed(self.old, self.new, controls)

    @cached_property
    def fork(self) -> float:
        controls = [*map(_computation, self.controls("repeat") + self.controls("rounding"))]
        return math.inf if self.random_operators else tensors.fork(self.old, self.new, controls)

    @cached_property
    def parting(self) -> float:
        """Returns the time from which the same seed gives the candidate other random numbers."""
        state = self.baseline.random_state
        if self.fork < math.inf or any(s.random_state != state for s in self.controls("repeat")):
            return math.inf
        times: list[float] = [change.at for change in self.random_operators]
        times.append(tensors.first_other_state(self.old, self.new))
        if self.candidates[0].random_state != state:
            times.append(max((event.at for event in self.old.events), default=0) + 1)
        # A dropout that is off takes fewer random numbers, but that is a changed mode.
        is_set = any(s.before.at <= min(times) and s.changes_the_draws for s in self.settings)
        return math.inf if is_set else min(times)

    @cached_property
    def tests_with_other_draws(self) -> set[str]:
        states = {values.name: values.random_state for values in self.baseline.values}
        own = self.candidates[0].values
        return {
            f"{VALUES}{v.name}" for v in own if states.get(v.name, v.random_state) != v.random_state
        }

    @property
    def is_by_chance(self) -> bool:
        if self.is_suite:
            return bool(self.tests_with_other_draws)
        return min(self.parting, self.fork) < math.inf

    @cached_property
    def _rtol(self) -> float:
        """Where packages differ and no control can round otherwise, only a guess is left."""
        (old, new), rounding = self.probes, self.controls("rounding")
        is_unmoved = not self.baseline.imported_torch or (rounding and not rounding[0].nudged)
        differs = bool(old and new and probes.differences(old, new))
        return self.gate.rtol if not self.is_observed or (is_unmoved and differs) else MIN_RTOL

    def tolerance(self, key: Key) -> Tolerance:
        gate = self.gate
        if key.part == COUNT or key.source == FILE_NAMES:
            return Tolerance()
        if key.source != TENSORS and (rule := gate.rule_for(key.label.removeprefix("last "))):
            return Tolerance(rule.rtol, rule.atol, True, rule.direction)
        if gate.sets_rtol:
            return Tolerance(gate.rtol, gate.atol, is_the_users=True)
        if key.source == METRICS:
            return Tolerance(gate.rtol, gate.atol)
        if key.source == TENSORS:
            return Tolerance()
        # One value that changed is a small part of a large array's distance.
        rtol = max(MIN_RTOL, self._rtol / 10) if key.part == ARRAY else self._rtol
        return Tolerance(rtol, gate.atol if gate.atol != type(gate)().atol else MIN_ATOL)

    @cached_property
    def tracer(self) -> Tracer:
        workload, given = self.pair.workload, self.baseline.metrics
        metrics = [n for n in given if n in workload.metrics or self.gate.rule_for(n)]
        is_read = self.baseline.printed is not None
        shows_text = is_read and not (workload.metrics or self.is_operators)
        reruns = [s for _, s in self._all_controls if self.is_observed and not s.is_partial]
        candidates = [sample for sample in self.candidates if not sample.is_partial]
        runs = Runs(self.baseline, reruns, candidates, self.controls("clock"))
        return Tracer(runs, PRINTED if shows_text else (), metrics if is_read else list(given))

    def _aliases(self) -> Iterator[Alias]:
        run, row = self.pair.run, self.pair.row
        head = (run.commit or "").rstrip("+")
        yield Alias("", run.plan.baseline_row.commit or head, row.commit or head)
        before, after = (
            {**p.packages, **p.model_dump(include={"python", "torch", "cuda", "cudnn"})}
            if p
            else {}
            for p in self.probes
        )
        for name in before.keys() & after.keys():
            yield Alias(f"version|{re.escape(name)}", str(before[name]), str(after[name]))

    def _trace(self, sample: Sample) -> Trace:
        """Of a run that was killed, only the main thread's tensors line up with a whole run's."""
        trace = self.tracer.trace(sample)
        own = (key for key in trace if key.source == TENSORS and "elsewhere" not in key.name)
        return {key: trace[key] for key in own} if sample.is_partial else trace

    def _control(self, kind: ControlKind, sample: Sample) -> Control:
        trace = self._trace(sample)
        if kind == "seed" and self.is_suite:
            trace = {k: v for k, v in trace.items() if k.source in self.tests_with_other_draws}
        elif kind == "seed" and not self.is_by_chance:
            # With one repeat alone, a number of few digits may have come again by luck.
            coarse = [n for n, v in self.baseline.metrics.items() if Number(repr(v)).digits < 4]
            trace = {key: series for key, series in trace.items() if key.name in coarse}
        return Control(kind, trace)

    @cached_property
    def judgements(self) -> dict[Key, Judgement]:
        baseline = self.tracer.trace(self.baseline)
        aliases = [alias for alias in self._aliases() if alias.before != alias.after]
        return Judge(
            baseline,
            [respelled(baseline, self._trace(s), aliases) for s in self.candidates],
            [self._control(kind, sample) for kind, sample in self._all_controls],
            self.tolerance,
            math.inf if self.is_suite else self.parting,
            self.fork,
        ).all()

    @cached_property
    def results(self) -> list[Judgement]:
        """Lists the keys that decide. Evidence does so only in a run that was made for it."""
        found = self.judgements.values()
        if "values" not in self.extra:
            return [judgement for judgement in found if judgement.key.is_result]
        values = (j for j in found if j.key.part not in (COUNT, BYTES) and j.key.source != TENSORS)
        return [*(j for j in found if j.key.is_result), *(j for j in values if not j.key.is_result)]

    @property
    def changed(self) -> list[Judgement]:
        return [judgement for judgement in self.results if judgement.changed]

    @property
    def noisy(self) -> list[Judgement]:
        return [judgement for judgement in self.results if judgement.open and not judgement.changed]

    @property
    def is_in_doubt(self) -> bool:
        """Tells whether further controls could matter. They cannot for an id that always moves."""
        opens = (judgement.open[0].before.value for judgement in self.noisy)
        return bool(self.changed) or not all(isinstance(value, Token) for value in opens)

    @property
    def has_other_draws(self) -> bool:
        """Tells whether the random numbers differ, and the results follow them."""
        follows = self.is_operators or (self.controls("seed") and self.noisy)
        # A program that already computes something else may well go on to draw otherwise.
        times = (j.changed[0].before.time for j in self.changed if j.key.source == TENSORS)
        is_a_consequence = any(time < self.parting for time in times) and not self.random_operators
        return bool(follows) and self.parting < math.inf and not (self.is_suite or is_a_consequence)

    def sees(self, *sources: str) -> bool:
        """Tells whether a value from these sources, or from any, was compared or will be."""
        for judgement in self.results:
            key = judgement.key
            is_a_value = isinstance(key.part, int) or key.part == ARRAY
            is_a_value |= key.part == BYTES and key.source in self._read_files
            is_a_value &= key.source not in (FILE_NAMES, WORK) and key.name != "<order>"
            is_pending = judgement.needs_seeds and key.source != TENSORS
            if (
                is_a_value
                and key.source.startswith(sources or "")
                and (judgement.is_compared or is_pending)
            ):
                return True
        return False

    @cached_property
    def _read_files(self) -> set[str]:
        return {file.name for file in self.baseline.files if file.text or file.form == "bytes"}

    @cached_property
    def unread_files(self) -> list[str]:
        """Lists the files that differ, where it cannot be told whether that matters."""
        return [
            key.source
            for key, judgement in self.judgements.items()
            if key.part == BYTES
            if judgement.open or judgement.is_timer or (judgement.changed and not key.is_result)
        ]

    @property
    def is_output_cut(self) -> bool:
        return any(reader.kept for reader in self.tracer.texts)

    @property
    def lacks_results(self) -> bool:
        """Tells whether a result may have changed where nothing that was seen would show it."""
        has_gaps = self.unread_files or self.is_output_cut or self.baseline.files_left_out
        return not (self.is_operators or (self.sees(TENSORS, VALUES) if has_gaps else self.sees()))

    @property
    def may_only_echo(self) -> bool:
        """Tells whether it only prints whole numbers, which may be its settings and no results."""
        fractions = sum(reader.fractions() for reader in self.tracer.texts)
        others = {j.key.source for j in self.results if j.key.source not in (*PRINTED, WORK)}
        timers = sum(judgement.is_timer for judgement in self.results)
        return others <= {FILE_NAMES} and fractions <= timers
