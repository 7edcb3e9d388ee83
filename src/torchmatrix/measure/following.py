"""Takes the runs that follow the project's expressions. Only what they show is stored.

The values themselves may be secret, and never decide a verdict.
"""

from dataclasses import dataclass, replace
from functools import partial

from torchmatrix.analysis import blame, origins
from torchmatrix.analysis.compare import compare
from torchmatrix.analysis.origins import Origins, Upgrade
from torchmatrix.analysis.pair import Pair
from torchmatrix.analysis.summarise import pairs_of
from torchmatrix.analysis.summary import Finding
from torchmatrix.basics import progress
from torchmatrix.basics.hiding import Hider
from torchmatrix.basics.threads import side_by_side
from torchmatrix.compare.expressions import Followed
from torchmatrix.measure import schedule
from torchmatrix.measure.passes import RunResult
from torchmatrix.measure.workload_state import WorkloadState
from torchmatrix.records.causes import Idea
from torchmatrix.records.hidden import marked
from torchmatrix.records.samples import Sample

MAX_TESTS = 30
MIN_TIMEOUT_S, TIMES_AS_LONG = 30, 6


def _agrees(first: Sample | None, followed: Sample) -> bool:
    """Rewritten code may break a compiler, and such a run says nothing of the plain one."""
    if not first or followed.status == "timeout":
        return True
    outcomes = ((first.tests.get(name, test), test) for name, test in followed.tests.items())
    is_alike = [old.outcome == new.outcome for old, new in outcomes if old.outcome != "not run"]
    return bool(first.failure or not followed.failure) and (any(is_alike) or not is_alike)


def _ideas(found: Origins, pair: Pair, finding: Finding) -> list[Idea]:
    pilots = (series.pilot for series in (pair.baseline, pair.candidate) if series.pilot)
    return found.ideas_for(finding, [notice for pilot in pilots for notice in pilot.warnings])


@dataclass
class Following:
    state: WorkloadState

    def missing(self) -> list[tuple[Pair, str, list[Finding]]]:
        run, name = self.state.run, self.state.workload.name
        is_wanted = self.state.workload.traits.is_users and run.request.finds_lines
        pairs = [p for p in pairs_of(self.state.writer.results) if p.workload.name == name]
        ran = (p for p in pairs if p.candidate.pilot and p.candidate is not p.baseline)
        found = []
        for pair in (p for p in ran if is_wanted and p.baseline.pilot and not p.baseline.failure):
            upgrade = blame.upgrade_of(pair)
            findings = compare(pair).all_findings if upgrade and upgrade.moved else []
            failing = [finding for finding in findings if finding.fails]
            # An operator's finding has its line already, and accounts for the other results.
            is_named = any(origins.is_an_operators(f) and f.where for f in failing)
            of_values = [f for f in failing if f.kind in origins.OF_VALUES and not is_named]
            of_costs = [finding for finding in failing if finding.kind in origins.OF_COSTS]
            is_explaining = run.request.command == "explain" and not pair.candidate.failure
            found += [(pair, blame.VALUES, of_values)] * bool(of_values)
            found += [(pair, blame.COSTS, of_costs)] * bool(of_costs or is_explaining)
        return [one for one in found if one[1] not in one[0].candidate.watches]

    def origins(self, pair: Pair, purpose: str, findings: list[Finding]) -> Origins | None:
        if not (upgrade := blame.upgrade_of(pair)):
            return None
        sides = [pair.run.plan.baseline, pair.row.name]
        rows = sides if purpose == blame.COSTS else [*sides, sides[0]]
        with progress.task(f"{pair.workload.name}: finding the line"):
            taken = self._runs(rows, upgrade, purpose, findings)
        pilots = self.state.pilots()
        if not all(_agrees(pilots.get(t.sample.environment), t.sample) for t in taken):
            return None
        old, new, *again = (Followed.of(one.lines) for one in taken)
        return Origins(upgrade, old, again[0] if again else old, new)

    def take(self, pair: Pair, purpose: str, findings: list[Finding]) -> None:
        found, of_costs = self.origins(pair, purpose, findings), purpose == blame.COSTS
        sample = Sample(workload=pair.workload.name, environment=pair.row.name, purpose=purpose)
        if found:
            cause_of = found.of_costs if of_costs else found.of_values
            causes = {blame.label(f): cause for f in findings if (cause := cause_of(f))}
            sample = sample.but(causes=causes, line_costs=found.costs() if of_costs else [])
            firsts = {cause.where + cause.code: key for key, cause in reversed(causes.items())}
            own = (f for f in findings if blame.label(f) in firsts.values() and not of_costs)
            sample = sample.but(ideas={blame.label(f): _ideas(found, pair, f) for f in own})
        (row,) = (one for one in self.state.contenders if one.row.name == pair.row.name)
        self.state.writer.add(RunResult("watches", marked(sample, Hider(row.variables), {}), ""))

    def _runs(
        self, names: list[str], upgrade: Upgrade, purpose: str, findings: list[Finding]
    ) -> list[RunResult]:
        state, pilots = self.state, [*self.state.pilots().values()]
        rows = {contender.row.name: contender for contender in state.contenders}
        planned, host = [rows[name].row for name in names], state.run.host
        versions = (
            p.packages.get(n, "") for p in (upgrade.old, upgrade.new) for n in upgrade.moved
        )
        options = {"costs": purpose == blame.COSTS, "versions": [v for v in versions if len(v) > 2]}
        tests = list(dict.fromkeys(map(origins.test_of, findings)))[:MAX_TESTS]
        suite = {"tests": tests or None} if state.workload.traits.is_suite else {}
        longest_s = max(pilot.whole_s for pilot in pilots)
        timeout = min(max(MIN_TIMEOUT_S, TIMES_AS_LONG * longest_s), state.run.settings.timeout)
        passes = replace(state.passes, settings=state.passes.settings.but(timeout=timeout))
        size = schedule.untimed_at_once(state.workload, planned, pilots, host)
        size = 1 if purpose == blame.COSTS else min(size, len(names))
        sharing, instruments = schedule.sharing(planned, size, host), {**suite, "lines": options}
        runs = [partial(passes.follow, rows[name], instruments, sharing) for name in names]
        return list(side_by_side(runs, size))
