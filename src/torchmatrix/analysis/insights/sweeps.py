"""Finds workloads that differ in one number, and where along it the winner changes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from torchmatrix.analysis.insight_records import Sweep
from torchmatrix.analysis.summary import Result
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import listed
from torchmatrix.config.matrix import Workload
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Run


class Point(NamedTuple):
    value: float
    result: Result


def _lines(
    workloads: list[Workload], baseline: PlannedRow, results: dict[str, Result]
) -> dict[tuple[str, str], dict[float, Result]]:
    """Returns the result at each value, for each numeric parameter and each choice of the rest."""
    lines: dict[tuple[str, str], dict[float, Result]] = {}
    for workload in (w for w in workloads if w.name in results):
        params = workload.params_for(baseline)
        fixed = workload.model_dump(exclude={"name", "params"})
        for name, value in params.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                rest = content_key(fixed, {**params, name: None})
                lines.setdefault((name, rest), {}).setdefault(value, results[workload.name])
    return lines


def _message(parameter: str, points: list[Point], baseline: str, row: str) -> str:
    winners = {"faster": row, "slower": baseline}
    decided = [point for point in points if point.result.speed in winners]
    stretches = [
        (winners[str(speed)], [point.value for point in group])
        for speed, group in itertools.groupby(decided, key=lambda point: point.result.speed)
    ]
    clauses = [
        f"{name} is faster at {parameter} {listed(map(str, values))}" for name, values in stretches
    ]
    for speed, words in (("same", "they are the same"), ("unclear", "it is not settled")):
        if values := [point.value for point in points if point.result.speed == speed]:
            clauses.append(f"{words} at {parameter} {listed(map(str, values))}")
    changes = [f"between {a[-1]} and {b[0]}" for (_, a), (_, b) in itertools.pairwise(stretches)]
    is_open = any(point.result.speed == "unclear" for point in points)
    head = "Whether the winner changes is open" if is_open else "No change of winner is seen"
    if changes:
        head = f"The winner changes with {parameter}, {listed(changes)}"
    return f"{head}: {'; '.join(clauses)}."


def _of_row(
    run: Run, baseline: PlannedRow, row: PlannedRow, results: list[Result]
) -> Iterator[Sweep]:
    compared = {r.workload: r for r in results if r.environment == row.name and r.speed}
    for (parameter, _), line in _lines(run.workloads, baseline, compared).items():
        if len(line) > 1 and parameter not in row.params:
            points = [Point(value, line[value]) for value in sorted(line)]
            yield Sweep(
                environment=row.name,
                parameter=parameter,
                workloads=[point.result.workload for point in points],
                values=[str(point.value) for point in points],
                message=_message(parameter, points, baseline.name, row.name),
            )


def of(run: Run, results: list[Result]) -> list[Sweep]:
    baseline = run.plan.baseline_row
    return [sweep for row in run.plan.rows for sweep in _of_row(run, baseline, row, results)]
