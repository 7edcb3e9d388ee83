"""Gives verdicts on speed. Each round gives one log ratio, and their mean is the estimate."""

import math
from dataclasses import dataclass

from torchmatrix.analysis.summary import Ratio, Speed, Verdict
from torchmatrix.basics.stats import ALPHA, Estimate, Interval
from torchmatrix.basics.text import ratio_text


def speed_of(ratio: Interval | None, margin: float) -> Speed:
    if ratio and ratio.within(1 - margin, 1 + margin):
        return "same"
    if ratio and ratio.beyond(1, 1):
        return "slower" if ratio.low > 1 else "faster"
    return "unclear"


def ratio_of(log_ratio: float, interval: Interval | None, margin: float) -> Ratio:
    bounds = interval and interval.exp()
    return Ratio(
        ratio=math.exp(log_ratio),
        ratio_low=bounds.low if bounds else None,
        ratio_high=bounds.high if bounds else None,
        speed=speed_of(bounds, margin),
    )


@dataclass(frozen=True)
class Judge:
    margin: float
    comparisons: int
    """This counts those of the whole run. They share the 5% of error, by Bonferroni's rule."""
    sequential: bool

    def estimate(self, times: list[tuple[float, float]]) -> Estimate:
        """`times` has the baseline's and the row's, for each round."""
        return Estimate.of([math.log(own / base) for base, own in times], self.sequential)

    def ratio(self, estimate: Estimate) -> Ratio:
        return ratio_of(estimate.mean, estimate.interval(ALPHA / self.comparisons), self.margin)

    def gate(self, estimate: Estimate) -> Verdict:
        """A pass needs every comparison to pass, so it needs no correction. A failure does."""
        limit = math.log1p(self.margin)
        alone, simultaneous = estimate.interval(), estimate.interval(ALPHA / self.comparisons)
        if simultaneous and simultaneous.low > limit:
            return "fail"
        return "pass" if alone and alone.high <= limit else "inconclusive"

    def is_settled(self, estimate: Estimate, gated: bool) -> bool:
        if gated:
            return self.gate(estimate) != "inconclusive"
        return self.ratio(estimate).speed != "unclear"


def in_words(ratio: Ratio) -> str:
    """Returns a text such as "12.0% slower (time ratio 1.120, between 1.090 and 1.150)"."""
    value = ratio.ratio or 1
    factor, way = (value, "slow") if value > 1 else (1 / value, "fast")
    times = f"{factor:.1f}" if factor < 1e4 else ratio_text(factor)
    amount = f"{times} times as {way}" if factor >= 1.5 else f"{factor - 1:.1%} {way}er"
    bounds = (
        f", between {ratio_text(ratio.ratio_low)} and {ratio_text(ratio.ratio_high)}"
        if ratio.ratio_low and ratio.ratio_high
        else ""
    )
    return f"{amount} (time ratio {ratio_text(value)}{bounds})"
