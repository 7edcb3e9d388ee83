"""Builds the page's charts, as geometry that its template draws.

Places are percentages, so a chart takes any width while its text keeps its size. A chart of
lines has one row and the baseline only, so that it needs no colour however many rows there are.
"""

import itertools
import math
from dataclasses import dataclass

from torchmatrix.analysis.insight_records import Breakdown
from torchmatrix.analysis.summary import Computed, Ratio
from torchmatrix.records.series import Series
from torchmatrix.report.axes import Axis, drawable

# An interval may widen the axis by this factor. A wider one would squeeze the rest into a dot.
REACH = 3
LOG_LOSSES_FROM = 50
MAX_DOTTED_ROUNDS = 40
PHASES = ("loading", "transfer", "compute")

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class RatioLine:
    """Holds one line of a chart of ratios."""

    name: str
    ratio: Ratio
    word: str
    detail: str = ""
    gate: str | None = None
    published: float | None = None


@dataclass(frozen=True)
class Ratios:
    entries: list[RatioLine]
    axis: Axis
    margin: float


@dataclass(frozen=True)
class Line:
    path: str
    dots: str
    is_baseline: bool


@dataclass(frozen=True)
class Plot:
    title: str
    x_title: str
    x: Axis
    y: Axis
    lines: list[Line]
    margin: float | None = None
    note: str = ""
    shades_baseline: bool = False


@dataclass(frozen=True)
class Panels:
    """Holds the plots of each row, by its name."""

    rows: dict[str, list[Plot]]


@dataclass(frozen=True)
class Segment:
    phase: str
    start: float
    width: float


@dataclass(frozen=True)
class Shares:
    """Holds the segments of each bar, by its row and its workload."""

    bars: dict[tuple[str, str], list[Segment]]


Chart = Ratios | Panels | Shares


def ratios(entries: list[RatioLine], margin: float) -> Ratios:
    points = [value for e in entries for value in (e.ratio.ratio, e.published) if value]
    core = Axis.around([1 - margin, 1 + margin, *points], log=True)
    ends = [end for e in entries for end in (e.ratio.ratio_low, e.ratio.ratio_high) if end]
    near = [end for end in ends if core.low / REACH <= end <= core.high * REACH]
    room = [1 / (1 + 2 * margin), 1 + 2 * margin, 1 - margin]
    return Ratios(entries, Axis.around([*room, *points, *near], log=True), margin)


def _line(points: Points, x: Axis, y: Axis, is_baseline: bool, most_dots: int) -> Line:
    """It breaks at a value that cannot be drawn. A piece of up to `most_dots` points shows each."""
    pieces = [
        [f"{x.at(a):g} {100 - y.at(b):g}" for a, b in piece]
        for shown, piece in itertools.groupby(points, lambda point: drawable(point[1], y.log))
        if shown
    ]
    dots = [place for piece in pieces if len(piece) <= most_dots for place in piece]
    return Line(
        path="".join(f"M{' '.join(piece)}" for piece in pieces),
        dots="".join(f"M{place}h.01" for place in dots),
        is_baseline=is_baseline,
    )


def _counting(points: Points) -> Axis:
    return Axis.around((count for count, _ in points), whole=True)


def lines_of(base: Points, own: Points, x: Axis, y: Axis, most_dots: int) -> list[Line]:
    both = ((base, True), (own, False))
    return [_line(points, x, y, is_baseline, most_dots) for points, is_baseline in both if points]


def _times(series: Series | None) -> Points:
    return [(n, s.seconds) for n, s in series.rounds.items() if s.seconds] if series else []


def time_ratios(points: Points, x_title: str, x: Axis, margin: float, most_dots: int) -> Plot:
    y = Axis.around([1 - margin, 1 + margin, *(ratio for _, ratio in points)], log=True)
    return Plot("time ratio", x_title, x, y, lines_of([], points, x, y, most_dots), margin)


def by_round(baseline: Series, row: Series | None, margin: float) -> list[Plot]:
    """Without `row`, it plots the baseline alone."""
    base, own = _times(baseline), _times(row)
    if not (own if row else base):
        return []
    x, y = _counting(base + own), Axis.around(seconds for _, seconds in base + own)
    plots = [Plot("seconds", "round", x, y, lines_of(base, own, x, y, MAX_DOTTED_ROUNDS))]
    theirs = dict(base)
    if paired := [(n, seconds / theirs[n]) for n, seconds in own if n in theirs]:
        plots.append(time_ratios(paired, "round", x, margin, MAX_DOTTED_ROUNDS))
    return plots


def _curve(series: Series | None) -> Points:
    """Returns the first run's curve, because the first runs of all rows share a seed."""
    curve = series.pilot.curve if series and series.pilot else []
    return [(step, loss) for step, loss in curve if abs(step) < 1e18]


def _undrawn(whose: str, curve: Points, counted: str) -> str:
    step, loss = next(((s, loss) for s, loss in curve if not drawable(loss)), (None, 0))
    return "" if step is None else f"{whose} loss is {loss:g} at {counted} {step}."


def losses(baseline: Series, row: Series | None, counted: str) -> list[Plot]:
    """Without `row`, it plots the baseline alone. `counted` is what the curves run over."""
    base, own = _curve(baseline), _curve(row)
    if not (own if row else base):
        return []
    values = [loss for _, loss in base + own if drawable(loss)]
    least = min(values, default=0)
    log = drawable(least, log=True) and max(values) > LOG_LOSSES_FROM * least
    x, y = _counting(base + own), Axis.around(values, log)
    notes = [
        _undrawn("The baseline's", base, counted),
        _undrawn("This environment's", own, counted),
    ]
    note = " ".join(filter(None, notes))
    lines = lines_of(base, own, x, y, most_dots=1)
    return [Plot("loss, on a log scale" if log else "loss", counted, x, y, lines, note=note)]


def distances(computed: Computed) -> Plot:
    """The baseline's line is the limit. A step that agrees exactly is left blank."""
    own = [(float(step), size) for step, size, _ in computed.distances]
    edge = [(float(step), rounding) for step, _, rounding in computed.distances]
    x, y = _counting(own), Axis.around((value for _, value in own + edge), log=True)
    counted = "call" if computed.stream.startswith(("in", "out")) else "step"
    title = f"distance of the {computed.stream}, on a log scale"
    return Plot(title, counted, x, y, lines_of(edge, own, x, y, most_dots=1), shades_baseline=True)


def _segments(shares: dict[str, float]) -> list[Segment]:
    segments, start = [], 0.0
    for phase in PHASES:
        share = shares.get(phase, 0)
        if math.isfinite(share) and (width := min(100 * share, 100 - start)) > 0:
            segments.append(Segment(phase, round(start, 2), round(width, 2)))
            start += width
    return segments


def shares(breakdowns: list[Breakdown]) -> Shares:
    bars = {(b.environment, b.workload): _segments(b.shares) for b in breakdowns}
    return Shares({key: segments for key, segments in bars.items() if segments})
