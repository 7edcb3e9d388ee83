"""Builds a check's small tables: which versions are supported, and who can read whose models."""

from collections.abc import Iterator

from torchmatrix.analysis.checks import VERBS
from torchmatrix.analysis.summary import Summary
from torchmatrix.basics.data import grouped
from torchmatrix.basics.text import listed
from torchmatrix.report.layout import Block, Heading, Table


def _support(summary: Summary, name: str) -> str:
    failing = ((r, f) for r in summary.results for f in r.findings if f.fails)
    if kinds := [f.kind for r, f in failing if (f.environment or r.environment) == name]:
        return f"FAIL: {listed(dict.fromkeys(map(VERBS.__getitem__, kinds)))}"
    results = [result for result in summary.results if result.environment == name]
    if broken := next((result for result in results if result.status != "ok"), None):
        is_uninstalled = broken.status in ("skipped", "build-failed")
        return "cannot be installed" if is_uninstalled else f"FAIL: {broken.status}"
    if name == summary.baseline:
        return "baseline"
    return "inconclusive" if any(result.gate == "inconclusive" for result in results) else "pass"


def of_support(summary: Summary) -> Iterator[Block]:
    rows = summary.environments
    sides = grouped((row.name.replace(f"-py{row.python}", ""), row) for row in rows)
    if not (any(row.resolution for row in rows) or len(sides) < len(rows)):
        return
    pythons = sorted({row.python for row in rows}, key=lambda text: (len(text), text))
    cells = [{row.python: _support(summary, row.name) for row in own} for own in sides.values()]
    table = [[n, *(own.get(p, "") for p in pythons)] for n, own in zip(sides, cells, strict=True)]
    yield Heading("Support")
    yield Table(["packages", *(f"Python {python}" for python in pythons)], table)


def of_models(summary: Summary) -> Iterator[Block]:
    many = len(summary.candidates) > 1
    for result in summary.candidates:
        if not (models := result.models):
            continue
        whose = f" of {result.environment}, on {result.workload}" * many
        safety = {"unknown": "not shown to be safe"}.get(models.rollback, models.rollback)
        yield Heading(f"Saved models{whose}: a rollback is {safety}")
        rows = [
            {
                "written by, read by": file.name,
                "baseline, baseline": file.old_in_old,
                "baseline, candidate": file.old_in_new,
                "candidate, baseline": file.new_in_old,
                "candidate, candidate": file.new_in_new,
            }
            for file in models.files
        ]
        yield Table.of(rows)
