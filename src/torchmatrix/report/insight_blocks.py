"""Builds the parts of a report on where the time goes, on sweeps, and on published figures."""

from collections.abc import Callable, Iterator

from torchmatrix.analysis.insight_records import Breakdown, PublishedRatio
from torchmatrix.analysis.summary import Ratio, Summary
from torchmatrix.basics.data import grouped
from torchmatrix.basics.text import listed, size
from torchmatrix.report.figures import interval
from torchmatrix.report.layout import Block, Heading, Item, Table


def _rate(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _size(count: float | None) -> str:
    return "" if count is None else size(count)


Columns = dict[str, Callable[[Breakdown], str]]
_COLUMNS: Columns = {
    "steps/s": lambda b: _rate(b.steps_per_s),
    "items/s": lambda b: _rate(b.items_per_s),
    "loading": lambda b: _percent(b.shares.get("loading")),
    "transfer": lambda b: _percent(b.shares.get("transfer")),
    "compute": lambda b: _percent(b.shares.get("compute")),
    "compile s": lambda b: _rate(b.compile_s),
    "CPU": lambda b: _percent(b.cpu_mean),
    "peak CPU": lambda b: _percent(b.cpu_peak),
    "memory": lambda b: _size(b.peak_memory_bytes),
}
_GPU_COLUMNS: Columns = {
    "GPU busy": lambda b: _percent(b.gpu_utilisation),
    "GPU MHz": lambda b: _rate(b.gpu_clock_mhz),
    "GPU memory": lambda b: _size(b.peak_gpu_memory_bytes),
    "reserved": lambda b: _size(b.reserved_gpu_memory_bytes),
    "reads/s": lambda b: _rate(b.reads_per_s),
}


def _table(breakdowns: list[Breakdown], columns: Columns, many: bool) -> Table:
    """Leaves out the rows and columns that would be empty."""
    shown = {name: cell for name, cell in columns.items() if any(map(cell, breakdowns))}
    labels = ["workload", "environment"] if many else ["environment"]
    rows = [
        [*(getattr(breakdown, label) for label in labels), *cells]
        for breakdown in breakdowns
        if any(cells := [cell(breakdown) for cell in shown.values()])
    ]
    return Table([*labels, *shown], rows, tuple(range(len(labels), len(labels) + len(shown))))


def of_breakdowns(summary: Summary) -> Iterator[Block]:
    breakdowns, many = summary.insights.breakdowns, len(summary.by_workload()) > 1
    tables = (_table(breakdowns, columns, many) for columns in (_COLUMNS, _GPU_COLUMNS))
    subjects = grouped(
        (diagnosis.message, breakdown.environment + f", on {breakdown.workload}" * many)
        for breakdown in breakdowns
        for diagnosis in breakdown.diagnoses
    )
    has_news = subjects or summary.command in ("run", "explain")
    blocks: list[Block] = [table for table in tables if table.rows and has_news]
    blocks += [Item(f"{listed(names, 3)}: {message}") for message, names in subjects.items()]
    if blocks:
        yield Heading("Where the time goes, in each environment's first run (100% CPU is one core)")
        yield from blocks


def of_sweeps(summary: Summary) -> Iterator[Block]:
    if summary.insights.sweeps:
        yield Heading("Sweeps")
    for sweep in summary.insights.sweeps:
        span = f"{sweep.environment}, from {sweep.workloads[0]} to {sweep.workloads[-1]}"
        yield Item(sweep.message, details=(f"({span})",))


def ours(entry: PublishedRatio) -> Ratio:
    return Ratio(ratio=entry.ours, ratio_low=entry.ours_low, ratio_high=entry.ours_high)


def _published_row(entry: PublishedRatio) -> dict[str, str]:
    return {
        "workload": entry.workload,
        "time ratio of": f"{entry.environment} / {entry.against}",
        "published": f"{entry.ratio:.3f}",
        "ours [95%]": interval(ours(entry)),
        "outcome": entry.note or ("in our interval" if entry.inside else "outside our interval"),
    }


def of_published(summary: Summary) -> Iterator[Block]:
    by_source = grouped((one.source, _published_row(one)) for one in summary.insights.published)
    for source, rows in by_source.items():
        yield Heading(f"Beside the published figures: {source}")
        yield Table.of(rows, numeric=(2, 3))


def of_insights(summary: Summary) -> Iterator[Block]:
    yield from of_breakdowns(summary)
    yield from of_sweeps(summary)
    yield from of_published(summary)
