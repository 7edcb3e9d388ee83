"""The checks that make up the gate."""

from importlib import import_module

from torchmatrix.analysis.pair import Check

_MODULES = ["speed", "results", "numbers", "learning", "memory", "notices", "coverage"]
CHECKS: list[Check] = [import_module(f"{__name__}.{name}").CHECK for name in _MODULES]

# Every kind of finding, worst first.
VERBS = {"crash": "crashes"}
for _check in sorted(CHECKS, key=lambda check: -check.severity):
    VERBS.update(_check.verbs)
