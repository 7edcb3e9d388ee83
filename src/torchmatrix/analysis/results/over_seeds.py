"""Says what the rounds, each on its own seed, show of the results that one seed cannot decide."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torchmatrix.analysis.pair import Remark, Statement, Untested
from torchmatrix.analysis.results import causes, findings
from torchmatrix.analysis.results.comparison import Comparison
from torchmatrix.analysis.summary import Finding, Size, way
from torchmatrix.basics.stats import MIN_AUTO_ROUNDS
from torchmatrix.basics.text import counted, listed
from torchmatrix.compare import seeds
from torchmatrix.compare.judge import Judgement
from torchmatrix.compare.seeds import Pairs, Shift
from torchmatrix.compare.trace import COUNT, METRICS, TENSORS, WORK, Key, Trace
from torchmatrix.compare.values import Number, Sketch
from torchmatrix.records.samples import Sample

LAST_LOSSES = "the last losses"


def _can_be_asked(seen: Comparison, judgement: Judgement) -> bool:
    """A round has no tensors but its last losses, and a mean says nothing of a word."""
    if not judgement.needs_seeds:
        return False
    key, last = judgement.key, judgement.differences[-1]
    if key.source in (TENSORS, WORK):
        return key.label in ("loss", "backward passes")
    is_a_number = isinstance(last.before.value, Number | Sketch)
    is_a_word = key.part == COUNT and last.before.value.size < 2
    return is_a_number and not (is_a_word or findings.is_a_metric_too(seen, judgement, last))


def _differs_later(seen: Comparison, key: Key) -> bool:
    """Every round gives the metrics, and one may agree on the first seed alone."""
    rounds = seen.pair.candidate.paired_with(seen.pair.baseline) if key.source == METRICS else []
    for old, new in ([sample.metrics.get(key.name, 0) for sample in both] for both in rounds):
        tolerance = seen.tolerance(key)
        digit = 0 if tolerance.is_the_users else Number(repr(old)).floor(Number(repr(new)))
        low, high = tolerance.bounds(old, digit)
        if new - old < low or new - old > high:
            return True
    return False


def wanted(seen: Comparison) -> list[Judgement]:
    """Lists the keys for the seeds to decide. They can add nothing to a change that is shown."""
    if seen.is_suite:
        return []
    unchanged = (j for j in seen.results if not (j.changed or j.is_timer))
    return [j for j in unchanged if _can_be_asked(seen, j) or _differs_later(seen, j.key)]


def _last(key: Key, sample: Sample, trace: Trace) -> float | None:
    if key.source in (TENSORS, WORK):
        return sample.finals.get(LAST_LOSSES if key.source == TENSORS else key.name)
    value = series[-1].value if (series := trace.get(key)) else None
    if isinstance(value, Sketch):
        return value.size if value.is_finite else math.nan
    return value.value if isinstance(value, Number) else None


def _name(seen: Comparison, key: Key) -> str:
    return LAST_LOSSES if key.source == TENSORS else findings.described(seen, key)


class OverSeeds:
    def __init__(self, seen: Comparison) -> None:
        self.seen, pair = seen, seen.pair
        # All of a run's losses are one number in a round.
        asked = {TENSORS if j.key.source == TENSORS else j.key: j for j in wanted(seen)}
        roundings = {judgement.key: judgement.rounding for judgement in asked.values()}
        self.rounds = pair.candidate.paired_with(pair.baseline) if asked else []
        traces = [[(s, seen.tracer.trace(s)) for s in both] for both in self.rounds]
        self.pairs: dict[Key, Pairs] = {}
        for key in roundings:
            values = ((_last(key, *old), _last(key, *new)) for old, new in traces)
            pairs = [(old, new) for old, new in values if old is not None and new is not None]
            if pairs or not self.rounds:
                self.pairs[key] = pairs
        tests, sequential = len(self.pairs), pair.judge.sequential
        self.shifts = {
            key: seeds.shift_of(pairs, seen.tolerance(key), roundings[key], tests, sequential)
            for key, pairs in self.pairs.items()
        }

    def _in(self, *states: str) -> dict[Key, Shift]:
        return {key: shift for key, shift in self.shifts.items() if shift.state in states}

    def _how(self, shift: Shift) -> str:
        change, rounds = shift.change, counted(len(self.rounds), "round")
        if shift.is_broken:
            return f"to values that are not finite, over {rounds}"
        return f"by {change.mean + 0:+.3g} from about {shift.typical + 0:.4g}, over {rounds}"

    def _moved(self, key: Key, shift: Shift) -> Finding:
        name, change = _name(self.seen, key), shift.change
        rule = self.seen.gate.rule_for(key.name) if key.source == METRICS else None
        # What is accepted is the top of its interval, or the next check's luck would exceed it.
        size, noise = abs(change.mean), min(shift.bound, 1e300) - abs(change.mean)
        sizes = {way(name, change.mean): Size(value=size + noise, low=size - noise, high=size)}
        message = f"{name} moved {self._how(shift)}{f', and it {rule}' if rule else ''}"
        return findings.failing(name, message, sizes).but(kind="metric" if rule else "numbers")

    def _undecided(self, shifts: dict[Key, Shift], blocks: bool) -> Iterator[Untested]:
        """What does not keep the row from passing is only given the least number of rounds."""
        if shifts:
            names = tuple(dict.fromkeys(_name(self.seen, key) for key in shifts))
            first = f"{'the first ' * (len(names) > 1)}{self._how(next(iter(shifts.values())))}"
            text = f"{listed(names)}, which may have moved{f': {first}' * bool(self.rounds)}"
            needs_rounds = blocks or len(self.rounds) < MIN_AUTO_ROUNDS
            yield Untested(text, blocks, needs_rounds, names)

    def bounds(self) -> str:
        unmoved = self._in("unmoved").items()
        return listed(f"{_name(self.seen, key)} (±{shift.bound:.2g})" for key, shift in unmoved)

    def of_metrics(self) -> Iterator[Statement]:
        """Speaks of the numbers that `gate.metrics` names, which are a check of their own."""
        for key in [key for key in self.shifts if key.source == METRICS]:
            if self.seen.gate.rule_for(key.name):
                if (shift := self.shifts.pop(key)).state == "moved":
                    yield self._moved(key, shift)
                elif shift.state != "unmoved":
                    yield from self._undecided({key: shift}, blocks=True)

    def of_noise(self) -> Iterator[Statement]:
        yield from (self._moved(key, shift) for key, shift in self._in("moved").items())
        yield from self._undecided(self._in("leaning"), blocks=True)
        has_few = len(self.rounds) < MIN_AUTO_ROUNDS and self.seen.pair.judge.sequential
        yield from self._undecided(self._in("open"), has_few or not self.seen.sees(TENSORS))
        if bounds := self.bounds():
            yield Remark(f"Compared over seeds, with no change seen: {bounds}.")

    def of_other_draws(self) -> Iterator[Statement]:
        seen, moved, undecided = self.seen, self._in("moved"), self._in("leaning", "open")
        runs = [*seen.controls("seed"), *seen.pair.baseline.rounds.values()]
        is_fixed = any(sample.fixes_seed for sample in runs)
        fails = is_fixed and not seen.is_operators
        if moved:
            key, shift = next(iter(moved.items()))
            signs = {own > base for base, own in self.pairs[key]}
            every = ", and the same way on every seed" if len(signs) == 1 else ""
            fails = True
            verdict = f"It is not harmless: {_name(seen, key)} moved {self._how(shift)}{every}."
        elif undecided:
            verdict = "Whether that is harmless is not settled yet."
            gaps = self._undecided(undecided, blocks=True)
            yield from (replace(gap, blocks=not is_fixed) for gap in gaps)
        elif bounds := self.bounds():
            fails = False
            verdict = f"It is harmless as far as {len(self.rounds)} seeds show: {bounds}."
        else:
            verdict = "No reported result depends on them, so it is unknown whether that matters."
        message = "the same seed now produces different random numbers"
        if operators := seen.random_operators:
            message += f", in {listed(map(causes.with_line, operators))}"
        texts = [j.open[0] for j in seen.noisy if j.key.source in ("stdout", "stderr")]
        firsts = (sample for change, sample in seen.operators[:1] if change.part == "draws")
        own = [self._moved(key, shift) for key, shift in moved.items()]
        if seen.gate.modes.get("random-stream", "fail") != "fail":
            yield from own  # other random numbers may pass, but not what they do to the results
        sizes = {change.operator: Size() for change in operators}
        yield Finding(
            kind="random-stream",
            message=message,
            fails=fails,
            details=[verdict, *findings.diff(texts[:2])],
            reproducer=next((sample.reproducer for sample in firsts), None),
            sizes={**sizes, **{name: size for one in own for name, size in one.sizes.items()}},
        )
