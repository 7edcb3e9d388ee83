"""A workload's `metrics`, held to `gate.rtol`.

This decides for declared metrics, and where no run was watched. Otherwise `results.py` does.
"""

import math
from dataclasses import dataclass, field
from decimal import Decimal

from torchmatrix.analysis import probes
from torchmatrix.analysis.checks import results
from torchmatrix.analysis.pair import Check, Pair, Remark, Statement, Untested
from torchmatrix.analysis.results import noise, trails
from torchmatrix.analysis.results.evidence import Watched
from torchmatrix.analysis.results.noise import Pairs
from torchmatrix.analysis.summary import Finding, Size, way
from torchmatrix.basics.text import change_text, listed
from torchmatrix.config.settings import Gate
from torchmatrix.records.samples import Sample
from torchmatrix.records.series import Series

PRECISE_DIGITS = 6


def _digits(value: float) -> int:
    return len(Decimal(repr(value)).normalize().as_tuple().digits)


def _last_digit(pairs: Pairs) -> float:
    """One unit of the last decimal place that was printed; 0 for whole numbers."""
    places = min(int(Decimal(repr(v)).normalize().as_tuple().exponent) for p in pairs for v in p)
    return 10.0**places if places < 0 else 0


def _repeats(series: Series, name: str, gate: Gate) -> bool:
    """The pilot and the first round share a seed."""
    runs = [series.pilot, series.rounds.get(1)]
    values = [run.metrics[name] for run in runs if run and name in run.metrics]
    return len(values) == 2 and math.isclose(*values, rel_tol=gate.rtol / 100, abs_tol=gate.atol)


def _is_exact(name: str, pairs: Pairs, baseline: Series, row: Series, gate: Gate) -> bool:
    """A number with few digits can repeat by luck, so it has to show more than one repeat."""
    constant_or_all_distinct = len({base for base, _ in pairs}) in (1, len(pairs))
    beyond_luck = _digits(pairs[0][0]) >= PRECISE_DIGITS or _repeats(row, name, gate)
    return _repeats(baseline, name, gate) and constant_or_all_distinct and beyond_luck


def _parting(baseline: Series, row: Series) -> int | None:
    """The place in the row's output from which its random draws differ, on one seed."""
    for series in (baseline, row):
        pilot, first = series.pilot, series.rounds.get(1)
        if not (pilot and first) or pilot.random_state != first.random_state:
            return None  # it seeds itself from the clock, so nothing can be said
    return trails.parting(baseline.pilot, row.pilot)


