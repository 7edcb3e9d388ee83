"""How far the nudged runs lie from the baseline, which is what rounding alone does."""

import bisect
import itertools
from collections.abc import Callable, Iterable

from torchmatrix.basics.protocol import Digest

UNLIKE = 1e6
"""The distance between tensors of other shapes or dtypes, other infinities, or other labels."""
NUDGE_SIZE = 8
FLOAT32_EPSILON = 2.0**-23


def distance(before: Digest, after: Digest) -> float:
    """Relative to the size of `before`."""
    if before.layout != after.layout or before.not_finite != after.not_finite:
        return UNLIKE
    if before.checksum == after.checksum:
        return 0
    if before.epsilon and before.whole_checksum != after.whole_checksum:
        return UNLIKE
    squares = sum((a - b) ** 2 for a, b in zip(before.marks, after.marks, strict=False))
    return float(min(max(squares**0.5 / (before.norm or after.norm or 1), 1e-18), UNLIKE))


def floor_of(digest: Digest) -> float:
    """The size of one nudge in its dtype."""
    return digest.epsilon * (1 if digest.epsilon > FLOAT32_EPSILON else NUDGE_SIZE)


def band(gaps: Iterable[tuple[int, float]]) -> Callable[[int], float]:
    """From the nudges' gaps by position, the largest up to somewhat after a position.

    It looks ahead because rounding grows in jumps, which come a little earlier in one run.
    """
    ordered = sorted(gaps)
    positions = [position for position, _ in ordered]
    largest = [0.0, *itertools.accumulate((gap for _, gap in ordered), max)]
    return lambda position: largest[bisect.bisect(positions, 1.5 * position + 3)]
