"""Turns a stored run into its summary."""

import contextlib
import itertools
from collections.abc import Iterator

from pydantic import ValidationError

from torchmatrix.analysis import conclusion, gate, gpu_use, probes
from torchmatrix.analysis.checks.speed import ROUNDS_FOR_PARTS
from torchmatrix.analysis.compare import compare
from torchmatrix.analysis.insight_records import Insights
from torchmatrix.analysis.insights import breakdown, published, sweeps
from torchmatrix.analysis.pair import Pair
from torchmatrix.analysis.speed import Judge
from torchmatrix.analysis.summary import Result, Summary, Verdict
from torchmatrix.basics.errors import Exit
from torchmatrix.basics.stats import MIN_AUTO_ROUNDS
from torchmatrix.basics.text import listed, said_of
from torchmatrix.records.run import Branch, Run
from torchmatrix.records.series import series_of
from torchmatrix.records.store import Stored


def pairs_of(stored: Stored) -> list[Pair]:
    """Pairs each row with the baseline, for each workload. That includes the baseline itself."""
    run, series = stored.run, series_of(stored)
    baselines = [series[workload.name, run.plan.baseline] for workload in run.workloads]
    timings = sum(1 + len(one.pilot.parts if one.pilot else {}) for one in baselines)
    judge = Judge(
        run.settings.margin, max(1, timings * (len(run.plan.runnable) - 1)), run.sequential
    )
    metrics = frozenset(name for one in baselines if one.pilot for name in one.pilot.metrics)
    return [
        Pair(run, workload, baseline, own, row, judge, metrics, every)
        for workload, baseline in zip(run.workloads, baselines, strict=True)
        for every in [tuple(series[workload.name, row.name] for row in run.plan.rows)]
        for row, own in zip(run.plan.rows, every, strict=True)
    ]


def _insights(stored: Stored, results: list[Result]) -> Insights:
    run, series = stored.run, series_of(stored)
    breakdowns = [
        breakdown.of(workload, row, own, run.host)
        for workload, row in itertools.product(run.workloads, run.plan.rows)
        if (own := series[workload.name, row.name]).pilot and not own.failure
    ]
    return Insights(
        breakdowns=breakdowns, sweeps=sweeps.of(run, results), published=published.of(run, results)
    )


def _verdict(run: Run, candidates: list[Result]) -> Verdict | None:
    gates = {result.gate for result in candidates}
    if not run.is_gated:
        return None
    if "fail" in gates:
        return "fail"
    return "pass" if gates == {"pass"} and run.finished else "inconclusive"


def _status(run: Run, verdict: Verdict | None, results: list[Result]) -> Exit:
    if verdict == "fail":
        return Exit.GATE_FAILED
    has_run = verdict is None and any(result.status == "ok" for result in results)
    excused = {row.name for row in run.plan.rows if row.excused and has_run}
    broken = (result for result in results if result.status != "ok" and result.gate != "pass")
    if any(result.environment not in excused for result in broken):
        return Exit.NOT_RUN
    return Exit.INCONCLUSIVE if verdict == "inconclusive" else Exit.OK


def _doubts_of_gpu_use(stored: Stored) -> Iterator[str]:
    devices = {row.name: row.device for row in stored.run.plan.rows}
    rows: dict[gpu_use.Doubt, dict[str, None]] = {}
    for pilot in stored.pilots:
        if doubt := gpu_use.doubt(devices.get(pilot.environment, "cpu"), pilot):
            where = f" on {pilot.workload}" if len(stored.run.workloads) > 1 else ""
            rows.setdefault(doubt, {})[pilot.environment + where] = None
    for doubt, names in rows.items():
        yield f"{gpu_use.IN_WORDS[doubt]}, in {listed(names, 4)}"


def _not_tested(stored: Stored, results: list[Result]) -> list[str]:
    run = stored.run
    found = [*_doubts_of_gpu_use(stored)]
    if all(row.device == "cpu" for row in run.plan.runnable):
        why = "everything ran on the CPU" if run.host.gpus else "this host has no NVIDIA GPU"
        found.append(f"CUDA was not exercised: {why}")
    many = len(run.workloads) > 1
    rows: dict[tuple[str, str], list[str]] = {}
    for result in results if run.is_gated else []:
        for text in (text for text in result.not_tested if text not in gpu_use.IN_WORDS.values()):
            rows.setdefault((result.workload, text), []).append(result.environment)
    for (workload, text), names in rows.items():
        is_of_some = len(set(names)) < len(run.plan.runnable) - 1
        found.append(said_of([workload] * many, names * is_of_some, text))
    return list(dict.fromkeys(found))


