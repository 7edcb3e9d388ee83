"""Holds the finding that a search follows, and tells whether another side shows it."""

import math
from dataclasses import dataclass, replace

from torchmatrix.analysis import origins
from torchmatrix.analysis.checks import CHECKS
from torchmatrix.analysis.checks.speed import STEPS
from torchmatrix.analysis.checks.suite import outcome_of
from torchmatrix.analysis.gate import lasting_key
from torchmatrix.analysis.summarise import is_settled
from torchmatrix.analysis.summary import Finding, Ratio, Result, Summary
from torchmatrix.basics.stats import MIN_AUTO_ROUNDS
from torchmatrix.records.series import series_of
from torchmatrix.workflow.run import Outcome
from torchmatrix.workflow.setup import Setup

SHARE_OF_A_SLOWDOWN = 0.4
"""At a half, either of two equal culprits would lie just on the threshold."""


def _timing(result: Result, finding: Finding) -> Ratio:
    if finding.key == STEPS and result.timing:
        return result.timing.steady
    return result.parts.get(finding.key, result)


def _identity(finding: Finding) -> tuple[str, ...]:
    """A test that fails with another error, or in another file, fails in another way."""
    how = (
        ((finding.where or "").rpartition(":")[0], finding.error) if finding.kind == "test" else ()
    )
    return finding.kind, lasting_key(finding.kind, finding.key), *how


@dataclass(frozen=True)
class Symptom:
    workload: str
    finding: Finding
    ratio: float | None
    """A side whose time ratio lies beyond this one has a large part of the change."""
    rounds: int
    """A side has to get through this many, since the crash came on a later seed."""

    @classmethod
    def of(cls, summary: Summary, kind: str | None = None) -> "Symptom | None":
        """Takes the worst finding, or the worst of this kind."""
        found = [
            (r, f) for r in summary.candidates for f in r.all_findings if kind in (None, f.kind)
        ]
        if not found:
            return None
        result, finding = max(found, key=lambda both: both[1].fails)
        ratio = (
            _timing(result, finding).ratio if finding.key in ("", STEPS, *result.parts) else None
        )
        ratio = ratio**SHARE_OF_A_SLOWDOWN if ratio and finding.kind == "speed" else None
        rounds = result.n and result.n + 1 if finding.kind == "crash" else 0
        return cls(result.workload, finding, ratio, rounds)

    @property
    def suspects(self) -> list[str]:
        return self.finding.cause.suspects if self.finding.cause else []

    def narrowed(self, setup: Setup) -> Setup:
        """Leaves out the workloads, tests and checks that cannot show it."""
        workload = next(one for one in setup.workloads if one.name == self.workload)
        test = origins.test_of(self.finding) if "::" in self.finding.key else ""
        workload = workload.but(only=[test]) if test and not self.finding.needs_suite else workload
        others = {check.kind for check in CHECKS if self.finding.kind not in check.verbs}
        others -= {"", "crash", "test", "speed" * bool(self.rounds)}
        request = setup.request.but(repeats_failures=False, finds_lines=False)
        return replace(setup.without(others), request=request, workloads=[workload])

    def _found_in(self, result: Result) -> bool | None:
        if self.ratio and result.status == "ok":
            timing = _timing(result, self.finding)
            low, high = timing.ratio_low or 0, timing.ratio_high or math.inf
            return None if low <= self.ratio <= high else (low > self.ratio) == (self.ratio > 1)
        same = (f for f in result.all_findings if _identity(f) == _identity(self.finding))
        # Whether other random numbers are harmless takes rounds, and is not what is looked for.
        return any(f.fails >= self.finding.fails or f.kind == "random-stream" for f in same) or None

    def is_settled(self, summary: Summary, workload: str) -> bool:
        if self._found_in(result := summary.candidates[0]) is not None:
            return True
        if self.rounds:
            return result.n >= self.rounds
        return not self.ratio and is_settled(summary, workload)

    def shown_in(self, outcome: Outcome) -> bool | None:
        summary, finding = outcome.summary, self.finding
        if (found := self._found_in(result := summary.candidates[0])) is not None or self.ratio:
            return found
        if any(row.status != "ok" for row in summary.results) or result.n < self.rounds:
            return None
        pilot = series_of(outcome.results)[self.workload, result.environment].pilot
        if not pilot or outcome.results.run.out_of_time_s:
            return None
        if test := origins.test_of(finding) if pilot.tests else "":
            return False if outcome_of(pilot.tests, test) == "passed" else None
        is_blind = not result.computed or result.computed.outcome == "not-observed"
        is_open = result.needs_rounds and finding.kind in ("speed", "memory")
        is_open |= finding.kind == "numbers" and is_blind
        return None if is_open or finding.key in result.undecided else False


def is_confirmed(ends: Summary, workload: str, kind: str | None) -> bool:
    """Tells whether the two ends have shown the finding, or that there is none."""
    if kind and Symptom.of(ends, kind):
        return True
    own = (r for r in ends.candidates if r.workload == workload and r.status == "ok")
    is_open = any(result.n < MIN_AUTO_ROUNDS or result.rounds_needed for result in own)
    return is_settled(ends, workload) and not (kind == "speed" and is_open)
