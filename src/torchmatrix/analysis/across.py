"""Compares two runs with each other. Their samples are unpaired, so drift does not cancel."""

import itertools
import math
import re
from collections.abc import Iterator
from statistics import fmean

from torchmatrix.analysis import probes
from torchmatrix.analysis.checks import VERBS
from torchmatrix.analysis.compare import describe
from torchmatrix.analysis.speed import ratio_of
from torchmatrix.analysis.summarise import summary_of
from torchmatrix.analysis.summary import Ratio, Summary, Verdict
from torchmatrix.basics import stats
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import listed, one_line
from torchmatrix.config.settings import Acceptance, Settings
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import IGNORED, OUTPUT, RowRecord, Run
from torchmatrix.records.series import Series, series_of
from torchmatrix.records.store import Stored

WEAKER = (
    "Weaker evidence: the two runs are unpaired, so anything else that changed between them, such "
    "as the machine's load, is in these times and not in their intervals."
)
UNTIMED = "not timed"
_HAVE_KEYS = {"memory", "warning"}


class Change(Model):
    workload: str
    environment: str
    before_s: float
    after_s: float
    time: Ratio
    ratio_before: float | None = None
    """This is the ratio to the row that is the later run's baseline."""
    ratio_after: float | None = None
    ratio_holds: str | None = None
    """This is `holds` within the margin, `changed`, or `unclear`."""


class Changes(Model):
    evidence: str = WEAKER
    differences: list[str]
    changes: list[Change]
    not_compared: list[str]
    verdict_before: Verdict | None = None
    verdict_after: Verdict | None = None
    gates: list[str] = []
    """These are the rows whose verdict changed, where there are several."""
    new_findings: list[str] = []
    gone_findings: list[str] = []


def _log_ratios(row: Series, baseline: Series) -> list[float]:
    return [math.log((b.seconds or 1) / (a.seconds or 1)) for a, b in row.paired_with(baseline)]


def _sizes(entry: Acceptance) -> str:
    return listed(f"{name} {size:g}" for name, size in entry.sizes.items()) or "yes"


def _settings(settings: Settings) -> dict[str, str]:
    gate = settings.gate
    found = {
        **settings.model_dump(include={"repeats", "timeout", "margin"}),
        "max_time": settings.limit_s,
        "gate.memory": gate.memory,
        "gate.rtol": gate.rtol if gate.sets_rtol else "default",
        "gate.atol": gate.atol,
        "gate.warnings": gate.warnings,
        **{f"gate.{kind}": gate.modes.get(kind, "default") for kind in {*VERBS} - _HAVE_KEYS},
        "gate's mode for memory": gate.modes.get("memory", "default"),
        **{f"gate.metrics.{name}": rule for name, rule in gate.metrics.items()},
        **{f"accepted, {e.kind} {e.key} of {e.workload}": _sizes(e) for e in gate.accepted},
    }
    return {name: str(value) for name, value in sorted(found.items())}


def _conditions(results: Stored) -> dict[str, str]:
    run = results.run
    nodes = sorted({sample.hardware for sample in results.samples if sample.hardware})
    return {
        **run.host.hardware(),
        "the nodes' hardware": listed(nodes) or "none",
        "system": run.host.system,
        "engine": run.plan.engine,
        "schedule": listed(sorted({sample.schedule for sample in results.samples})) or "none",
        "seed": str(run.settings.seed),
        "baseline": run.plan.baseline,
        "workloads": "shortened by --quick" if run.settings.quick else "in full",
        "state": "finished" if run.finished else "unfinished",
        "torchmatrix": run.version,
        "commit": re.sub(r"(?<=^\w{10})\w+", "", run.commit or "none"),
        **_settings(run.settings),
    }


def _row_facts(run: Run, row: PlannedRow) -> dict[str, str]:
    """Returns the facts about a row that its probe does not show."""
    record = run.environments.get(row.name, RowRecord())
    # The same image may come from another mirror.
    digest = (record.pulled or "none").rpartition("@")[2][:19]
    code = {f"the code of {package}": key for package, key in record.local_sources.items()}
    return {"image": digest, **code, **probes.settings_of(row)}


def _row_differences(before: Run, after: Run) -> Iterator[str]:
    old, new = ({row.name: row for row in run.plan.rows} for run in (before, after))
    first, second = probes.probes_of(before), probes.probes_of(after)
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield f"{name}: only in the {'earlier' if name in old else 'later'} run"
            continue
        changes = probes.moved(_row_facts(before, old[name]), _row_facts(after, new[name]))
        if name in first and name in second:
            changes = probes.differences(first[name], second[name]) + changes
        if changes:
            yield f"{name}: {listed(changes)}"


