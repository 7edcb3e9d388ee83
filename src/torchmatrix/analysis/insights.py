"""Where the time goes, whether the loss falls, sweeps, and published figures."""

from torchmatrix.analysis import breakdown, learning, published, sweeps
from torchmatrix.analysis.insight_records import Insights
from torchmatrix.analysis.summary import Finding, Result, worst_first
from torchmatrix.records.series import series_of
from torchmatrix.records.store import Stored


def _with_finding(result: Result, finding: Finding | None) -> Result:
    if not finding:
        return result
    findings = worst_first([*result.findings, finding])
    return result.but(findings=findings, gate="fail" if finding.fails else result.gate)


def with_insights(stored: Stored, results: list[Result]) -> tuple[list[Result], Insights]:
    run, series = stored.run, series_of(stored)
    workloads = {workload.name: workload for workload in run.workloads}
    rows = {row.name: row for row in run.plan.rows}
    judged, breakdowns = [], []
    for result in results:
        workload, own = workloads[result.workload], series[result.workload, result.environment]
        if result.status == "ok" and own.pilot:
            baseline = series[workload.name, run.plan.baseline]
            result = _with_finding(result, learning.not_learning(workload, baseline, own))
            breakdowns.append(breakdown.of(workload, rows[result.environment], own, run.host))
        judged.append(result)
    return judged, Insights(
        breakdowns=breakdowns,
        sweeps=sweeps.of(run, results),
        published=published.of(run, results),
    )
