"""The checks that make up the gate."""

from importlib import import_module

from torchmatrix.analysis.pair import Check, Pair

_MODULES = [
    *("speed", "results", "numbers", "metrics", "learning", "memory", "old_files", "suite"),
    *("notices", "coverage"),
]
CHECKS: list[Check] = [import_module(f"{__name__}.{name}").CHECK for name in _MODULES]

# Every kind of finding, worst first.
VERBS = {"crash": "crashes"}
for _check in sorted(CHECKS, key=lambda check: -check.severity):
    VERBS.update(_check.verbs)


def checks_for(pair: Pair) -> list[Check]:
    subject = "suites" if pair.workload.traits.is_suite else "programs"
    modes = pair.run.settings.gate.modes if pair.run.is_gated else {}
    return [c for c in CHECKS if subject in c.judges and modes.get(c.kind) != "off"]
