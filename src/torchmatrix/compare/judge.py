"""Applies the rule that a value has changed if it lies beyond a multiple of the envelope.

A key's envelope is the running maximum of the controls' distances from the baseline. A baseline
that repeats has an envelope of width zero, and is no special case. Noise only ever widens a limit,
or leaves a key open for seeds.py. No key is dropped in silence.
"""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from torchmatrix.compare.lines import READING
from torchmatrix.compare.text import NEW_LINES
from torchmatrix.compare.trace import TENSORS, Control, Key, Observation, Trace
from torchmatrix.compare.values import TIMES_THE_ENVELOPE, Number, Sketch, Token, Value, relative

HORIZON = 0.1
"""From an envelope this wide, one seed says nothing."""
MAX_SETTLED = 0.025
"""A larger distance is left to the seeds even within the limit, so that 5% never passes unseen."""
CLOCK_FACTOR = 100
"""A fast clock multiplies or divides a timer by more than this."""
MIN_CONTROLS = 3
_A_TIME = re.compile(r"\d:\d\d|^\d{4}[-/]\d\d[-/]|^\d{8}[-_T]|^[\d.]+\D{1,5}$" + f"|^{READING}$")
# Tensors that are d apart flip about a share d of the choices made from them. By Markov's
# inequality the share passes 1000 d in under 0.1% of cases, so up to there it proves nothing.
FLIPS_BY_DRIFT, MAX_FLIPS = 1000, 0.25


class Tolerance(NamedTuple):
    rtol: float = 0
    atol: float = 0
    is_the_users: bool = False
    """It replaces what rounding accounts for."""
    direction: str = "both"
    """`higher` or `lower` is the way in which a number may move as far as it likes."""

    def bounds(self, before: float, rounding: float = 0) -> tuple[float, float]:
        """Returns the changes that it allows from this value."""
        room = max(self.rtol * abs(before) + self.atol, rounding)
        room *= 1 + 1e-9  # 0.91 - 0.9 is over 0.01
        low = -math.inf if self.direction == "lower" else -room
        return low, math.inf if self.direction == "higher" else room


class Difference(NamedTuple):
    key: Key
    before: Observation
    after: Observation
    distance: float
    limit: float

    @property
    def relative(self) -> float:
        return relative(self.distance, self.before.value)

    @property
    def relative_limit(self) -> float:
        return relative(self.limit, self.before.value)


@dataclass
class Judgement:
    key: Key
    count: int
    """This counts the observations that both sides have."""
    changed: list[Difference] = field(default_factory=list)
    within: list[Difference] = field(default_factory=list)
    open: list[Difference] = field(default_factory=list)
    """These are too noisy for one seed to decide."""
    is_timer: bool = False
    is_noisy: bool = False
    """It moves between plain repeats of the baseline."""
    is_open_at_its_end: bool = False
    needs_seeds: bool = False
    """Its last value is open, and further from the baseline's than rounding alone takes it."""
    rounding: float = 0
    """Rounding alone takes its last value this far."""

    @property
    def differences(self) -> list[Difference]:
        return sorted(self.changed + self.within + self.open, key=lambda d: d.before.number)

    @property
    def is_compared(self) -> bool:
        return not self.is_timer and len(self.open) < self.count


Series = dict[int, Observation]


def _series(trace: Trace, key: Key) -> Series:
    return {observation.number: observation for observation in trace.get(key, [])}


def _distances(before: list[Observation], other: Series) -> list[float]:
    return [b.value.distance(other[b.number].value) if b.number in other else 0 for b in before]


def _envelope(before: list[Observation], controls: Iterable[list[float]]) -> list[float]:
    """Looks somewhat ahead, since rounding grows in jumps that come earlier in one run.

    It is kept both as a distance and as a share, so that large values never hide small ones.
    """
    furthest = [max(distances) for distances in zip([0.0] * len(before), *controls, strict=True)]
    shares = (relative(distance, b.value) for distance, b in zip(furthest, before, strict=True))
    absolute, share = (list(itertools.accumulate(own, max)) for own in (furthest, shares))
    numbers = [b.number for b in before]
    ahead = (bisect.bisect(numbers, 1.5 * number + 3) - 1 for number in numbers)
    return [
        min(absolute[end], share[end] * b.value.size if b.value.size else math.inf)
        for end, b in zip(ahead, before, strict=True)
    ]


