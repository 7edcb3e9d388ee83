"""Sets an author's figures beside this run's. Hardware differs, so only ratios are compared."""

from collections.abc import Iterator

from torchmatrix.analysis.insight_records import PublishedRatio
from torchmatrix.analysis.summary import Result
from torchmatrix.config.settings import Published
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Run


def _obstacle(row: PlannedRow | None, against: PlannedRow | None, baseline: str) -> str:
    """Says why this run has no ratio for these two rows of the file."""
    if not row or not against or row.skip or against.skip:
        return "not run here"
    if folded := next((r for r in (row, against) if len(r.declared) > 1), None):
        return f"folded into {folded.name} here"
    return "" if against.name == baseline else "the source has no figure for the baseline"


def _beside(theirs: PublishedRatio, ours: Result | None) -> PublishedRatio:
    if not ours or ours.ratio is None:
        return theirs.but(note="not measured here")
    low, high = ours.ratio_low, ours.ratio_high
    theirs = theirs.but(ours=ours.ratio, ours_low=low, ours_high=high)
    if low is None or high is None:
        return theirs.but(note="too few rounds for an interval")
    return theirs.but(inside=low <= theirs.ratio <= high)


def _ratios(entry: Published, run: Run, results: list[Result]) -> Iterator[PublishedRatio]:
    workload = entry.workload or run.workloads[0].name
    ours = {result.environment: result for result in results if result.workload == workload}
    rows = {name: row for row in run.plan.rows for name in row.declared}
    times, baseline = entry.times, run.plan.baseline
    of_baseline = [name for name in times if name in rows and rows[name].name == baseline]
    against = [*of_baseline, *times][0]
    for name in (name for name in times if name != against):
        note = _obstacle(rows.get(name), rows.get(against), baseline)
        theirs = PublishedRatio(
            workload=workload,
            environment=name if note else rows[name].name,
            against=against if note else baseline,
            source=entry.source,
            ratio=times[name] / times[against],
            note=note,
        )
        yield theirs if note else _beside(theirs, ours.get(theirs.environment))


def of(run: Run, results: list[Result]) -> list[PublishedRatio]:
    entries = run.settings.published if run.workloads else []
    return [ratio for entry in entries if entry.times for ratio in _ratios(entry, run, results)]
