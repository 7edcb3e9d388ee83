"""Computes intervals for a mean, and how many more rounds would narrow them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist, fmean, median
from typing import NamedTuple

ALPHA = 0.05
MIN_ROUNDS = 3
MIN_AUTO_ROUNDS = 5
MAX_ROUNDS = 9999
MANY_DEGREES = 500
# The prior's precision in the sequence below. It makes the interval tightest at 5 to 40 rounds.
_PRECISION = 0.25


class Interval(NamedTuple):
    low: float
    high: float

    def exp(self) -> "Interval":
        return Interval(math.exp(max(self.low, -50)), math.exp(min(self.high, 50)))

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    def beyond(self, low: float, high: float) -> bool:
        return self.high < low or high < self.low


def variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) * (value - mean) for value in values) / (len(values) - 1)


@lru_cache(maxsize=4096)
def _t_quantile(degrees: float, alpha: float) -> float:
    """Finds the t that Student's distribution passes, either way, with the probability alpha."""
    from mpmath import betainc

    if degrees > MANY_DEGREES:  # the series for the beta function is slow there
        z = NormalDist().inv_cdf(1 - alpha / 2)
        return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)
    low, high = 0.0, 40.0  # these bound log(1 + t)
    while high - low > 1e-10:
        t = math.expm1(middle := (low + high) / 2)
        beyond = betainc(degrees / 2, 0.5, 0, degrees / (degrees + t * t), regularized=True)
        low, high = (middle, high) if beyond > alpha else (low, middle)
    return math.expm1(low)


def _half_width(n: int, alpha: float, sequential: bool) -> float:
    """Returns half of the interval's width, in standard deviations of one round.

    The sequential one is Wang and Ramdas's confidence sequence for a t-test with a Gaussian
    mixture. It covers the mean at every n at once, so a run may stop whenever it likes.
    """
    if not sequential:
        return _t_quantile(n - 1, alpha) / math.sqrt(n)
    total = n + _PRECISION
    root = (alpha**2 * _PRECISION / total) ** (1 / n)
    room = root * total - _PRECISION
    return math.sqrt(total * (1 - root) / room * (n - 1) / n) if room > 0 else math.inf


@dataclass(frozen=True)
class Estimate:
    """Estimates the mean of independent values, one for each round."""

    n: int
    mean: float
    deviation: float
    sequential: bool = False

    @classmethod
    def of(cls, values: Sequence[float], sequential: bool = False) -> "Estimate":
        deviation = math.sqrt(variance(values)) if len(values) > 1 else 0
        return cls(len(values), fmean(values), deviation, sequential)

    def interval(self, alpha: float = ALPHA) -> Interval | None:
        if self.n < MIN_ROUNDS:
            return None
        half = _half_width(self.n, alpha, self.sequential) * self.deviation
        return Interval(self.mean - half, self.mean + half) if math.isfinite(half) else None

    def rounds_until(self, settled: Callable[["Estimate"], bool]) -> int | None:
        """Counts the rounds needed in all, if later ones look alike. Going on is sequential."""
        n = self.n
        while n >= 2 and n < MAX_ROUNDS:
            n = max(n + 1, int(n * 1.1))
            if settled(Estimate(n, self.mean, self.deviation, sequential=True)):
                return n
        return None


def unpaired(before: Sequence[float], after: Sequence[float], alpha: float) -> Interval | None:
    """Returns Welch's interval for the change in the mean."""
    if min(len(before), len(after)) < MIN_ROUNDS:
        return None
    errors = [(variance(values) / len(values), len(values) - 1) for values in (before, after)]
    total = sum(error for error, _ in errors)
    half = 0.0
    if total > 1e-100:
        degrees = 1 / sum((error / total) ** 2 / freedom for error, freedom in errors)
        half = _t_quantile(degrees, alpha) * math.sqrt(total)
    change = fmean(after) - fmean(before)
    return Interval(change - half, change + half)


def outliers(values: Sequence[float], floor: float) -> list[int]:
    """Returns the places of values over `floor`, and five robust deviations, from the median."""
    if len(values) < 6:
        return []
    centre = median(values)
    limit = max(floor, 5 * 1.4826 * median(abs(value - centre) for value in values))
    return [place for place, value in enumerate(values) if abs(value - centre) > limit]