def _near_envelope(before: list[Observation], controls: list[list[float]], place: int) -> float:
    """Returns the envelope at `place`, looking ahead only while the controls stay near."""
    shares = (relative(max([0, *own]), b.value) for b, *own in zip(before, *controls, strict=True))
    end = next((n for n, share in enumerate(shares) if n > place and share > HORIZON), len(before))
    return _envelope(before[:end], (run[:end] for run in controls))[place]


def _is_timer(before: list[Observation], fast: Series, others: list[Series]) -> bool:
    """A timer is what a fast clock changes, whatever its label says."""
    before = list(itertools.compress(before, _distances(before, fast)))
    if not before or isinstance(before[0].value, Sketch):
        return False
    fast, *others = (
        {b.number: run[b.number] for b in before if b.number in run} for run in (fast, *others)
    )
    moved = _distances(before, fast)
    if any(isinstance(observation.value, Token) for observation in [*before, *fast.values()]):
        return all(_A_TIME.search(observation.value.text) for observation in before)
    runs = (fast.values(), before, *(other.values() for other in others if other))
    hurried, *usual = (sum(o.value.size for o in run) / len(run) for run in runs)
    if hurried > CLOCK_FACTOR * max(usual) or min(usual) > CLOCK_FACTOR * hurried:
        return True
    envelope = _envelope(before, (_distances(before, other) for other in others))
    # A time of day or a ratio of two times moves less, but still far more than in any rerun.
    times = TIMES_THE_ENVELOPE if len(others) >= MIN_CONTROLS else CLOCK_FACTOR**2
    return any(d > times * width > 0 for d, width in zip(moved, envelope, strict=True))


def _allowed(old: Value, new: Value, tolerance: Tolerance) -> float:
    low, high = tolerance.bounds(old.size)
    given = min(-low, high)
    if isinstance(old, Number) and isinstance(new, Number) and new.is_finite:
        given = high if new.value > old.value else -low
    is_whole = old.is_discrete and new.is_discrete and given < math.inf
    if isinstance(old, Token) or (is_whole and not tolerance.is_the_users):
        return 0
    is_final = tolerance.is_the_users and isinstance(old, Number)
    return given if is_final else max(given, old.floor(new))


@dataclass(frozen=True)
class Judge:
    baseline: Trace
    candidates: list[Trace]
    """These are the candidate's run and any that confirm it. A change has to show in each."""
    controls: list[Control]
    tolerance: Callable[[Key], Tolerance]
    parting: float = math.inf
    """From this time the candidate has other random numbers, so that other seeds count."""
    fork: float = math.inf
    """From this time rounding made it choose otherwise, as it makes the controls do."""

    def all(self) -> dict[Key, Judgement]:
        """Tensors come first, since their drift bounds what rounding can do to the rest."""
        found = {key: self._of(key, 0) for key in self.baseline if key.source == TENSORS}
        harmless = (d for j in found.values() if j.key.is_result for d in j.within + j.open)
        drift = max((difference.relative for difference in harmless), default=0)
        by_chance = min(self.parting, self.fork) < math.inf
        flips = MAX_FLIPS if by_chance else min(FLIPS_BY_DRIFT * drift, MAX_FLIPS)
        found.update({key: self._of(key, flips) for key in self.baseline if key not in found})
        return {key: judgement for key, judgement in found.items() if judgement.count}

    def _runs(self, key: Key, *kinds: str) -> list[Series]:
        return [_series(control.trace, key) for control in self.controls if control.kind in kinds]

    def _of(self, key: Key, flips: float) -> Judgement:
        """`flips` is the share of this key that rounding may change without moving a control."""
        own, *again = (_series(trace, key) for trace in self.candidates)
        before = [b for b in self.baseline[key] if b.number in own]
        found, tolerance = Judgement(key, len(before)), self.tolerance(key)
        if not any(distances := _distances(before, own)):
            return found
        usual = self._runs(key, "repeat", "rounding")
        last, may_be_timed = before[-1], not tolerance.is_the_users and key.name != NEW_LINES
        for fast in self._runs(key, "clock") if may_be_timed else ():
            if _is_timer(before, fast, usual):
                # A series may hold results beside its times. The clock leaves those alone.
                before = [b for b in before if b.number in fast and not any(_distances([b], fast))]
                found.is_timer = not any(distances := _distances(before, own))
        if found.is_timer:
            return found
        noise, rounding, chance = (
            [_distances(before, run) for run in self._runs(key, kind)]
            for kind in ("repeat", "rounding", "seed")
        )
        found.is_noisy, is_a_tensor = any(map(any, noise)), key.source == TENSORS
        if tolerance.is_the_users and not (found.is_noisy or is_a_tensor):
            rounding, flips = [], 0
        envelope, by_seed = _envelope(before, noise + rounding), _envelope(before, chance)
        if is_a_tensor:  # the first difference has no earlier one that could have grown into it
            first = next(place for place, distance in enumerate(distances) if distance)
            envelope[first] = _near_envelope(before, noise + rounding, first)
        moved = sum(map(bool, distances)) / len(before)
        most = max((sum(map(bool, run)) for run in noise + rounding + chance), default=0)
        is_widespread = moved > max(TIMES_THE_ENVELOPE * most / len(before), flips)
        rule = _Rule(tolerance, flips, moved, is_widespread, len(usual))
        for place, old in ((n, old) for n, old in enumerate(before) if distances[n]):
            is_past = by_seed[place] > 0 and (old.time >= self.parting or not is_a_tensor)
            is_past |= is_a_tensor and old.time >= self.fork
            news = [run[old.number] for run in (own, *again) if old.number in run]
            rule.sort(old, news, envelope[place], is_past, found)
        repeats = not (found.is_noisy or any(map(any, chance)))
        found.rounding = envelope[-1] if repeats and envelope[-1] < math.inf else 0
        found.is_open_at_its_end = bool(found.open) and found.open[-1].before is last
        is_uncertain = tolerance.is_the_users and not (repeats or is_a_tensor)
        is_far = found.is_open_at_its_end and distances[-1] > found.rounding
        found.needs_seeds = is_far or is_uncertain
        return found


