"""Defines the three kinds of value. Each has a size and a distance to another."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from torchmatrix.basics.protocol import Digest

# With Gaussian noise, a number lies 10 times as far from the baseline as the furthest of n controls
# in 5.6% of cases for n = 1, 0.05% for 3, and 0.002% for 5. All share the baseline's own error,
# so that is P(|z - b| > 10 max |c - b|) over independent standard normal z, b and c.
TIMES_THE_ENVELOPE = 10
# A sketch's distance comes from twelve projections, and so scatters far less than one number's.
TIMES_A_SKETCHES_ENVELOPE = 4
PERTURBATION_ULPS = 8
FLOAT32_EPSILON = 2.0**-23
MAX_LAST_DIGIT_SHARE = 0.01


@dataclass(frozen=True)
class Token:
    """Holds a name, an id or a checksum, which is either the same or not."""

    text: str
    size = 1.0
    is_discrete = True
    is_finite = True
    times_the_envelope = TIMES_THE_ENVELOPE

    def distance(self, other: "Value") -> float:
        return 0 if self == other else math.inf


@dataclass(frozen=True)
class Number:
    """Holds a number as it was written, since its last digit says how exact it is."""

    text: str
    times_the_envelope = TIMES_THE_ENVELOPE

    @cached_property
    def value(self) -> float:
        return float(self.text)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value)

    @property
    def size(self) -> float:
        return abs(self.value) if self.is_finite else 0

    @property
    def unit(self) -> float:
        exponent = Decimal(self.text).as_tuple().exponent
        return 10.0 ** max(-300, min(300, exponent)) if isinstance(exponent, int) else 0

    @property
    def digits(self) -> int:
        return len(re.sub(r"[eE].*|\D", "", self.text).lstrip("0"))

    @property
    def is_discrete(self) -> bool:
        """Tells whether it is whole, as 504169 and 5.04169000e+05 are, and 5.04e+05 need not be."""
        return self.value.is_integer() and self.unit <= 1

    def distance(self, other: "Value") -> float:
        if self == other:
            return 0
        if not isinstance(other, Number):
            return math.inf
        if self.is_finite and other.is_finite:
            return float(abs(Decimal(self.text) - Decimal(other.text)))  # ids have 64 bits
        return 0 if str(self.value) == str(other.value) else math.inf

    def floor(self, other: "Value") -> float:
        """The least rounding can turn a last digit, and a printer can drop some of them."""
        if not isinstance(other, Number) or (self.is_discrete and other.is_discrete):
            return 0
        fine, coarse = sorted((self, other), key=lambda number: number.unit)
        unit = max(fine.unit, coarse.unit / 2 * (coarse.digits >= 4))
        return min(1.001 * unit, MAX_LAST_DIGIT_SHARE * self.size)


@dataclass(frozen=True)
class Sketch:
    """Stands for some tensors or arrays, by random projections that keep their distances."""

    digest: Digest

    @property
    def text(self) -> str:
        marks = self.digest.marks
        return f"{marks[0]:.8g}" if len(marks) == 1 else self.digest.layout

    @property
    def size(self) -> float:
        return self.digest.norm

    @property
    def is_discrete(self) -> bool:
        return not self.digest.epsilon

    @property
    def is_finite(self) -> bool:
        return not self.digest.not_finite

    @property
    def times_the_envelope(self) -> float:
        return TIMES_A_SKETCHES_ENVELOPE if len(self.digest.marks) > 1 else TIMES_THE_ENVELOPE

    def distance(self, other: "Value") -> float:
        if not isinstance(other, Sketch):
            return math.inf
        own, theirs = self.digest, other.digest
        if own.layout != theirs.layout or own.not_finite != theirs.not_finite:
            return math.inf
        if own.checksum == theirs.checksum:
            return 0
        if own.epsilon and own.whole_checksum != theirs.whole_checksum:
            return math.inf
        return max(math.dist(own.marks, theirs.marks), 1e-18 * own.norm, 1e-300)

    def floor(self, other: "Value") -> float:
        """Allows what the rounding controls do to one operator's result in this dtype."""
        epsilon = self.digest.epsilon
        ulps = 1 if epsilon > FLOAT32_EPSILON else PERTURBATION_ULPS
        return TIMES_A_SKETCHES_ENVELOPE * ulps * epsilon * self.size


Value = Number | Sketch | Token


def relative(distance: float, value: Value) -> float:
    return distance / value.size if value.size else math.inf if distance else 0
