"""Says which uncounted runs a comparison still needs. Each is only made if it can matter."""

import math
from collections.abc import Iterator
from typing import Any

from torchmatrix.analysis.pair import Pair, RunRequest, Side
from torchmatrix.analysis.results.comparison import OBSERVED, Comparison, suffix_for
from torchmatrix.compare import tensors
from torchmatrix.compare.judge import CLOCK_FACTOR, HORIZON
from torchmatrix.compare.trace import TENSORS
from torchmatrix.compare.values import PERTURBATION_ULPS
from torchmatrix.config.matrix import Workload
from torchmatrix.config.settings import Gate

EVENTS_IN_A_STEP = 12
LOOK_AHEAD = 1.5
"""An envelope takes in what the controls do up to this multiple of a time."""
Stage = list[RunRequest]


def _observing(workload: Workload) -> dict[str, Any]:
    if workload.traits.is_suite:
        return {"tests": workload.only or None}
    return {"computation": None, "notices": None, "authors": None}


def _at_first(workload: Workload) -> dict[str, Any]:
    return {"values": None} if workload.traits.is_suite else {}


def first_run(workload: Workload, gate: Gate) -> RunRequest:
    """Returns what each row's first run is, in a check."""
    if gate.modes.get("numbers") == "off" and not gate.metrics:
        return RunRequest("baseline", "", {})
    extra = _at_first(workload)
    return RunRequest("baseline", OBSERVED + suffix_for(extra), {**_observing(workload), **extra})


def _instruments(seen: Comparison, **more: Any) -> dict[str, Any]:
    return {**_observing(seen.pair.workload), **seen.extra, **more}


def _run(
    seen: Comparison, purpose: str, side: Side = "baseline", until: int | None = None, **more: Any
) -> RunRequest:
    """With `until`, it is killed at that event."""
    name = purpose + " in part" * bool(until) + seen.suffix
    more.update({"computation": until} if until else {})
    # NumPy chooses its BLAS kernels as it is imported, and a control has to choose others.
    may_fork = not ("perturbation" in more and seen.differs_in("numpy"))
    may_fork &= "fast_time" not in more  # a library that torch has imported holds the true clock
    return RunRequest(side, name, _instruments(seen, **more), None, 1, bool(until), may_fork)


def _rounding(seen: Comparison, *numbers: int, until: int | None = None) -> Iterator[Stage]:
    """The first two go opposite ways, so that one crosses any kink that rounding could cross."""
    for of_operators in (True, False):  # fewer programs notice if only their weights move
        stage = [
            _run(
                seen,
                f"rounding {number}{'' if of_operators else ' of weights'}",
                perturbation={
                    "pattern": max(1, number - 1),
                    "size": -PERTURBATION_ULPS if number == 2 else PERTURBATION_ULPS,
                    "operators": of_operators,
                },
                until=until,
            )
            for number in numbers
        ]
        yield stage
        if any(not seen.pair.baseline.watches[run.purpose].failure for run in stage):
            return


def _seeds(seen: Comparison, *numbers: int) -> Stage:
    return [_run(seen, f"seed {number}", seeds=number) for number in numbers]


