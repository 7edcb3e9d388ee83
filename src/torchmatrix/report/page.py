"""Builds report.html from the blocks of the other reports, with charts between them."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from torchmatrix.analysis.summary import Ratio, Result, Summary
from torchmatrix.basics.text import listed, printable
from torchmatrix.config.matrix import Workload
from torchmatrix.records.run import Run
from torchmatrix.records.series import Series, series_of
from torchmatrix.records.store import Stored
from torchmatrix.report import blocks, charts, grids, insight_blocks
from torchmatrix.report.charts import Chart, Panels, Plot, RatioLine, Ratios
from torchmatrix.report.figures import interval
from torchmatrix.report.layout import Block, Heading, Item, Paragraph, Table
from torchmatrix.report.remedy_blocks import of_remedy

if TYPE_CHECKING:
    import jinja2

MAX_OPEN_PANELS = 6
MAX_DIAGNOSES_ON_TOP = MAX_FAILURES_ON_TOP = 2


@dataclass(frozen=True)
class Folded:
    title: str
    parts: list["Part"]


@dataclass(frozen=True)
class Listing:
    """Shows short texts side by side."""

    texts: list[str]


Part = Block | Chart | Folded | Listing


@dataclass(frozen=True)
class Chapter:
    name: str
    title: str
    parts: list[Part]

    @property
    def needs_key(self) -> bool:
        has_chart = any(isinstance(part, Ratios | Panels) for part in self.parts)
        return has_chart and self.name != "results"  # it explains its own band


def _section(name: str, parts: Iterable[Part]) -> Chapter | None:
    """The first of `parts` is its heading. With no more than that, there is no section."""
    match list(parts):
        case [Heading(title), *rest] if rest:
            return Chapter(name, title, rest)
    return None


def _word(summary: Summary, result: Result) -> str:
    if result.status != "ok":
        return result.status
    if result.environment == summary.baseline:
        return "baseline"
    return blocks.speed_word(summary, result) or "not compared"


def _decisive(summary: Summary, result: Result, ran: str) -> RatioLine:
    """Charts the ratio that the verdict on speed came from, and marks only a failure of speed."""
    is_slower = any(finding.kind == "speed" and finding.fails for finding in result.findings)
    gate = "fail" if is_slower and summary.verdict else None
    if summary.verdict and result.timing and blocks.has_steps(result):
        word = blocks.speed_word(summary, steps := result.timing.steady)
        return RatioLine(result.environment, steps, word, f"its steps, with {ran}", gate)
    return RatioLine(result.environment, result, _word(summary, result), ran, gate)


def _speed(summary: Summary) -> Iterator[Part]:
    yield Heading("Speed")
    ran = {environment.name: environment.ran for environment in summary.environments}
    for workload, results in summary.by_workload().items():
        if not any(result.n and result.timed for result in results):
            continue
        yield Heading(workload)
        entries = [
            _decisive(summary, result, ran.get(result.environment, "")) for result in results
        ]
        if any(entry.ratio.ratio for entry in entries):
            yield charts.ratios(entries, summary.margin)
        yield from blocks.of_times(summary, workload)
        for result in results:
            yield from blocks.of_hardware(result)


def _distances(summary: Summary) -> Iterator[Part]:
    yield Heading("Results against rounding")
    for workload, results in summary.by_workload().items():
        computed = {r.environment: r.computed for r in results if r.computed}
        if plots := {name: [charts.distances(c)] for name, c in computed.items() if c.distances}:
            yield Heading(workload)
            yield Paragraph(
                "The shaded band follows from how far harmless reruns of the baseline lie from it."
            )
            yield Panels(plots)


def _parts(summary: Summary) -> Iterator[Part]:
    yield Heading("Changed parts")
    for result in (result for result in summary.candidates if result.parts):
        yield Heading(f"{result.environment}, on {result.workload}")
        found = {finding.key for finding in result.findings if finding.kind == "speed"}
        slowest_first = sorted(result.parts.items(), key=lambda part: -(part[1].ratio or 1))
        changed = [RatioLine(name, r, r.word) for name, r in slowest_first if name in found]
        others = [[n, interval(r), r.word] for n, r in slowest_first if n not in found]
        if changed:
            yield charts.ratios(changed, summary.margin)
        if others:
            yield Folded(
                f"{len(others)} of {len(result.parts)} were not shown to change beyond the margin",
                [Table(["part", "ratio [95%]", "verdict"], others, numeric=(1,))],
            )


def _operators(summary: Summary, folder: Path) -> Iterator[Part]:
    yield Heading("Operators")
    for result in summary.results:
        if result.explanation:
            yield from blocks.of_explanation(result, result.explanation, folder)
        yield from blocks.of_lines(result)


def _sweeps(summary: Summary) -> Iterator[Part]:
    yield Heading("Sweeps")
    results = {(result.workload, result.environment): result for result in summary.results}
    for sweep in summary.insights.sweeps:
        yield Heading(f"{sweep.environment}, by {sweep.parameter}")
        yield Paragraph(sweep.message)
        entries = [
            RatioLine(f"{sweep.parameter} = {value}", result, _word(summary, result))
            for workload, value in zip(sweep.workloads, sweep.values, strict=True)
            for result in [results[workload, sweep.environment]]
        ]
        if any(entry.ratio.ratio for entry in entries):
            yield charts.ratios(entries, summary.margin)


def _time(summary: Summary) -> Iterator[Part]:
    said = insight_blocks.of_breakdowns(summary)
    yield next(said, Heading("Where the time goes"))
    if (chart := charts.shares(summary.insights.breakdowns)).bars:
        yield chart
    yield from said


def _published(summary: Summary) -> Iterator[Part]:
    yield Heading("Published figures")
    entries = [
        RatioLine(
            f"{figure.environment} / {figure.against}",
            insight_blocks.ours(figure),
            f"published {interval(Ratio(ratio=figure.ratio))}",
            figure.workload,
            published=figure.ratio,
        )
        for figure in summary.insights.published
        if figure.ours
    ]
    if entries:
        yield charts.ratios(entries, summary.margin)
    yield from insight_blocks.of_published(summary)


def _panels(
    stored: Stored, plots: Callable[[Workload, Series, Series | None], list[Plot]]
) -> Iterator[Part]:
    """Plots each row beside the baseline, for each workload."""
    series, plan = series_of(stored), stored.run.plan
    names = [row.name for row in plan.rows if row.name != plan.baseline]
    for workload in stored.run.workloads:
        beside = partial(plots, workload, series[workload.name, plan.baseline])
        rows = [(name, own) for name in names if (own := beside(series[workload.name, name]))]
        if not rows and (alone := beside(None)):
            rows = [(plan.baseline, alone)]
        if rows:
            yield Heading(workload.name)
            yield Panels(dict(rows[:MAX_OPEN_PANELS]))
        if rest := rows[MAX_OPEN_PANELS:]:
            yield Folded(f"and {len(rest)} more", [Panels(dict(rest))])


def _rounds(summary: Summary, stored: Stored) -> Iterator[Part]:
    yield Heading("Samples by round")

    def plots(workload: Workload, base: Series, own: Series | None) -> list[Plot]:
        return charts.by_round(base, own, summary.margin) if stored.run.is_timed(workload) else []

    yield from _panels(stored, plots)


def _losses(stored: Stored) -> Iterator[Part]:
    def plots(workload: Workload, base: Series, own: Series | None) -> list[Plot]:
        return charts.losses(base, own, "printed value" if workload.traits.prints else "step")

    yield Heading("Loss curves")
    yield from _panels(stored, plots)


def _environments(summary: Summary) -> Iterator[Part]:
    yield Heading(f"What differs from {summary.baseline}")
    for row in (row for row in summary.environments if row.differences):
        yield Heading(row.name)
        yield Listing(row.differences)


def _sections(summary: Summary, stored: Stored, folder: Path) -> list[Chapter]:
    speed = {"sweeps": _sweeps(summary), "speed": _speed(summary)}
    trouble: dict[str, Iterable[Part]] = {
        "support": grids.of_support(summary) if summary.verdict else (),
        "failures": blocks.of_failures(summary, folder),
        "findings": [
            Heading("Findings"),
            *of_remedy(summary, folder),
            *blocks.of_findings(summary, folder),
        ],
        "models": grids.of_models(summary),
        "results": _distances(summary),
    }
    parts: dict[str, Iterable[Part]] = {
        # A gate's verdict rests on its findings, and a run's conclusion on its ratios.
        **({**trouble, **speed} if summary.verdict else {**speed, **trouble}),
        "parts": _parts(summary),
        "operators": _operators(summary, folder),
        "time": _time(summary),
        "published": _published(summary),
        "rounds": _rounds(summary, stored),
        "losses": _losses(stored),
        "environments": _environments(summary),
        "notes": [
            Heading("Notes"),
            *islice(blocks.of_notes(summary), 1, None),
            *blocks.of_next_steps(summary),
        ],
    }
    return [section for name, own in parts.items() if (section := _section(name, own))]


def _caveats(summary: Summary) -> Iterator[Block]:
    """Says what nobody should quote the verdict without."""
    if summary.quick:
        yield Paragraph(blocks.QUICK)
    if not summary.finished:
        yield Item("Only the rounds that were completed are shown.", "unfinished")
    if absent := dict.fromkeys(result.environment for result in summary.did_not_run):
        yield Item(listed(absent), "did not run")
    if summary.verdict:
        yield from [*blocks.of_branch(summary), *blocks.of_open(summary)]
        yield from islice(blocks.of_worst(summary), MAX_FAILURES_ON_TOP)
        yield from islice(blocks.of_next_steps(summary), 1 if summary.verdict == "fail" else 0)
        yield from blocks.of_commits(summary)
    yield from blocks.of_scope(summary)
    diagnoses = [item for item in insight_blocks.of_breakdowns(summary) if isinstance(item, Item)]
    yield from (Item(item.text, "diagnosis") for item in diagnoses[:MAX_DIAGNOSES_ON_TOP])


def _facts(run: Run) -> list[str]:
    hardware = [f"{name}: {value}" for name, value in run.host.hardware().items()]
    shown = [fact for fact in hardware if fact != "driver: none"]
    return [run.started[:10], *shown, f"torchmatrix {run.version}"]


@cache
def _template() -> "jinja2.Template":
    import jinja2
    from markupsafe import Markup

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        autoescape=True,
        # Escaping leaves control characters in, and those that turn text around.
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = (resources.files("torchmatrix.report") / "templates/page.css").read_text("utf-8")
    templates.filters["interval"] = interval
    templates.globals.update(
        phases=charts.PHASES,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return templates.get_template("page.html")


def as_html(summary: Summary, stored: Stored, folder: Path) -> str:
    """`folder` is how the reader gets to the run's files."""
    return drawn(summary, _caveats(summary), _facts(stored.run), _sections(summary, stored, folder))


def drawn(
    summary: Summary, caveats: Iterable[Block], facts: list[str], sections: list[Chapter]
) -> str:
    page = _template().render(summary=summary, caveats=caveats, facts=facts, sections=sections)
    return f"{page}\n"
