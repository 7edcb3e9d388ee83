"""Works out where a value lies on a chart, and which values get a label."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

MAX_TICKS = 6
PADDING = 0.06
# Beyond this, differences between values would overflow.
LARGEST = 1e100


def drawable(value: float, log: bool = False) -> bool:
    return (1 / LARGEST if log else -LARGEST) < value < LARGEST


def _even_ticks(low: float, high: float, least_step: float) -> list[float]:
    rough = max((high - low) / MAX_TICKS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for factors in ((1, 2, 5), (1, 3)):
        ticks = [f * 10.0**power for power in powers for f in factors]
        if len(ticks := [tick for tick in ticks if low <= tick <= high]) <= MAX_TICKS:
            return ticks
    return [10.0**power for power in _even_ticks(math.log10(low), math.log10(high), 1)]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool = False
    whole: bool = False
    """It counts something, so no label lies between two integers."""

    @classmethod
    def around(cls, values: Iterable[float], log: bool = False, whole: bool = False) -> "Axis":
        known = [math.log(value) if log else value for value in values if drawable(value, log)]
        low, high = min(known, default=0), max(known, default=0)
        # Values that are nearly equal still get labels that differ in their first digits.
        least = 0.01 if log else max(abs(low) / 500, 1e-12)
        room = max((high - low) * PADDING, least)
        ends = (low - room, high + room)
        low, high = map(math.exp, ends) if log else ends
        return cls(low, high, log, whole)

    def at(self, value: float) -> float:
        """Returns a place from 0 to 100. What lies beyond an end is put on that end."""
        value = min(max(self.low, value), self.high)
        if self.log:
            return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Returns the place and the text of each label."""
        if self.log and self.high > 6 * self.low:
            values = _log_ticks(self.low, self.high)
        else:
            values = _even_ticks(self.low, self.high, 1 if self.whole else 0)
        return [(self.at(value), f"{value:g}") for value in values]