def _replay(seen: Comparison, number: int, time: float, in_program: bool = False) -> Stage:
    """Records the baseline's operator calls, from the start and around this time."""
    if not (seen.baseline.imported_torch and seen.baseline.computation):
        return []
    # A late event stands for all those of its stream since the last one.
    stream = next((event.stream for event in seen.old.events if event.at == time), None)
    since = max((e.at for e in seen.old.events if e.stream == stream and e.at < time), default=0)
    has_an_end = time < math.inf and not seen.is_operators
    options = {
        "since": min(since, max(0, time - EVENTS_IN_A_STEP // 2)) if has_an_end else None,
        "until": time + EVENTS_IN_A_STEP if has_an_end else None,
        "all_gradients": seen.is_operators,
    }
    recording = _instruments(seen, calls=options)
    purpose = f"operators {number}{seen.suffix}"
    return [RunRequest("candidate", purpose, recording if in_program else {}, recording)]


def first_change(seen: Comparison) -> float:
    """Returns the time of the first tensor that changed, with those that are only evidence."""
    found = (j for j in seen.judgements.values() if j.key.source == TENSORS and j.changed)
    return min((judgement.changed[0].before.time for judgement in found), default=math.inf)


def _first_changed_result(seen: Comparison) -> float:
    own = (j for j in seen.changed if j.key.source == TENSORS and "elsewhere" not in j.key.name)
    return min((judgement.changed[0].before.time for judgement in own), default=math.inf)


def _against_rounding(seen: Comparison, *numbers: int, confirms: bool) -> Iterator[Stage]:
    """One tensor that changed settles the verdict, so runs that end soon after it come first.

    They are lost if it turns out to be rounding, which is only cheap where they are forked.
    """
    time = _first_changed_result(seen)
    is_worth_it = time < math.inf and not seen.is_by_chance and (confirms or seen.baseline.preload)
    for until in [int(LOOK_AHEAD * time) + 4 * EVENTS_IN_A_STEP, None] if is_worth_it else [None]:
        again = [_run(seen, "rerun 2" if until else "rerun", "candidate", until)] * confirms
        stages = _rounding(seen, *numbers, until=until)
        yield (stage := [*again, *next(stages)])
        for stage in stages:
            yield stage
        taken = (seen.pair.of(run.side).watches[run.purpose] for run in [*again, *stage])
        if all(s.computation and any(time <= e.at for e in s.computation.events) for s in taken):
            return


def _against_branches(seen: Comparison) -> Stage:
    """Noise may send a run down a rarer branch, as at a ReLU's kink.

    Two runs of the candidate take it, and none of six controls, in up to 1% of checks. For four
    against ten, that is 0.02%.
    """
    again = [_run(seen, f"rerun {number}", "candidate") for number in (3, 4)]
    return [*again, *(_run(seen, f"rerun {number}") for number in range(3, 7))]


def _has_a_cause(seen: Comparison) -> bool:
    is_set = any(setting.changes_the_draws for setting in seen.settings)
    return is_set or len(seen.operators) > len(seen.random_operators)


def _first_stages(seen: Comparison) -> Iterator[Stage]:
    yield [_run(seen, OBSERVED), _run(seen, OBSERVED, "candidate")]
    has_a_tolerance = any(
        j.differences and seen.tolerance(j.key).is_the_users for j in seen.results
    )
    if seen.is_observed and (seen.changed or seen.noisy or seen.unread_files or has_a_tolerance):
        may_be_timed = any(j.key.source != TENSORS for j in seen.changed + seen.noisy)
        clock = [_run(seen, "clock", fast_time=10 * CLOCK_FACTOR)] if may_be_timed else []
        yield [_run(seen, "rerun"), *clock]


def _later_stages(seen: Comparison) -> Iterator[Stage]:
    if seen.is_in_doubt:
        yield from _against_rounding(seen, 1, 2, confirms=False)
    first = tensors.first_difference(seen.old, seen.new)
    start = first[0].at if first else math.inf
    if seen.changed or seen.is_operators:
        yield _replay(seen, 1, start)
    if seen.is_by_chance and seen.is_in_doubt:
        yield _seeds(seen, 1)
    if seen.changed and seen.is_by_chance:
        yield [_run(seen, "rerun", "candidate"), *_seeds(seen, 2, 3)]
    elif seen.changed:
        yield from _against_rounding(seen, 3, 4, confirms=True)
    if seen.changed and not _has_a_cause(seen) and all(j.is_noisy for j in seen.changed):
        yield _against_branches(seen)
    if seen.changed and not _has_a_cause(seen) and first_change(seen) > start + EVENTS_IN_A_STEP:
        yield _replay(seen, 2, first_change(seen))
    if seen.changed and not _has_a_cause(seen):
        yield _replay(seen, 3, first_change(seen), in_program=True)


def _missing(seen: Comparison, stages: Iterator[Stage]) -> Stage:
    lacking = (
        [r for r in stage if r.purpose not in seen.pair.of(r.side).watches] for stage in stages
    )
    return next(filter(None, lacking), [])


def _may_be_the_kernels(seen: Comparison) -> bool:
    """Tells whether a repeat first differs by a little, and in something that torch computed."""
    repeats = (sample.computation for sample in seen.controls("repeat") if sample.computation)
    first = next((tensors.first_difference(seen.old, repeat) for repeat in repeats), None)
    return bool(first and first[1] < HORIZON and not first[0].stream.startswith(("inp", "wei")))


def _settled(pair: Pair, extra: dict[str, Any]) -> tuple[Comparison, Stage]:
    seen = Comparison(pair, extra)
    if missing := _missing(seen, _first_stages(seen)):
        return seen, missing
    if "deterministic" not in extra and _may_be_the_kernels(seen):
        # Only the strict mode makes attention repeat, and it refuses some operators.
        for mode in ("deterministic algorithms", "deterministic algorithms where possible"):
            other, missing = _settled(pair, {**extra, "deterministic": mode})
            if missing or other.is_observed:
                return other, missing
    if not seen.is_observed or (missing := _missing(seen, _later_stages(seen))):
        return seen, missing
    wants_values = "values" not in extra and seen.baseline.computation and not seen.is_operators
    if wants_values and not seen.changed and (seen.lacks_results or seen.may_only_echo):
        other, missing = _settled(pair, {**extra, "values": None})
        return (other, missing) if missing or other.is_observed else (seen, [])
    return seen, []


def comparison_of(pair: Pair) -> tuple[Comparison, Stage]:
    """Returns the comparison that decides, and the runs that it lacks."""
    if "comparison" not in pair.memo:
        is_observed = any(name.startswith(OBSERVED) for name in pair.baseline.watches)
        if pair.run.is_gated and (is_observed or not pair.run.finished):
            pair.memo["comparison"] = _settled(pair, _at_first(pair.workload))
        else:
            pair.memo["comparison"] = Comparison(pair), []
    found: tuple[Comparison, Stage] = pair.memo["comparison"]
    return found
