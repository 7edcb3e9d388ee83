"""The checks that make up the gate."""

from importlib import import_module

from torchmatrix.analysis.pair import Check, Pair
from torchmatrix.config.matrix import Workload
from torchmatrix.records.run import Run

_MODULES = [
    *("speed", "results", "numbers", "learning", "memory", "old_files", "suite", "notices"),
    "coverage",
]
CHECKS: list[Check] = [import_module(f"{__name__}.{name}").CHECK for name in _MODULES]

# Every kind of finding, worst first.
VERBS = {"crash": "crashes"}
for _check in sorted(CHECKS, key=lambda check: -check.severity):
    VERBS.update(_check.verbs)


def checks_for(pair: Pair) -> list[Check]:
    subject = "suites" if pair.workload.traits.is_suite else "programs"
    return [check for check in CHECKS if subject in check.judges]


def is_timed(run: Run, workload: Workload) -> bool:
    """Otherwise a round is only taken if a check cannot decide without it."""
    return not (run.is_gated and workload.traits.is_suite)
