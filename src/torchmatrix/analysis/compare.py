"""Compares one row with the baseline, on one workload."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean, median

from torchmatrix.analysis import blame, gate, phases, probes
from torchmatrix.analysis.checks import VERBS, checks_for, crashes, notices, speed
from torchmatrix.analysis.insights import operators
from torchmatrix.analysis.pair import Pair, Remark, Statement, Untested
from torchmatrix.analysis.summary import (
    Computed,
    Finding,
    Latency,
    Result,
    SavedModels,
    Suite,
    Verdict,
)
from torchmatrix.basics import stats
from torchmatrix.basics.text import listed
from torchmatrix.config.matrix import Workload
from torchmatrix.config.requirements import name_of
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Run
from torchmatrix.records.samples import TAIL, Failure
from torchmatrix.records.series import Series


def _mean(values: list[float]) -> float:
    return sum(value / len(values) for value in values)


def _latency(series: Series) -> Latency:
    rounds = series.rounds.values()
    tails = [sample.parts[TAIL] for sample in rounds if TAIL in sample.parts]
    return Latency(
        requests=max(sample.requests for sample in rounds),
        median_s=median(series.times),
        tail_s=median(tails) if tails else None,
    )


def describe(workload: Workload, row: PlannedRow, series: Series, run: Run) -> Result:
    """Returns what can be said of a row by itself."""
    record = run.environments.get(row.name)
    skipped = Failure(status="skipped", message=row.skip) if row.skip else None
    failure = skipped or (record and record.failure) or series.failure
    timed = replace(series, rounds=series.timed)
    by_hardware = timed.times_by_hardware()
    mixed = len(by_hardware) > 1
    is_timed = run.is_timed(workload)
    times = timed.times if is_timed and not mixed else []
    spread = stats.variance(times) if len(times) > 1 else None
    first = [series.pilot] if series.pilot and run.is_gated else []
    peaks = (sample.memory_bytes for sample in series.plain.values() or first)
    memory = [peak for peak in peaks if peak is not None]
    giving = [*series.rounds.values()] or first
    names = dict.fromkeys(name for sample in giving for name in sample.metrics)
    return Result(
        workload=workload.name,
        environment=row.name,
        status=failure.status if failure else "ok",
        reason=failure and ": ".join(filter(None, [failure.where, failure.message])),
        log=failure and failure.log,
        n=len(timed.rounds),
        timed=is_timed,
        mean_s_by_hardware={name: fmean(own) for name, own in by_hardware.items() if mixed},
        mean_s=fmean(times) if times else None,
        median_s=median(times) if times else None,
        variance_s2=spread,
        stdev_s=spread and math.sqrt(spread),
        timing=phases.timing(series) if is_timed else None,
        latency=_latency(series) if times and series.pilot and series.pilot.requests else None,
        startup_s=series.pilot and series.pilot.startup_s,
        memory_bytes=median(memory) if memory else None,
        metrics={n: _mean([s.metrics[n] for s in giving if n in s.metrics]) for n in names},
    )


def _computed(said: list[Statement], findings: list[Finding]) -> Computed | None:
    """Metrics are judged by checks of their own, which know if one is past its tolerance."""
    computed = next((statement for statement in said if isinstance(statement, Computed)), None)
    has_changed = any(f.kind in ("numbers", "metric") and (f.fails or f.waived) for f in findings)
    if computed and has_changed and computed.outcome == "within-tolerance":
        return computed.but(outcome="changed")
    return computed


def _decided(result: Result, said: list[Statement], has_gate: bool) -> Result:
    """Decides whether a row passes or fails. No other place does."""
    findings = [statement for statement in said if isinstance(statement, Finding)]
    untested = [statement for statement in said if isinstance(statement, Untested)]
    verdict: Verdict = "inconclusive" if any(gap.blocks for gap in untested) else "pass"
    if any(finding.fails for finding in findings):
        verdict = "fail"
    return result.but(
        gate=verdict if has_gate else None,
        findings=sorted(findings, key=lambda f: (not f.fails, list(VERBS).index(f.kind))),
        notes=[statement.text for statement in said if isinstance(statement, Remark)],
        not_tested=[gap.text for gap in untested if gap.text],
        unsettled=[gap.text for gap in untested if gap.text and gap.blocks],
        undecided=[name for gap in untested for name in gap.numbers],
        needs_rounds=any(
            gap.needs_rounds and not (gap.blocks and verdict == "fail") for gap in untested
        ),
        computed=_computed(said, findings),
        models=next((statement for statement in said if isinstance(statement, SavedModels)), None),
        suite=next((statement for statement in said if isinstance(statement, Suite)), None),
    )


def _lost_packages(pair: Pair, reason: str) -> list[str]:
    """Lists the packages that could not be carried over, if a missing module may be one's."""
    probe = probes.probes_of(pair.run).get(pair.row.name)
    missing = re.search(r"ModuleNotFoundError: No module named '([\w.]+)", reason)
    # A missing part of a package that is there is the upgrade's doing.
    if not (probe and missing) or name_of(missing[1].partition(".")[0]) in probe.packages:
        return []
    return [name for name in map(name_of, pair.row.keep) if name not in probe.packages]


def _crash(failure: Failure, baseline: Series) -> Finding:
    return crashes.finding(failure).but(details=notices.announcement(failure, baseline))


def _gated(pair: Pair, kind: str, said: Iterable[Statement]) -> Iterable[Statement]:
    return gate.applied(pair, kind, said) if pair.run.is_gated else said


def compare(pair: Pair) -> Result:
    run, baseline, series = pair.run, pair.baseline, pair.candidate
    result = describe(pair.workload, pair.row, series, run)
    baseline_works = describe(pair.workload, run.plan.baseline_row, baseline, run).status == "ok"
    said: list[Statement] = [Untested(blocks=True)]
    if series is baseline or not (baseline_works and baseline.pilot):
        said += [s for c in checks_for(pair) for s in _gated(pair, c.kind, c.alone(pair))]
    elif lost := _lost_packages(pair, result.reason or ""):
        reason = f"{listed(lost)} could not be installed beside its torch: {result.reason}"
        result = result.but(status="build-failed", reason=reason)
    elif result.status == "ok" and run.is_gated and not series.pilot:
        said = [Untested("anything: its first run did not finish", blocks=True)]
    elif result.status == "ok":
        said = [s for c in checks_for(pair) for s in _gated(pair, c.kind, c.compare(pair))]
        explanation = operators.explain(baseline.profile, series.profile)
        result = speed.with_ratios(result, pair) if pair.is_timed else result
        result = result.but(explanation=explanation)
    elif series.failure and result.status != "build-failed":
        said = list(_gated(pair, "crash", [_crash(series.failure, baseline)]))
        if not any(isinstance(statement, Finding) and statement.fails for statement in said):
            said.append(Untested(f"all else in {pair.row.name}, which crashes"))
    result = blame.with_causes(_decided(result, said, has_gate=series is not baseline), pair)
    # No time can change a failure, so it is only measured for those who ask for it.
    is_asked = run.request.command == "explain" or run.settings.repeats != "auto"
    return result if result.gate != "fail" or result.n or is_asked else result.but(timed=False)