def _notes(stored: Stored) -> list[str]:
    run = stored.run
    notes = [*run.plan.notes, *probes.notes(run), *run.file_notes]
    reasons: dict[str, list[str]] = {}
    for workload, reason in run.schedules.items():
        reasons.setdefault(reason, []).append(workload)
    notes += [
        f"{listed(names, 3)} ran whole, not in turns: {why}." for why, names in reasons.items()
    ]
    limits = {
        workload.name: workload.max_steps for workload in run.workloads if workload.traits.prints
    }
    for name in dict.fromkeys(
        s.workload for s in stored.pilots if limits.get(s.workload) and s.seconds and not s.steps
    ):
        notes.append(f"{name}: `max_steps` had no effect, because no torch optimizer took a step.")
    notes += [
        f"{sample.environment} could not be profiled: {sample.failure.message}"
        for sample in stored.profiles
        if sample.failure
    ]
    if cached := listed(sample.workload for sample in stored.pilots if sample.is_cached):
        notes.append(
            f"The baseline of {cached} did not run again: an earlier check has its results."
        )
    if not run.finished:
        notes.append("This run is unfinished. `--resume` goes on from its last complete round.")
    return notes


def _method(stored: Stored) -> str:
    run = stored.run
    schedules = sorted({"in turns" if s.schedule == "turns" else "whole" for s in stored.samples})
    if "in turns" in schedules and any(sample.requests for sample in stored.samples):
        schedules[0] = "in turns that end between two requests"
    engines = {record.engine for record in run.environments.values()} - {"venv"}
    place = f"in {listed(sorted(engines)).title()} containers" if engines else "on the host"
    if nodes := sorted({sample.node for sample in stored.samples if sample.node}):
        place += f", in Slurm jobs on {listed(nodes)}"
    threads = listed(map(str, sorted({row.threads or 0 for row in run.plan.rows})))
    how = ", ".join(filter(None, [" or ".join(schedules), place]))
    looks = ", however often they were looked at" if run.sequential else ""
    shares = any(s.phases and s.phases.is_solo for s in stored.samples)
    time = "time (for steps of one thread that never waits, CPU time)" if shares else "time"
    return (
        f"Run {how}, with OMP_NUM_THREADS {threads}. Ratios are {time} over "
        f"the baseline's, with 95% intervals that hold for all comparisons at once{looks}."
    )


def _left_out(run: Run, results: list[Result]) -> dict[str, str]:
    """Finds the workloads that the branch adds and the base cannot run, unless that is all."""
    broken = (r for r in results if r.environment == run.plan.baseline and r.status != "ok")
    found = {
        r.workload: f"{r.workload}, which the branch adds and the base cannot run: {r.reason}"
        for r in broken
        if run.branch and r.workload in run.branch.added
    }
    return found if len(found) < len(run.workloads) else {}


def _with_lost_tests(branch: Branch, candidates: list[Result]) -> Branch:
    narrowed = dict(branch.narrowed)
    for result in candidates if branch.pytest_settings else []:
        if lost := [finding.key for finding in result.all_findings if finding.kind == "lost-test"]:
            how = (
                f"changes {listed(branch.pytest_settings, 3)}, and no longer runs {listed(lost, 3)}"
            )
            narrowed[result.workload] = listed(
                filter(None, [branch.narrowed.get(result.workload), how])
            )
    return branch.but(narrowed=narrowed)


def summarise(stored: Stored) -> Summary:
    run = stored.run
    results = list(map(compare, pairs_of(stored)))
    insights, left_out = _insights(stored, results), _left_out(run, results)
    results = [result for result in results if result.workload not in left_out]
    baselines = [result for result in results if result.environment == run.plan.baseline]
    candidates = [result for result in results if result.environment != run.plan.baseline]
    verdict = _verdict(run, candidates)
    return Summary(
        command=run.request.command,
        baseline=run.plan.baseline,
        verdict=verdict,
        conclusion=conclusion.of_check(verdict, baselines, candidates, run.out_of_time_s)
        if verdict
        else conclusion.of_run(run.plan.baseline, candidates, run.settings.margin),
        branch=run.branch and _with_lost_tests(run.branch, candidates),
        method=_method(stored),
        margin=run.settings.margin,
        finished=run.finished,
        quick=run.settings.quick,
        insights=insights,
        results=results,
        environments=probes.summaries(stored),
        not_tested=[*left_out.values(), *_not_tested(stored, results)],
        notes=_notes(stored),
        reproduce=run.reproduce,
        exit_status=_status(run, verdict, results),
        commit=run.commit,
        loosened=list(gate.loosened(run.settings)) if verdict else [],
        stale=list(gate.stale(run, candidates)) if verdict else [],
    )


def as_given(text: str) -> Summary | None:
    with contextlib.suppress(ValidationError):
        summary = Summary.model_validate_json(text)
        return summary if summary.finished else None
    return None


def summary_of(stored: Stored) -> Summary:
    """A finished run keeps the verdict that it was given. Any other is judged from its samples."""
    return as_given(stored.summary) or summarise(stored)


def is_settled(summary: Summary, workload: str) -> bool:
    """Tells whether `repeats: auto` may stop."""
    working = [r for r in summary.results if r.workload == workload and r.status == "ok"]
    has_parts = not summary.verdict and any(result.parts for result in working)
    least = ROUNDS_FOR_PARTS if has_parts else MIN_AUTO_ROUNDS  # a check asks for its own
    is_open = [
        result.needs_rounds if summary.verdict else result.speed == "unclear" for result in working
    ]
    # In a check the baseline only has rounds for the sake of a candidate.
    timed = (
        r
        for r in working
        if r.timed and not (summary.verdict and r.environment == summary.baseline)
    )
    return all(result.n >= least for result in timed) and not any(is_open)
