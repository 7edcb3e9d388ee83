"""Decides what the report of a run says, and in what order."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchmatrix.analysis.checks.results import IDENTICAL
from torchmatrix.analysis.insights.operators import OUTSIDE
from torchmatrix.analysis.summary import Explanation, Finding, Ratio, Result, Summary
from torchmatrix.basics.data import grouped
from torchmatrix.basics.text import counted, listed, one_line, said_of
from torchmatrix.records.samples import TAIL
from torchmatrix.report import grids
from torchmatrix.report.figures import figure, interval
from torchmatrix.report.insight_blocks import of_insights
from torchmatrix.report.layout import Block, Command, Heading, Item, Paragraph, Table
from torchmatrix.report.remedy_blocks import of_remedy

MAX_FINDINGS_OF_A_KIND = 12
MAX_OPERATORS = 10
MAX_DIFFERENCES = 50
_BOTTLENECK = {
    True: "The GPU was the bottleneck in {}, so CUDA's kernels can show here.",
    False: "The GPU was not the bottleneck in {}, so a difference here comes from the host's side.",
    None: "Whether the GPU was the bottleneck in {} could not be told.",
}
QUICK = "QUICK RUN: the workloads were shortened, so this is only a first look."


def has_steps(result: Result) -> bool:
    """In a check, the steps then decide its speed."""
    return bool(result.timing and result.timing.steady.speed)


def _results_table(summary: Summary, results: list[Result]) -> Table:
    ran = {environment.name: environment.ran for environment in summary.environments}
    shown = [n for n in ("accuracy", "loss") if any(n in result.metrics for result in results)][:1]

    def row(result: Result) -> dict[str, str]:
        speed = (
            "baseline" if result.environment == summary.baseline else speed_word(summary, result)
        )
        if summary.verdict and has_steps(result):
            speed = "see its steps"
        return {
            "environment": result.environment,
            "ran": ran.get(result.environment, ""),
            "n": str(result.n),
            "mean s": figure(result.mean_s),
            "variance": figure(result.variance_s2, 2),
            "sd s": figure(result.stdev_s, 2),
            "ratio [95%]": interval(result),
            "verdict": speed if result.status == "ok" else result.status,
            **{name: figure(result.metrics.get(name)) for name in shown},
        }

    return Table.of(list(map(row, results)), numeric=(2, 3, 4, 5, 6, 8))


def _latency_table(summary: Summary, results: list[Result]) -> Table:
    rows = [
        {
            "environment": result.environment,
            "n": str(result.n),
            "median ms": figure(own.median_s * 1e3, 3),
            "ratio [95%]": interval(result),
            "slowest 5% ms": figure(own.tail_s and own.tail_s * 1e3, 3),
            "its ratio [95%]": interval(result.parts.get(TAIL, Ratio())),
            "verdict": "baseline"
            if result.environment == summary.baseline
            else speed_word(summary, result),
        }
        for result in results
        if (own := result.latency)
    ]
    return Table.of(rows, numeric=range(1, 6))


def speed_word(summary: Summary, ratio: Ratio) -> str:
    """A check stops once no slowdown is left, although the row may still be faster."""
    is_enough = summary.verdict and (ratio.ratio_high or math.inf) <= 1 + summary.margin
    return "not slower" if ratio.speed == "unclear" and is_enough else ratio.word


def _of_timings(summary: Summary, results: list[Result]) -> Iterator[Block]:
    def in_ms(seconds: float | None) -> str:
        return figure(seconds and seconds * 1e3, 3)

    rows = [
        {
            "environment": result.environment,
            "start-up s": f"{own.start_up_s:.2f}",
            "warm-up s": f"{own.warm_up_s:.2f}",
            "after s": f"{own.after_s:.2f}",
            "step ms": in_ms(own.step_mean_s),
            "median": in_ms(own.step_median_s),
            "99%": in_ms(own.step_p99_s),
            "step ratio [95%]": interval(own.steady),
            "verdict": "baseline"
            if result.environment == summary.baseline
            else speed_word(summary, own.steady),
        }
        for result in results
        if (own := result.timing) and own.steady_steps
    ]
    if rows:
        decides = " The steps decide the verdict." if summary.verdict else ""
        yield Paragraph(
            f"This is its time by phase, over {counted(results[-1].n, 'round')}.{decides}"
        )
        yield Table.of(rows, numeric=range(1, 8))


def of_failures(summary: Summary, folder: Path) -> Iterator[Block]:
    lines = {(r.environment, r.status, r.reason): r.log for r in summary.did_not_run}
    if lines:
        yield Heading("Did not run")
    for (row, status, reason), log in lines.items():
        details = (f"Log: {folder / log}",) if log else ()
        yield Item(one_line(f"{row} ({status}): {reason}", 900), details=details)


def _finding(finding: Finding, log: str | None, gated: bool, folder: Path) -> Item:
    mark = ("FAIL " if finding.fails else "note ") if gated else ""
    details = finding.details + (
        [f"Log: {folder / log}"] if finding.kind == "crash" and log else []
    )
    repro = [f"Reproducer: python {folder / finding.reproducer}"] if finding.reproducer else []
    if finding.accepted:
        reason = f"Reason: {finding.accepted}"
        return Item(finding.message, f"accepted {finding.kind}", (reason, *details))
    return Item(finding.message, f"{mark}{finding.kind}", (*details, *repro))


def _compared(result: Result) -> str:
    values = result.computed.compared if result.computed else []
    if not (suite := result.suite):
        return "; ".join(values)
    others = (
        f"{len(names):,} {what.replace('_', ' ')}" for what, names in list(suite)[1:] if names
    )
    outcomes = ", ".join([f"test by test: {suite.passing:,} passing in both", *others])
    return "; ".join([outcomes, *values])


def of_compared(summary: Summary) -> Iterator[Item]:
    """Says what the verdict rests on. Rows that were compared in the same things share a line."""
    many = len(summary.by_workload()) > 1
    for workload, results in summary.by_workload().items():
        rows = grouped((line, r.environment) for r in results if (line := _compared(r)))
        for line, names in rows.items():
            yield Item(said_of([workload] * many, names * (len(rows) > 1), line), "compared")


def _open(summary: Summary) -> list[str]:
    """Lists what keeps an inconclusive check from passing."""
    own = (text for r in summary.candidates if r.gate == "inconclusive" for text in r.unsettled)
    causes = list(own) if summary.verdict == "inconclusive" else []
    return [text for text in summary.not_tested if any(cause in text for cause in causes)]


def of_open(summary: Summary) -> Iterator[Item]:
    return (Item(text, "not tested") for text in _open(summary))


def of_scope(summary: Summary) -> Iterator[Item]:
    """Says what nobody should quote a verdict without."""
    yield from of_compared(summary)
    yield from (
        Item(text, "not tested") for text in summary.not_tested if text not in _open(summary)
    )
    yield from (Item(text, "loosened") for text in summary.loosened)
    yield from (Item(text, "unused") for text in summary.stale)


def of_branch(summary: Summary) -> Iterator[Item]:
    if not (branch := summary.branch):
        return
    if keys := listed(branch.unused_settings, 30):
        yield Item(f"the branch's {keys}: the settings of {branch.base} decide", "not used")
    for name, how in branch.narrowed.items():
        yield Item(f"{name}: the branch {how}. It is judged as {branch.base} has it", "narrowed")
    alike = Counter((entry.workload, entry.kind, entry.reason) for entry in branch.accepted)
    for (name, kind, reason), n in alike.items():
        yield Item(f"{name}: {counted(n, f'{kind} finding')}: {reason}", "newly accepted")


def of_commits(summary: Summary) -> Iterator[Item]:
    commits = {row.name: row.commit or summary.commit for row in summary.environments}
    texts = {name: at.replace("+", ", with edits") for name, at in commits.items() if at}
    if len(set(commits.values())) == 1:
        yield from (Item(text, "commit") for text in set(texts.values()))
        return
    for name, text in texts.items():
        yield Item(f"{name}, at {text}", "baseline" if name == summary.baseline else "candidate")


def of_worst(summary: Summary) -> Iterator[Item]:
    """Gives each failure in one line, for the top of the page."""
    failing = (f for result in summary.candidates for f in result.findings if f.fails)
    return (Item(one_line(finding.message, 300), f"FAIL {finding.kind}") for finding in failing)


def _details_of(result: Result) -> Iterator[str]:
    """A warning that is a part of a failure is not listed again."""
    return (detail for finding in result.findings if finding.cause for detail in finding.details)


def of_findings(summary: Summary, folder: Path) -> Iterator[Block]:
    many = len(summary.by_workload()) > 1
    baselines = [result for result in summary.results if result.environment == summary.baseline]
    for result in sorted(summary.candidates, key=lambda r: r.gate != "fail") + baselines:
        # For `run`, the table and the list of failures have said these already.
        found = [
            finding
            for finding in result.findings
            if summary.verdict
            or not (finding.kind == "crash" or (finding.kind == "speed" and not finding.key))
        ]
        told = " ".join(detail for one in summary.candidates for detail in _details_of(one))
        found = [f for f in found if f.fails or f.kind != "warning" or f.message[-60:] not in told]
        is_alone = summary.verdict and len(summary.candidates) == 1 and result not in baselines
        if (found or result.notes) and not is_alone:
            yield Heading(result.environment + f", on {result.workload}" * many)
        for (kind, *_), alike in grouped(((f.kind, f.fails, f.waived), f) for f in found).items():
            for finding in alike[:MAX_FINDINGS_OF_A_KIND]:
                yield _finding(finding, result.log, bool(summary.verdict), folder)
            if rest := alike[MAX_FINDINGS_OF_A_KIND:]:
                yield Item(f"and {len(rest)} more, in summary.json", kind)
        # Under a failure, that would read as its denial.
        notes = (n for n in result.notes if n != IDENTICAL or result.gate != "fail")
        yield from (Item(note, "note") for note in notes)


def _share(share: float | None) -> str:
    return "" if share is None or abs(share) >= 100 else f"{round(share * 100)}%"


def operators_table(explanation: Explanation, kernels: bool) -> Table:
    operators = [operator for operator in explanation.operators if operator.kernel == kernels]
    rows = [
        {
            "kernel" if kernels else "operator": one_line(op.name, 120),
            "shapes": op.shapes,
            "calls": "" if op.name == OUTSIDE else f"{op.baseline_calls} / {op.calls}",
            "baseline ms": f"{op.baseline_s * 1e3:.1f}",
            "candidate ms": f"{op.seconds * 1e3:.1f}",
            "of the gap": _share(op.share),
        }
        for place, op in enumerate(operators)
        if place < MAX_OPERATORS or op.name == OUTSIDE
    ]
    return Table.of(rows, numeric=(2, 3, 4, 5))


def of_explanation(result: Result, explanation: Explanation, folder: Path) -> Iterator[Block]:
    yield Heading(f"Where the difference lies: {result.environment}, on {result.workload}")
    is_shown = result.speed in ("slower", "faster")
    caution = "" if is_shown else " The rounds show no difference, so this one may be noise."
    yield Paragraph(
        f"One run each under the profiler: {explanation.baseline_s:.3f} s in the baseline, and "
        f"{explanation.seconds:.3f} s in the candidate. Times leave out nested operators.{caution}"
    )
    tables = (operators_table(explanation, kernels) for kernels in (False, True))
    yield from (table for table in tables if table.rows)
    for word, names in (("Appeared", explanation.appeared), ("Vanished", explanation.vanished)):
        if names:
            yield Item(f"{word}: {listed(names, 12)}")
    traces = ", ".join(str(folder / trace) for trace in explanation.traces)
    yield Item(f"Traces, for ui.perfetto.dev: {traces}")


def of_lines(result: Result) -> Iterator[Block]:
    rows = [
        {
            "line": cost.where,
            "expression": cost.code,
            "call": cost.call,
            "calls": f"{cost.baseline_calls} / {cost.calls}",
            "baseline ms": f"{cost.baseline_s * 1e3:.1f}",
            "candidate ms": f"{cost.seconds * 1e3:.1f}",
        }
        for cost in result.lines
    ]
    if rows:
        yield Heading(f"The lines whose time changed: {result.environment}, on {result.workload}")
        yield Paragraph("One run each. Times leave out the project's own code within a call.")
        yield Table.of(rows, numeric=(3, 4, 5))


def of_hardware(result: Result) -> Iterator[Block]:
    if means := [f"{figure(s)} s on {name}" for name, s in result.mean_s_by_hardware.items()]:
        yield Item(f"{result.environment}: {listed(means)}, which are not pooled.")


def _of_gpu(summary: Summary, workload: str) -> Iterator[Block]:
    """Says what a reader needs before putting a difference in this table down to CUDA."""
    on_gpu = {row.name for row in summary.environments if row.on_gpu}
    own = (b for b in summary.insights.breakdowns if b.workload == workload)
    rows = grouped((b.gpu_bound, b.environment) for b in own if b.environment in on_gpu)
    yield from (Item(_BOTTLENECK[bound].format(listed(names))) for bound, names in rows.items())
    alike = grouped((listed(row.build), row.name) for row in summary.environments if row.build)
    for differences, names in alike.items() if rows else ():
        yield Item(f"Beside CUDA, the build of {listed(names)} differs in {differences}.")


def of_times(summary: Summary, workload: str) -> Iterator[Block]:
    results = summary.by_workload()[workload]
    is_served = any(result.latency for result in results)
    candidates = (result for result in results if result.environment != summary.baseline)
    if not (summary.verdict and all(map(has_steps, candidates))):
        yield (_latency_table if is_served else _results_table)(summary, results)
    yield from _of_timings(summary, results)
    yield from _of_gpu(summary, workload)


def _tables(summary: Summary, folder: Path) -> Iterator[Block]:
    for workload, results in summary.by_workload().items():
        if not summary.verdict or any(result.n and result.timed for result in results):
            yield Heading(workload)
            yield from of_times(summary, workload)
        for result in results:
            yield from of_hardware(result)
            if result.explanation:
                yield from of_explanation(result, result.explanation, folder)
            yield from of_lines(result) if summary.command == "explain" else ()


def _differences(summary: Summary) -> Iterator[Block]:
    if differing := [row for row in summary.environments if row.differences]:
        yield Heading(f"What differs from {summary.baseline}")
    for row in differing:
        yield Item(f"{row.name}: {listed(row.differences, MAX_DIFFERENCES)}")


def of_notes(summary: Summary) -> Iterator[Block]:
    timed = any(result.n and result.timed for result in summary.results)
    if notes := summary.notes + [summary.method] * timed:
        yield Heading("Notes")
        yield from map(Item, notes)


def of_next_steps(summary: Summary) -> Iterator[Block]:
    failing = [
        finding for result in summary.results for finding in result.findings if finding.fails
    ]
    is_a_check = summary.command == "check"
    is_searchable = "--to" in summary.reproduce and len(summary.environments) == 2

    def instead(command: str) -> str:
        return summary.reproduce.replace(" check", f" {command}", 1)

    if is_a_check and any(finding.cause for finding in failing) and is_searchable:
        yield Command("Find the release", instead("bisect"))
        yield Command("Mend the code", instead("fix"))
    if is_a_check and any(finding.kind == "speed" for finding in failing):
        yield Command("Find the slow lines", instead("explain"))
    if is_a_check and failing:
        yield Command("If it is expected", "torchmatrix accept")
    yield Command("Reproduce", summary.reproduce)


def _of_a_run(summary: Summary, folder: Path) -> list[Iterable[Block]]:
    words = " ".join([summary.conclusion, *(f"{text}." for text in summary.not_tested)])
    return [
        _tables(summary, folder),
        [Paragraph(words)],
        of_failures(summary, folder),
        of_findings(summary, folder),
    ]


def _are_twins(summary: Summary) -> bool:
    return all(row.ran and not row.differences for row in summary.environments)


def _of_a_check(summary: Summary, folder: Path) -> list[Iterable[Block]]:
    """The verdict, its cause and the next command come first, and then what they rest on."""
    return [
        [Heading(f"{(summary.verdict or '').upper()}. {summary.conclusion}")],
        of_branch(summary),
        of_open(summary),
        [Item("both sides have the same packages and commit", "note")] * _are_twins(summary),
        of_remedy(summary, folder),
        grids.of_support(summary),
        of_failures(summary, folder),
        of_findings(summary, folder),
        of_next_steps(summary),
        grids.of_models(summary),
        _tables(summary, folder),
        [Heading("What this rests on"), *of_commits(summary), *of_scope(summary)],
    ]


def sections(summary: Summary, folder: Path) -> list[Iterable[Block]]:
    """`folder` is how the reader gets to the run's files."""
    return [
        [Paragraph(QUICK)] * summary.quick,
        *(_of_a_check if summary.verdict else _of_a_run)(summary, folder),
        of_insights(summary),
        _differences(summary),
        of_notes(summary),
    ]