@dataclass(frozen=True)
class _Rule:
    """Holds what is known of one key as a whole, for judging each of its values."""

    tolerance: Tolerance
    flips: float
    moved: float
    """This is the share of its values that differ."""
    is_widespread: bool
    """Far more differ than in any control. That is all the size that a choice has."""
    controls: int

    def _may_be_a_flip(self, difference: Difference) -> bool:
        value = difference.before.value
        share = difference.relative ** (2 if isinstance(value, Sketch) else 1)
        if value.is_discrete:
            return min(share, self.moved) <= self.flips
        return isinstance(value, Number) and share <= self.flips

    def sort(
        self, old: Observation, news: list[Observation], width: float, is_past: bool, to: Judgement
    ) -> None:
        """`is_past` says that the candidate has gone another way by then, for a harmless reason."""
        (new, *reruns), is_given = news, self.tolerance.is_the_users
        distance = old.value.distance(new.value)
        allowed = _allowed(old.value, new.value, self.tolerance)
        is_exact = old.value.is_discrete and self.is_widespread and not is_given
        limit = allowed if is_exact else max(allowed, old.value.times_the_envelope * width)
        difference = Difference(to.key, old, new, distance, limit)
        is_noisy = relative(width, old.value) > HORIZON and limit > allowed
        if self.controls < MIN_CONTROLS and distance > limit:  # noise would pass it too often
            is_noisy |= bool(width or any(new.value.distance(run.value) for run in reruns))
        is_doubtful = is_past or (is_noisy and distance < math.inf)
        is_doubtful |= not width and self._may_be_a_flip(difference)
        is_broken = old.value.is_finite and not new.value.is_finite and width < math.inf
        if distance <= allowed and not (is_given and (is_past or is_noisy)):
            to.within.append(difference)
        elif _is_confirmed(difference, reruns) and (is_broken or not is_doubtful):
            to.changed.append(difference)
        elif is_doubtful or distance > limit or difference.relative > MAX_SETTLED:
            to.open.append(difference)
        else:
            to.within.append(difference)


def _is_confirmed(difference: Difference, reruns: list[Observation]) -> bool:
    """A real change comes again, and a small one comes to the same place. Noise does neither."""
    old, new = difference.before.value, difference.after.value
    return difference.distance > difference.limit and all(
        old.distance(again.value) > difference.limit
        and (difference.relative > HORIZON or new.distance(again.value) < difference.distance / 2)
        for again in reruns
    )
