"""What a report says of where the time goes, of sweeps, and of published figures."""

from collections.abc import Callable, Iterator

from torchmatrix.analysis.insight_records import Breakdown, PublishedRatio
from torchmatrix.analysis.summary import Ratio, Summary
from torchmatrix.basics.text import listed, size
from torchmatrix.report.figures import interval
from torchmatrix.report.layout import Block, Heading, Item, Table


def _rate(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _size(count: float | None) -> str:
    return "" if count is None else size(count)


_COLUMNS: dict[str, Callable[[Breakdown], str]] = {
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
_GPU_COLUMNS: dict[str, Callable[[Breakdown], str]] = {
    "GPU busy": lambda b: _percent(b.gpu_utilisation),
    "GPU MHz": lambda b: _rate(b.gpu_clock_mhz),
    "GPU memory": lambda b: _size(b.peak_gpu_memory_bytes),
    "reserved": lambda b: _size(b.reserved_gpu_memory_bytes),
    "reads/s": lambda b: _rate(b.reads_per_s),
}


def _table(
    breakdowns: list[Breakdown], columns: dict[str, Callable[[Breakdown], str]], many: bool
) -> Iterator[Table]:
    """Without the rows and columns that would be empty."""
    shown = {name: cell for name, cell in columns.items() if any(map(cell, breakdowns))}
    labels = ["workload", "environment"] if many else ["environment"]
    rows = [
        [*(getattr(breakdown, label) for label in labels), *cells]
        for breakdown in breakdowns
        if any(cells := [cell(breakdown) for cell in shown.values()])
    ]
    if rows:
        yield Table([*labels, *shown], rows, tuple(range(len(labels), len(rows[0]))))


def of_breakdowns(summary: Summary) -> Iterator[Block]:
    breakdowns, many = summary.insights.breakdowns, len(summary.by_workload()) > 1
    blocks: list[Block] = [
        *_table(breakdowns, _COLUMNS, many),
        *_table(breakdowns, _GPU_COLUMNS, many),
    ]
    subjects: dict[str, list[str]] = {}
    for breakdown in breakdowns:
        name = breakdown.environment + (f", on {breakdown.workload}" if many else "")
        for diagnosis in breakdown.diagnoses:
            subjects.setdefault(diagnosis.message, []).append(name)
    blocks += [Item(f"{listed(names, 3)}: {message}") for message, names in subjects.items()]
    if blocks:
        yield Heading("Where the time goes, from each row's pilot (100% CPU is one core)")
        yield from blocks


def of_sweeps(summary: Summary) -> Iterator[Block]:
    if summary.insights.sweeps:
        yield Heading("Sweeps")
    for sweep in summary.insights.sweeps:
        span = f"{sweep.environment}, from {sweep.workloads[0]} to {sweep.workloads[-1]}"
        yield Item(sweep.message, details=(f"({span})",))


def _published_row(entry: PublishedRatio) -> list[str]:
    ours = Ratio(ratio=entry.ours, ratio_low=entry.ours_low, ratio_high=entry.ours_high)
    return [
        entry.workload,
        f"{entry.environment} / {entry.against}",
        f"{entry.ratio:.3f}",
        interval(ours),
        entry.note or ("in our interval" if entry.inside else "outside our interval"),
    ]


def of_published(summary: Summary) -> Iterator[Block]:
    by_source: dict[str, list[list[str]]] = {}
    for entry in summary.insights.published:
        by_source.setdefault(entry.source, []).append(_published_row(entry))
    for source, rows in by_source.items():
        yield Heading(f"Beside the published figures: {source}")
        headers = ["workload", "time ratio of", "published", "ours [95%]", "outcome"]
        yield Table(headers, rows, numeric=(2, 3))


def of_insights(summary: Summary) -> Iterator[Block]:
    yield from of_breakdowns(summary)
    yield from of_sweeps(summary)
    yield from of_published(summary)
