"""Splits a script's time into start-up, steady steps and the rest, by step_timer.py's marks."""

from __future__ import annotations

import bisect
import math
from typing import Any, Callable

WARM_UP_STEPS = 3
MIN_STEADY_STEPS = 5
STALL_IN_MEDIANS = 5
SHORTEST_STALL_S = 0.05
SAMPLE_S = 5.0


def _growth(levels: list[list[int]]) -> dict[str, float]:
    """Returns the memory's growth in the second half of the steps, where it should have settled."""
    steps, sizes = zip(*(level for level in levels if 2 * level[0] >= levels[-1][0]))
    half = len(sizes) // 2
    keeps_growing = max(sizes[:half]) < min(sizes[half:])
    growth = sizes[-1] - sizes[0] if keeps_growing else 0
    return {"late_growth_bytes": growth, "late_steps": steps[-1] - steps[0]}


def of(
    pace: dict[str, Any],
    span: list[float],
    on_clock: Callable[[float, float], float],
    stops: list[float] | None,
) -> dict[str, Any] | None:
    """`on_clock` gives the part of an interval in which the workload had its turn.

    It was stopped at `stops`, each of which counts as a sleep. With None, it was seen to wait.
    """
    if not (marks := pace["marks"]):
        return None
    steady = marks[WARM_UP_STEPS - 1 :]
    found = {
        "kind": pace["kind"],
        "is_cut": pace["is_cut"],
        "by_gpu": pace.get("by_gpu", False),
        "count": len(marks),
        "steps_in_a_sample": bisect.bisect(marks, marks[0] + SAMPLE_S),
        "first_step_s": on_clock(span[0], marks[0]),
    }
    if len(steady) <= MIN_STEADY_STEPS:
        return found
    times = [(on_clock(start, end), end - start) for start, end in zip(steady, steady[1:])]
    # A step that a turn interrupted began again with cold caches, so it gives no latency.
    whole = sorted(own for own, elapsed in times if math.isclose(own, elapsed, abs_tol=1e-7))
    typical = sorted(own for own, _ in times)[len(times) // 2]
    least = max(STALL_IN_MEDIANS * typical, typical + SHORTEST_STALL_S)
    stalls = [(n, own) for n, (own, _) in enumerate(times, WARM_UP_STEPS + 1) if own > least]
    own_cpu_s, all_cpu_s, sleeps = pace["effort"]
    never_waited = stops is not None and sleeps <= sum(steady[0] < s < steady[-1] for s in stops)
    is_fair = 2 * len(whole) > len(times)  # otherwise only the short steps are left
    return {
        **found,
        **_growth(pace["levels"]),
        "warm_up_s": on_clock(marks[0], steady[0]),
        "steady_s": sum(own for own, _ in times),
        "steady_cpu_s": own_cpu_s,
        "is_solo": all_cpu_s < 1.02 * own_cpu_s and never_waited and not found["by_gpu"],
        "steady_steps": len(times),
        "median_s": whole[len(whole) // 2] if is_fair else None,
        "p99_s": whole[math.ceil(0.99 * len(whole)) - 1] if is_fair else None,
        "stalls": stalls[:100],
    }
