"""Lists the checks that make up the gate."""

from torchmatrix.analysis.checks import (
    coverage,
    crashes,
    learning,
    memory,
    models,
    notices,
    results,
    speed,
    suite,
)
from torchmatrix.analysis.pair import Check, Pair

CHECKS: list[Check] = [
    *(speed.CHECK, results.CHECK, results.METRICS_CHECK, learning.CHECK, memory.CHECK),
    *(models.CHECK, suite.CHECK, notices.CHECK, coverage.CHECK, crashes.CHECK),
]

# Every kind of finding, worst first.
VERBS: dict[str, str] = {}
for _check in sorted(CHECKS, key=lambda check: -check.severity):
    VERBS.update(_check.verbs)


def checks_for(pair: Pair) -> list[Check]:
    subject = "suites" if pair.workload.traits.is_suite else "programs"
    modes = pair.run.settings.gate.modes if pair.run.is_gated else {}
    return [c for c in CHECKS if subject in c.judges and modes.get(c.kind) != "off"]
