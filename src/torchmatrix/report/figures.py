"""Writes numbers as reports show them."""

from torchmatrix.analysis.summary import Ratio
from torchmatrix.basics.text import ratio_text


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    value += 0  # no minus before a zero
    is_whole = 10**digits - 0.5 <= abs(value) < 1e7
    return f"{value:.0f}" if is_whole else f"{value:#.{digits}g}".rstrip(".")


def interval(ratio: Ratio) -> str:
    if ratio.ratio is None:
        return ""
    if ratio.ratio_low is None or ratio.ratio_high is None:
        return ratio_text(ratio.ratio)
    return "{} [{}, {}]".format(*map(ratio_text, (ratio.ratio, ratio.ratio_low, ratio.ratio_high)))