@dataclass
class Numbers:
    gate: Gate
    declared: dict[str, str]
    changed_draws: list[str]
    """The random operators that the two probes disagree on."""
    is_redrawn: bool = False
    """The watched runs found other draws, and `results.py` reports them."""
    rounding: dict[str, float] = field(default_factory=dict)
    """How far the nudged runs show that rounding moves each declared number."""
    said: list[Statement] = field(default_factory=list)

    def compare(self, baseline: Series, row: Series, sequential: bool) -> None:
        rounds = row.paired_with(baseline)
        names = list(dict.fromkeys(name for base, _ in rounds for name in base.metrics))
        ruled = list(filter(self.gate.rule_for, names))  # metrics.py has those
        if rounds and (unseen := [name for name in self.declared if name not in names]):
            text = f"{listed(unseen)}: the baseline printed no match"
            self.said.append(Untested(text, blocks=True, numbers=tuple(unseen)))
        elif rounds and not names:
            self.said.append(
                Untested("numbers: not checked (print `name: value`, or set `metrics`)")
            )
        self._find_new_nans(names, rounds)
        parting = 0 if self.is_redrawn else _parting(baseline, row)
        places = row.pilot.printed_on if row.pilot else {}
        exact: dict[str, Pairs] = {}
        statistical: dict[str, Pairs] = {}
        redrawn: dict[str, Pairs] = {}
        for name in names:
            if name in ruled or not (pairs := self._finite_pairs(name, rounds)):
                continue
            follows_draws = parting is not None and places.get(name, math.inf) >= parting
            if follows_draws and self._changed(pairs):
                redrawn[name] = pairs
            if not _is_exact(name, pairs, baseline, row, self.gate):
                statistical[name] = pairs
            elif name not in redrawn:
                exact[name] = pairs
            elif len(set(pairs)) > 1:
                statistical[name] = pairs
        self._compare_exactly(exact)
        self._compare_statistically(statistical, sequential)
        if parting is not None and not self.is_redrawn:
            self._report_stream(redrawn, [name for name in redrawn if name not in statistical])

    def _fail(self, name: str, message: str, sizes: dict[str, Size] | None = None) -> None:
        sizes = sizes or {"without a value": Size()}
        self.said.append(
            Finding(kind="numbers", key=name, message=message, fails=True, sizes=sizes)
        )

    def _tolerance(self, value: float) -> float:
        return self.gate.rtol * abs(value) + self.gate.atol

    def _changed(self, pairs: Pairs) -> Pairs:
        """The rounds that show a change, if together they are more than rounding or luck."""
        unit = 1.001 * _last_digit(pairs)
        beyond = [(a, b) for a, b in pairs if abs(b - a) > self._tolerance(a)]
        # The smallest difference can round a last digit the other way. That only excuses 1%.
        real = [(a, b) for a, b in beyond if abs(b - a) > min(unit, abs(a) / 100)]
        precise = [(a, b) for a, b in real if abs(b - a) > unit and _digits(a) >= 3]
        return real if 2 * len(real) > len(pairs) else precise

    def _find_new_nans(self, known: list[str], rounds: list[tuple[Sample, Sample]]) -> None:
        values = {k: v for _, own in rounds for k, v in own.metrics.items() if math.isnan(v)}
        for name in values.keys() - set(known):
            self._fail(name, f"{name} is nan, and never in the baseline")

    def _finite_pairs(self, name: str, rounds: list[tuple[Sample, Sample]]) -> Pairs:
        both = [
            (base.metrics[name], own.metrics[name])
            for base, own in rounds
            if name in base.metrics and name in own.metrics
        ]
        if not both and all(name in base.metrics for base, _ in rounds):
            self._fail(name, f"{name} is no longer given")
        in_baseline, in_row = (
            [p[side] for p in both if not math.isfinite(p[side])] for side in (0, 1)
        )
        if len(in_row) > 2 * len(in_baseline):
            times = f"{len(in_row)} of {len(both)} rounds, against {len(in_baseline) or 'none'}"
            self._fail(name, f"{name} is {in_row[0]} in {times} in the baseline")
            return []
        if in_baseline:
            times = f"{len(in_baseline)} of the baseline's {len(both)} rounds"
            self.said.append(Untested(f"{name}, where it is {in_baseline[0]}: in {times}"))
        return [pair for pair in both if all(abs(value) < 1e150 for value in pair)]

    def _compare_exactly(self, numbers: dict[str, Pairs]) -> None:
        agreeing, tolerated = [], []
        for name, pairs in numbers.items():
            changed = self._changed(pairs)
            if changed and all(abs(b - a) <= self.rounding.get(name, 0) for a, b in changed):
                text = "Changed by rounding: {} from {:.8g} to {:.8g}.".format(name, *changed[0])
                self.said.append(Remark(text))
            elif changed:
                base, own = changed[0]
                change = f" ({change_text(base, own)}; rtol is {self.gate.rtol:g})" if base else ""
                message = f"{name} changed from {base:.8g} to {own:.8g} on one seed{change}"
                self._fail(name, message, {way(name, own - base): Size.of(own - base)})
            elif any(abs(own - base) > self._tolerance(base) for base, own in pairs):
                self.said.append(Untested(f"{name} within rtol: it has too few digits to tell"))
            elif unequal := [pair for pair in pairs if pair[0] != pair[1]]:
                tolerated.append("{} from {:.8g} to {:.8g}".format(name, *unequal[0]))
            else:
                agreeing.append(name)
        if tolerated:
            self.said.append(
                Remark(f"Changed within rtol {self.gate.rtol:g}: {listed(tolerated)}.")
            )
        if agreeing:
            self.said.append(Remark(f"The same on each seed: {listed(agreeing)}."))

    def _compare_statistically(self, numbers: dict[str, Pairs], sequential: bool) -> None:
        shifts = noise.judge(numbers, self.gate, sequential)
        for name, moved in shifts.moved.items():
            self._fail(name, f"{name} moved {moved}", shifts.sizes[name])
        for name, moved in shifts.open.items():
            text = f"{name}, which may have moved: {moved}"
            self.said.append(Untested(text, blocks=True, needs_rounds=True, numbers=(name,)))
        self.said += shifts.remarks()

    def _report_stream(self, redrawn: dict[str, Pairs], fixed: list[str]) -> None:
        message = "one seed gives other random draws"
        if self.changed_draws:
            message += f" (operators that draw differently: {listed(self.changed_draws)})"
        details = [f"{name}: {p[0][0]:.8g} -> {p[0][1]:.8g}" for name, p in redrawn.items()][:8]
        if fixed:
            message += f", which changes {listed(fixed)}"
            details.append(
                "The workload fixes its own seed, so the rounds cannot show whether this is "
                "harmless. Seed from TORCHMATRIX_SEED to have it compared statistically."
            )
        self.said.append(
            Finding(kind="random-stream", message=message, details=details, fails=bool(fixed))
        )


def _compare(pair: Pair) -> list[Statement]:
    is_watched = results.is_watched(pair)
    if not pair.does_same_work or (is_watched and not pair.workload.metrics):
        return []
    known = probes.probes_of(pair.run)
    draws = probes.changed_draws(known.get(pair.run.plan.baseline), known.get(pair.row.name))
    numbers = Numbers(pair.run.settings.gate, pair.workload.metrics, draws)
    if is_watched:
        seen = Watched(pair)
        numbers.is_redrawn = seen.has_other_draws
        numbers.rounding = {name: seen.rounding_of(name) for name in pair.workload.metrics}
    if not (pair.is_timed or pair.candidate.rounds):
        pair = pair.with_rounds(lambda series: [series.watches.get("watch") or series.pilot])
    numbers.compare(pair.baseline, pair.candidate, pair.judge.sequential)
    return [said for said in numbers.said if pair.run.is_gated or not isinstance(said, Remark)]


CHECK = Check(results.CHECK.verbs, _compare, ("draws",), severity=4)
