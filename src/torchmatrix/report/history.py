"""Shows a project's runs as a table, and as a page that plots them over time."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass

from torchmatrix.analysis.history import History, PastRun
from torchmatrix.analysis.summary import Ratio, Result, Summary
from torchmatrix.basics.text import counted, listed, one_line
from torchmatrix.report import charts, page
from torchmatrix.report.axes import Axis, drawable
from torchmatrix.report.charts import Panels, Plot, Points
from torchmatrix.report.figures import interval
from torchmatrix.report.layout import Block, Heading, Item, Table

MAX_METRICS = 12
MAX_DOTTED_RUNS = 120
DAY_S = 86_400


def _ratio(result: Result) -> Ratio:
    """Returns the ratio of the steady steps, where there is one."""
    return result.timing.steady if result.timing and result.timing.steady.ratio else result


def _failures(summary: Summary) -> str:
    findings = [finding for result in summary.candidates for finding in result.findings]
    failed = dict.fromkeys(f.kind for f in findings if f.fails and summary.verdict)
    accepted = sum(bool(finding.accepted) for finding in findings)
    extras = [f"{accepted} accepted"] * bool(accepted) + ["loosened"] * bool(summary.loosened)
    return ", ".join([*failed, *extras])


def _row(run: PastRun) -> list[str]:
    summary = run.summary
    ratios = [own for result in summary.candidates if (own := _ratio(result)).ratio]
    commits = (row.commit for row in reversed(summary.environments))
    return [
        f"{run.started:%Y-%m-%d %H:%M}",
        run.folder,
        (summary.verdict or summary.command).upper() if summary.finished else "unfinished",
        next(filter(None, commits), summary.commit or "")[:7],
        listed(dict.fromkeys(result.environment for result in summary.candidates), 3),
        interval(max(ratios, key=lambda own: own.ratio or 0, default=Ratio())),
        _failures(summary),
    ]


def blocks_of(history: History, newest_first: bool = False) -> Iterator[Block]:
    headers = ["started", "run", "verdict", "commit", "candidates", "highest ratio", "findings"]
    runs = history.runs[:: -1 if newest_first else 1]
    yield Table(headers, list(map(_row, runs)), numeric=(5,))
    yield from map(Item, history.unread)


@dataclass(frozen=True)
class Dates(Axis):
    """Counts days since 1970, by the clock of the last run."""

    @property
    def ticks(self) -> list[tuple[float, str]]:
        span = self.high - self.low
        form = "%H:%M" if span < 1 else "%d %b %H:%M" if span < 4 else "%d %b"
        days = (self.low + span * share for share in (0.08, 0.36, 0.64, 0.92))
        zone = datetime.timezone.utc
        return [
            (self.at(day), datetime.datetime.fromtimestamp(day * DAY_S, zone).strftime(form))
            for day in days
        ]


Beside = tuple[float, Result, Result]
"""This holds a run's day, with the baseline's result and a candidate's."""


def _series(history: History) -> dict[tuple[str, str], list[Beside]]:
    """Groups the results by workload and row. A lone candidate may have another name each time."""
    offset = (history.runs[-1].started.utcoffset() or datetime.timedelta()).total_seconds()
    found: dict[tuple[str, str], list[Beside]] = {}
    for run in (run for run in history.runs if not run.summary.quick):
        day = (run.started.timestamp() + offset) / DAY_S
        for workload, results in run.summary.by_workload().items():
            base = next((r for r in results if r.environment == run.summary.baseline), results[0])
            for own in (result for result in results if result is not base):
                row = own.environment if len(results) > 2 else ""
                found.setdefault((workload, row), []).append((day, base, own))
    return found


def _plots(series: list[Beside], margin: float) -> Iterator[Plot]:
    first, last = series[0][0], series[-1][0]
    room = max(0.04 * (last - first), 2 * 60 / DAY_S)
    x = Dates(first - room, last + room)
    ratios = [(day, ratio) for day, _, own in series if (ratio := _ratio(own).ratio)]
    if ratios:
        yield charts.time_ratios(ratios, "date", x, margin, MAX_DOTTED_RUNS)
    names = dict.fromkeys(name for *_, own in reversed(series) for name in own.metrics)
    for name in list(names)[:MAX_METRICS]:
        old: Points = [(day, base.metrics[name]) for day, base, _ in series if name in base.metrics]
        new: Points = [(day, own.metrics[name]) for day, _, own in series if name in own.metrics]
        y = Axis.around(value for _, value in old + new if drawable(value))
        lines = charts.lines_of(old, new, x, y, MAX_DOTTED_RUNS)
        yield Plot(one_line(name, 60), "date", x, y, lines)


def _trends(history: History) -> Iterator[page.Part]:
    for (workload, _), series in _series(history).items():
        rows = listed(dict.fromkeys(own.environment for *_, own in reversed(series)), 3)
        if plots := list(_plots(series, history.runs[-1].summary.margin)):
            yield Heading(workload)
            yield Panels({rows: plots})


def as_html(history: History) -> str:
    first, last = history.runs[0], history.runs[-1]
    verdicts = [run.summary.verdict for run in history.runs]
    facts = [
        counted(len(history.runs), "run"),
        f"{first.started:%Y-%m-%d} to {last.started:%Y-%m-%d}",
        *(f"{name}: {verdicts.count(name)}" for name in dict.fromkeys(filter(None, verdicts))),
    ]
    chapters = [
        page.Chapter("trends", "Ratios and metrics over time", list(_trends(history))),
        page.Chapter("runs", "Runs", list(blocks_of(history, newest_first=True))),
    ]
    head = last.summary.but(command="history", conclusion=f"Last run: {last.summary.conclusion}")
    caveats = (Item(text, "loosened") for text in last.summary.loosened)
    return page.drawn(head, caveats, facts, [chapter for chapter in chapters if chapter.parts])
