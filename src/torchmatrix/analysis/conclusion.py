"""Puts the result into one plain sentence."""

from collections import Counter

from torchmatrix.analysis.checks import VERBS
from torchmatrix.analysis.speed import in_words
from torchmatrix.analysis.summary import Result, Verdict
from torchmatrix.basics.text import duration, listed


def _rows(results: list[Result]) -> tuple[str, bool]:
    names = list(dict.fromkeys(result.environment for result in results))
    return listed(names, 4), len(names) > 1


def _what_would_settle(open_results: list[Result]) -> str:
    needed = [result for result in open_results if result.rounds_needed]
    if not needed:
        near = any(
            result.n >= 3 and result.ratio_low and not result.undecided for result in open_results
        )
        return "it may lie too near the margin to settle" if near else "it needs more rounds"
    most = max(needed, key=lambda result: result.rounds_needed or 0)
    more = duration(most.more_s or 0)
    return f"about {most.rounds_needed} rounds in all, or {more} more, would settle it"


def of_run(baseline: str, candidates: list[Result], margin: float) -> str:
    compared = [result for result in candidates if result.speed]
    if not compared:
        return f"Nothing could be compared with {baseline}."
    many_workloads = len({result.workload for result in candidates}) > 1
    clauses = []
    for speed in ("slower", "faster", "same", "unclear"):
        if not (group := [result for result in compared if result.speed == speed]):
            continue
        rows, plural = _rows(group)
        state = {
            "same": f"the same in speed, to within {margin * 100:g}%"
            if all(result.word == "same" for result in group)
            else f"within the margin of {margin * 100:g}%",
            "unclear": "not settled",
        }.get(speed, in_words(group[0]) if len(group) == 1 else speed)
        workloads = list(dict.fromkeys(result.workload for result in group))
        where = f" on {listed(workloads, 3)}" if many_workloads else ""
        if many_workloads and plural and len(group) > 1:
            clauses.append(f"{len(group)} of {len(compared)} comparisons are {state}")
        else:
            clauses.append(f"{rows} {'are' if plural else 'is'} {state}{where}")
        if speed == "unclear":
            clauses[-1] += f" ({_what_would_settle(group)})"
    return f"Against {baseline}: {'; '.join(clauses)}."


def _of_a_pass(baseline: str, candidates: list[Result]) -> str:
    rows, waived = _rows(candidates)[0], [f for r in candidates for f in r.findings if f.waived]
    if crashed := [result for result in candidates if result.status != "ok"]:
        return f"The gate lets it pass, but the workload crashes in {_rows(crashed)[0]}."
    counts = Counter("accepted" if finding.accepted else "reported" for finding in waived)
    known = listed(f"{count} {how} finding{'s' * (count > 1)}" for how, count in counts.items())
    claim = f"{rows} can replace {baseline}{f', apart from {known}' if known else ''}."
    if any(result.models and result.models.rollback == "unsafe" for result in candidates):
        claim += " A rollback is unsafe."
    if any(r.computed and r.computed.outcome == "not-observed" for r in candidates):
        return f"No computed result was observed. In the rest, {claim}"
    return f"In what was tested, {claim}"


def _out_of_time(open_results: list[Result], limit_s: float) -> str:
    settled = "Nothing is settled"
    if all(result.computed and not result.undecided for result in open_results):
        settled = "The results are settled, and did not change"
    more = "`--resume` with a larger --max-time goes on"
    return f"The check ran out of its {duration(limit_s)}. {settled}. {more}."


def of_check(
    verdict: Verdict, baselines: list[Result], candidates: list[Result], out_of_time_s: float | None
) -> str:
    baseline = baselines[0].environment if baselines else "the baseline"
    if verdict == "fail":
        kinds: dict[str, dict[str, None]] = {}
        for result in candidates:
            for finding in (finding for finding in result.all_findings if finding.fails):
                kinds.setdefault(finding.environment or result.environment, {})[
                    VERBS[finding.kind]
                ] = None
        failures = "; ".join(f"{row} {listed(what)}" for row, what in list(kinds.items())[:4])
        against = "" if baseline in kinds else f"Against {baseline}, "
        return f"{against}{failures}{'; and more' if len(kinds) > 4 else ''}."
    if verdict == "pass":
        return _of_a_pass(baseline, candidates)
    if reasons := [result.reason or "" for result in baselines if result.status != "ok"]:
        said = f"The baseline {baseline} does not work, so there is nothing to compare with."
        if any("ModuleNotFoundError" in reason for reason in reasons):
            return f"{said} Declare the missing package, or pass `--with`."
        return said
    if broken := [
        result for result in candidates if result.status != "ok" and result.gate != "pass"
    ]:
        return f"{_rows(broken)[0]} could not be tested."
    if not (open_results := [result for result in candidates if result.gate != "pass"]):
        return "The check did not run to its end."
    if out_of_time_s:
        return _out_of_time(open_results, out_of_time_s)
    rows, plural = _rows(open_results)
    if any(
        result.not_tested and not result.rounds_needed and (result.n >= 3 or not result.timed)
        for result in open_results
    ):
        return f"Nothing failed, but {rows} {'were' if plural else 'was'} not tested in full."
    remedy = _what_would_settle(open_results)
    return f"Nothing failed, but {rows} {'are' if plural else 'is'} not shown to be safe: {remedy}."
