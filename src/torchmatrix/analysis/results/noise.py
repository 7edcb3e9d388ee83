"""Numbers that differ from run to run or from seed to seed, judged in pairs over the rounds."""

from dataclasses import dataclass, field
from statistics import median

from torchmatrix.analysis.stats import Estimate
from torchmatrix.config.settings import Gate

# Far stricter than for speed: a script prints many numbers, and must never fail against itself.
ALPHA = 0.001
# A pass has to rule out a change of this many of the baseline's deviations, or this share of it.
LARGE_IN_DEVIATIONS = 2
LARGE_SHARE = 0.05
ROUNDS_BEYOND_LUCK = 12

Pairs = list[tuple[float, float]]


@dataclass
class Shifts:
    """Each number by its name, with what was seen."""

    moved: dict[str, str] = field(default_factory=dict)
    unmoved: dict[str, str] = field(default_factory=dict)
    open: dict[str, str] = field(default_factory=dict)


def judge(numbers: dict[str, Pairs], gate: Gate, sequential: bool) -> Shifts:
    shifts = Shifts()
    for name, pairs in numbers.items():
        estimate = Estimate.of([own - base for base, own in pairs], sequential)
        before = [base for base, _ in pairs]
        typical = median(before)
        tolerance = gate.rtol * abs(typical) + gate.atol
        strict, usual = estimate.interval(ALPHA / len(numbers)), estimate.interval()
        scatter = LARGE_IN_DEVIATIONS * Estimate.of(before).deviation
        large = max(scatter, LARGE_SHARE * abs(typical), tolerance)
        # Equal differences between coarse, varying numbers are luck, and not precision.
        is_level = estimate.deviation < 1e-6 * abs(estimate.mean)
        is_lucky = is_level and estimate.n < ROUNDS_BEYOND_LUCK
        moved = f"by {estimate.mean:+.3g} from about {typical:.4g}, over {estimate.n} rounds"
        if strict and strict.beyond(-tolerance, tolerance) and not is_lucky:
            shifts.moved[name] = moved
        elif usual and usual.within(-large, large) and not usual.beyond(-tolerance, tolerance):
            shifts.unmoved[name] = f"±{max(-usual.low, usual.high, 0):.2g}"
        else:
            shifts.open[name] = moved
    return shifts