def run_differences(before: Stored, after: Stored) -> list[str]:
    found = probes.moved(_conditions(before), _conditions(after), ": ")
    found += _row_differences(before.run, after.run)
    if files := changed_files(before.run, after.run):
        found.append(f"the workload's files: {listed(files)}")
    known = {workload.name: workload for workload in before.run.workloads}
    found += [f"{w.name}: its settings" for w in after.run.workloads if known.get(w.name, w) != w]
    return found


def changed_files(before: Run, after: Run) -> list[str]:
    """Ignored files come and go beside a run, so only those that both runs had are compared."""
    old, new = before.hashes, after.hashes
    names = [n for n in {**old, **new} if not n.endswith(IGNORED) or (n in old and n in new)]
    return [n for n in names if old.get(n) != new.get(n) and OUTPUT not in (old.get(n), new.get(n))]


def _obstacles(results: Stored) -> dict[tuple[str, str], str | None]:
    """Says, by workload and row, why there is no time to compare, if there is none."""
    run, series = results.run, series_of(results)
    found = {}
    for workload, row in itertools.product(run.workloads, run.plan.rows):
        result = describe(workload, row, series[workload.name, row.name], run)
        obstacle = None
        if result.status != "ok":
            obstacle = f"{result.status} ({one_line(result.reason or '', 200)})"
        elif not result.timed:
            obstacle = UNTIMED
        elif not result.mean_s:
            obstacle = "on mixed hardware" if result.n else "without a round"
        found[workload.name, row.name] = obstacle
    return found


def _not_compared(before: Stored, after: Stored) -> dict[tuple[str, str], str | None]:
    """A row that broke is the first thing to know. Only one that was never timed has no words."""
    old, new = _obstacles(before), _obstacles(after)
    states = {key: [run.get(key, "absent") for run in (old, new)] for key in {**old, **new}}
    return {
        (workload, row): None
        if first == second == UNTIMED
        else f"{row}, on {workload}: {first or 'ok'} -> {second or 'ok'}"
        for (workload, row), (first, second) in states.items()
        if first or second
    }


def _findings(summary: Summary) -> dict[tuple[str, str, str], str]:
    """Returns the findings that fail, or would. A row may have another name in the other run."""
    return {
        (result.workload, f.kind, f.key): f"{f.kind}, in {result.environment}: {f.message}"
        for result in summary.candidates
        for f in result.all_findings
        if summary.verdict and (f.fails or f.waived)
    }


def _with_verdicts(changes: Changes, before: Summary, after: Summary) -> Changes:
    old, new = _findings(before), _findings(after)
    first, second = (
        {f"{r.environment}, on {r.workload}": str(r.gate) for r in s.candidates if s.verdict}
        for s in (before, after)
    )
    shared = {name: gate for name, gate in first.items() if name in second and len(second) > 1}
    return changes.but(
        verdict_before=before.verdict,
        verdict_after=after.verdict,
        gates=probes.moved(shared, {name: second[name] for name in shared}, ": "),
        new_findings=[text for key, text in new.items() if key not in old],
        gone_findings=[text for key, text in old.items() if key not in new],
    )


def compare_runs(before: Stored, after: Stored) -> Changes:
    old, new = series_of(before), series_of(after)
    left_out = _not_compared(before, after)
    keys = [(w.name, row.name) for w in after.run.workloads for row in after.run.plan.rows]
    shared = [key for key in keys if key not in left_out]
    baseline, margin = after.run.plan.baseline, after.run.settings.margin
    # One interval for each time, and one for each ratio to the baseline.
    alpha = stats.ALPHA / max(1, len(shared) + sum(row != baseline for _, row in shared))

    def change_in(first: list[float], second: list[float]) -> Ratio:
        return ratio_of(fmean(second) - fmean(first), stats.unpaired(first, second, alpha), margin)

    changes = []
    for workload, row in shared:
        sides = old[workload, row], new[workload, row]
        change = Change(
            workload=workload,
            environment=row,
            before_s=fmean(sides[0].times),
            after_s=fmean(sides[1].times),
            time=change_in(*([math.log(time) for time in side.times] for side in sides)),
        )
        ratios = [_log_ratios(run[workload, row], run[workload, baseline]) for run in (old, new)]
        if row != baseline and all(ratios):
            speed = change_in(*ratios).speed or "unclear"
            change = change.but(
                ratio_before=math.exp(fmean(ratios[0])),
                ratio_after=math.exp(fmean(ratios[1])),
                ratio_holds={"same": "holds", "unclear": "unclear"}.get(speed, "changed"),
            )
        changes.append(change)
    differences = run_differences(before, after)
    said = list(filter(None, left_out.values()))
    found = Changes(differences=differences, changes=changes, not_compared=said)
    return _with_verdicts(found, summary_of(before), summary_of(after))
