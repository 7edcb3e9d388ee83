"""A stored run to its summary."""

from collections.abc import Iterator

from torchmatrix.analysis import conclusion, findings, gpu_use, probes
from torchmatrix.analysis.compare import Comparison, describe
from torchmatrix.analysis.insights import with_insights
from torchmatrix.analysis.speed import Judge
from torchmatrix.analysis.summary import Result, Summary, Verdict
from torchmatrix.basics.errors import Exit
from torchmatrix.basics.text import listed
from torchmatrix.plan.rows import NO_GPU, NOT_RUN_EARLIER
from torchmatrix.records.run import Run
from torchmatrix.records.series import series_of
from torchmatrix.records.store import Stored

LEAST_AUTO_ROUNDS = 5
LEAST_AUTO_ROUNDS_WITH_PARTS = 12
_EXCUSES = (NO_GPU, NOT_RUN_EARLIER)


def _results(stored: Stored) -> list[Result]:
    run, series = stored.run, series_of(stored)
    baseline_row = next(row for row in run.plan.rows if row.name == run.plan.baseline)
    pilots = [series[workload.name, baseline_row.name].pilot for workload in run.workloads]
    timings = sum(1 + len(pilot.parts if pilot else {}) for pilot in pilots)
    comparisons = max(1, timings * (len(run.plan.runnable) - 1))
    judge = Judge(run.settings.margin, comparisons, run.sequential)
    results = []
    for workload in run.workloads:
        baseline = series[workload.name, baseline_row.name]
        first = describe(workload, baseline_row, baseline, run)
        if run.request.command != "run" and run.settings.gate.warnings != "ignore":
            first = first.but(findings=findings.deprecations(baseline))
        comparison = Comparison(
            run, judge, workload, baseline, first, baseline_row, probes.probes_of(run)
        )
        results += [
            first if row is baseline_row else comparison.of(row, series[workload.name, row.name])
            for row in run.plan.rows
        ]
    return results


def _verdict(run: Run, candidates: list[Result]) -> Verdict | None:
    gates = {result.gate for result in candidates}
    if run.request.command == "run":
        return None
    if "fail" in gates:
        return "fail"
    return "pass" if gates == {"pass"} and run.finished else "inconclusive"


def _status(run: Run, verdict: Verdict | None, results: list[Result]) -> Exit:
    if verdict == "fail":
        return Exit.GATE_FAILED
    # A matrix may hold GPU rows beside CPU rows, and is still worth running without a GPU.
    excused = verdict is None and any(result.status == "ok" for result in results)
    reasons = [*_EXCUSES, *(row.skip for row in run.plan.rows if row.skip and run.plan.adapts)]
    if any(r.status != "ok" and not (excused and r.reason in reasons) for r in results):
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
        why = "every row ran on the CPU" if run.host.gpus else "this host has no NVIDIA GPU"
        found.append(f"CUDA was not exercised: {why}")
    many = len(run.workloads) > 1
    for result in results if run.request.command != "run" else []:
        found += [
            f"{result.workload}: {text}" if many else text
            for text in result.not_tested
            if text not in gpu_use.IN_WORDS.values()
        ]
    return list(dict.fromkeys(found))


def _notes(stored: Stored) -> list[str]:
    run = stored.run
    notes = [*run.plan.notes, *probes.notes(run)]
    reasons: dict[str, list[str]] = {}
    for workload, reason in run.schedules.items():
        reasons.setdefault(reason, []).append(workload)
    notes += [
        f"{listed(names, 3)} ran whole, not in turns: {why}." for why, names in reasons.items()
    ]
    limits = {
        workload.name: workload.max_steps for workload in run.workloads if workload.kind == "script"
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
    if not run.finished:
        notes.append("This run is unfinished. `--resume` goes on from its last complete round.")
    return notes


def _method(stored: Stored) -> str:
    run = stored.run
    schedules = sorted({"in turns" if s.schedule == "turns" else "whole" for s in stored.samples})
    engines = {record.engine for record in run.environments.values()} - {"venv"}
    place = f"in {listed(sorted(engines)).title()} containers" if engines else "on the host"
    if nodes := sorted({sample.node for sample in stored.samples if sample.node}):
        place += f", in Slurm jobs on {listed(nodes)}"
    threads = listed(map(str, sorted({row.threads or 0 for row in run.plan.rows})))
    how = ", ".join(filter(None, [" or ".join(schedules), place]))
    looks = ", however often they were looked at" if run.sequential else ""
    return (
        f"Run {how}, with OMP_NUM_THREADS {threads}. Ratios are time over "
        f"the baseline's, with 95% intervals that hold for all comparisons at once{looks}."
    )


def summarise(stored: Stored) -> Summary:
    run = stored.run
    results, insights = with_insights(stored, _results(stored))
    baselines = [result for result in results if result.environment == run.plan.baseline]
    candidates = [result for result in results if result.environment != run.plan.baseline]
    verdict = _verdict(run, candidates)
    return Summary(
        command=run.request.command,
        baseline=run.plan.baseline,
        verdict=verdict,
        conclusion=conclusion.of_check(verdict, baselines, candidates)
        if verdict
        else conclusion.of_run(run.plan.baseline, candidates, run.settings.margin),
        method=_method(stored),
        margin=run.settings.margin,
        finished=run.finished,
        quick=run.settings.quick,
        insights=insights,
        results=results,
        environments=probes.summaries(stored),
        not_tested=_not_tested(stored, results),
        notes=_notes(stored),
        reproduce=run.reproduce,
        exit_status=_status(run, verdict, results),
    )


def is_settled(summary: Summary, workload: str) -> bool:
    """Whether `repeats: auto` may stop."""
    working = [r for r in summary.results if r.workload == workload and r.status == "ok"]
    least = LEAST_AUTO_ROUNDS_WITH_PARTS if any(r.parts for r in working) else LEAST_AUTO_ROUNDS
    is_open = [
        result.gate == "inconclusive" if summary.verdict else result.speed == "unclear"
        for result in working
    ]
    return all(result.n >= least for result in working) and not any(is_open)
