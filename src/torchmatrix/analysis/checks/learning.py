"""Judges whether the loss falls. A curve that neither clearly falls nor is flat gets no label."""

import math
from collections.abc import Iterator
from statistics import fmean

from torchmatrix.analysis.pair import Check, Pair
from torchmatrix.analysis.summary import Finding
from torchmatrix.basics import stats
from torchmatrix.records.series import Series

MIN_POINTS = 8
FLAT = 0.02
CLEAR_FALL = 0.1
CLEAR_ALPHA = 0.01
# Strict, because a flat curve is tested once for each run, and must pass every time.
STEADY_ALPHA = 0.001


def _ends(losses: list[float]) -> tuple[list[float], list[float]]:
    count = max(stats.MIN_ROUNDS, len(losses) // 4)
    return losses[:count], losses[-count:]


def _is_finite(losses: list[float]) -> bool:
    return all(abs(loss) < 1e100 for loss in losses)


def _falls_surely(before: list[float], after: list[float], alpha: float) -> bool:
    change = stats.unpaired(before, after, alpha)
    return change is not None and change.high < 0


def _fall(before: list[float], after: list[float]) -> float:
    start = fmean(before)
    return (start - fmean(after)) / abs(start) if start else math.inf


def learns(losses: list[float]) -> bool:
    if not _is_finite(losses):
        return False
    first, last = _ends(losses)
    # A steep start makes its own variance large, so lying wholly above the end counts too.
    sure = min(first) > max(last) or _falls_surely(first, last, CLEAR_ALPHA)
    return sure and fmean(first) > fmean(last) and _fall(first, last) >= CLEAR_FALL


def is_flat(losses: list[float]) -> bool:
    """Counts a rise as flat, but not a fall in the first few steps, nor a small but steady one."""
    last = _ends(losses)[1]
    if not _is_finite(losses):
        return not any(map(math.isfinite, last))
    half = len(losses) // 2
    starts = (losses[: 2**power] for power in range(half.bit_length()))
    return all(_fall(start, last) < FLAT for start in starts) and not _falls_surely(
        losses[:half], losses[half:], STEADY_ALPHA
    )


def _curves(series: Series) -> list[list[float]]:
    """Returns no curves unless each of the row's runs has one that is long enough to judge."""
    samples = filter(None, [series.pilot, *series.rounds.values()])
    curves = [[loss for _, loss in sample.curve] for sample in samples]
    return curves if all(len(curve) >= MIN_POINTS for curve in curves) else []


def _course(losses: list[float]) -> str:
    first, last = (sum(end) / len(end) for end in _ends(losses))
    return f"from {first:.3g} to {last:.3g}"


def _compare(pair: Pair) -> Iterator[Finding]:
    own, expected = _curves(pair.candidate), _curves(pair.baseline)
    if not own or pair.candidate.failure or not all(map(is_flat, own)):
        return
    fails = bool(expected) and all(map(learns, expected))
    if not fails and pair.workload.traits.prints:
        return  # what it prints as a loss may be a running sum, or come from an evaluation
    beside = f", while the baseline's fell {_course(expected[0])}" if fails else ""
    yield Finding(
        kind="not-learning",
        message=f"the loss did not improve while it was timed: it went {_course(own[0])}{beside}; "
        "check the learning rate, the optimiser's defaults and the data before trusting this time",
        fails=fails,
    )


CHECK = Check({"not-learning": "does not learn"}, _compare, severity=3, alone=_compare)
