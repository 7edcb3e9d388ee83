"""Decides from their first runs how the rows of a round share the machine."""

import math
import re
import statistics

import psutil

from torchmatrix.analysis.phases import has_telling_steps
from torchmatrix.basics.model import Model
from torchmatrix.config.matrix import Workload
from torchmatrix.facts.host import Host
from torchmatrix.measure import output
from torchmatrix.measure.sampler import AtOnce
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Cut
from torchmatrix.records.samples import Sample
from torchmatrix.records.usage import Usage

# Shorter turns cancel more noise, but each begins with cold caches, which costs 1 to 2 ms.
SHORTEST_TURN_S = 0.02
LONGEST_TURN_S = 0.05
TURNS_IN_A_SAMPLE = 20
# In a window, turns of 20 ms read a true 5% as 4.2%, and were no more precise than those of 50.
TURNS_IN_A_WINDOW = 4
WINDOW_S = 0.5
MIN_STEPS_IN_A_WINDOW = 6
GPU_TURN_S = 0.15
CUDA_CONTEXT_BYTES = 600e6
MAX_MEMORY_SHARE = 0.6
MAX_FREE_SHARE = 0.8
MAX_AT_ONCE = 4
MAX_WAITING_SHARE = 0.25
COLLISION = "the rows need the same port, file, lock or GPU"
_HELD = re.compile(
    "(?i)already in use|EADDRINUSE|FileExistsError|is locked|BlockingIOError"
    "|busy or unavailable|CUDA out of memory"  # a GPU in exclusive mode, or a full one
)


class Schedule(Model):
    turns: bool
    turn_s: float = LONGEST_TURN_S
    at_steps: bool = False
    """The rows end their turns themselves, at the end of a step."""
    one_core: bool = False
    at_once: AtOnce = "never"
    """Rows run side by side where no time is judged: before their steady steps, or always."""
    why_whole: str | None = None
    caveat: str | None = None


class Sharing(Model):
    """Holds the terms on which an uncounted run goes on beside others."""

    room_bytes: float
    env: dict[str, str]


def _room_bytes(usages: list[Usage], host: Host) -> float:
    peaks = sum(usage.peak_resident_bytes or 0 for usage in usages)
    return MAX_MEMORY_SHARE * (host.memory_limit_bytes or host.memory_bytes) - peaks


def _against_turns(usages: list[Usage], host: Host) -> str | None:
    if not host.system.startswith("Linux") or any(usage.escaped for usage in usages):
        return "some of its processes cannot be stopped"
    if _room_bytes(usages, host) < 0:
        return "together the rows would need over 60% of the memory"
    if any((usage.waiting_share or 0) > MAX_WAITING_SHARE for usage in usages):
        return "it waits on sleep or I/O, which go on while a process is stopped"
    return None


def _steps(pilot: Sample) -> int:
    return pilot.phases.steady_steps if pilot.phases else pilot.steps


def _on_a_gpu(wish: str, rows: list[PlannedRow], pilots: list[Sample], host: Host) -> Schedule:
    used = {uuid for pilot in pilots for uuid in pilot.gpus}
    gpus = [gpu for row in rows for gpu in row.gpus_on(host)]
    cards = [gpu.memory_bytes for gpu in gpus if gpu.uuid in used or not used]
    needed = sum((pilot.reserved_bytes or 0) + CUDA_CONTEXT_BYTES for pilot in pilots)
    if wish == "auto":
        reason = "on a GPU, turns are not the default yet (`schedule: turns` takes them)"
    elif not all(map(_steps, pilots)):
        reason = "on a GPU a turn ends with a step, and no steps were found"
    elif any(len(pilot.workers) > 1 for pilot in pilots):
        reason = "on a GPU a turn ends with a step, and only one of its ranks would stop there"
    elif needed > min(filter(None, cards), default=needed):
        reason = "the rows do not fit on the GPU together"
    else:
        caveat = "takes turns at step boundaries, as asked. They have not been shown on a real GPU."
        return Schedule(turns=True, turn_s=GPU_TURN_S, at_steps=True, caveat=caveat)
    return Schedule(turns=False, why_whole=reason)


def _of_a_service(rows: list[PlannedRow], usages: list[Usage], host: Host) -> Schedule:
    """A turn that ended within a request would add to its latency, so each ends between two."""
    if any(row.device != "cpu" for row in rows) or _room_bytes(usages, host) < 0:
        return Schedule(turns=False, why_whole="its servers may not fit in the memory together")
    return Schedule(turns=True, at_steps=True, at_once="start-up")


def decide(
    wish: str,
    rows: list[PlannedRow],
    pilots: list[Sample],
    host: Host,
    is_gated: bool = False,
    has_window: bool = False,
) -> Schedule:
    usages = [pilot.usage or Usage() for pilot in pilots]
    if wish == "whole" or len(rows) < 2:
        return Schedule(turns=False)
    if any(pilot.requests for pilot in pilots):
        return _of_a_service(rows, usages, host)
    if any(len(pilot.workers) > 1 for pilot in pilots) and wish == "auto":
        return Schedule(turns=False, why_whole="its ranks wait for each other, and share a port")
    if any(row.device != "cpu" for row in rows):
        return _on_a_gpu(wish, rows, pilots, host)
    if (reason := _against_turns(usages, host)) and wish == "auto":
        return Schedule(turns=False, why_whole=reason)
    is_parallel = any(usage.processes > 1 or (usage.cpu_peak or 0) > 1.2 for usage in usages)
    steady = [p.phases for p in pilots if p.phases and has_telling_steps(p)]
    trains = is_gated and len(steady) == len(pilots)
    at_once = trains and _fitting(rows, pilots, host) >= len(rows)
    judged_s = [own.steady_s for own in steady] if trains else [p.seconds or 0 for p in pilots]
    turns = TURNS_IN_A_WINDOW if has_window else TURNS_IN_A_SAMPLE
    turn_s = min(max(min(judged_s) / turns, SHORTEST_TURN_S), LONGEST_TURN_S)
    is_solo = at_once and all(own.is_solo for own in steady)
    return Schedule(
        turns=True,
        turn_s=2 * turn_s if is_parallel else turn_s,  # several threads take longer to wake
        one_core=not is_parallel and (is_solo or all(usage.one_thread for usage in usages)),
        at_once="start-up" if at_once else "never",
        caveat=reason and f"takes turns as asked, but its times may be wrong: {reason}.",
    )


def window_for(baseline: Sample, pilots: list[Sample]) -> Cut | None:
    """Returns the step up to which a short round runs, if steady steps decide the speed."""
    every = [pilot.phases for pilot in pilots if pilot.phases and has_telling_steps(pilot)]
    if not (own := baseline.phases) or [p.kind for p in every] != [own.kind] * len(pilots):
        return None
    steady_s = (own.is_solo and own.steady_cpu_s) or own.steady_s
    steps = max(MIN_STEPS_IN_A_WINDOW, math.ceil(WINDOW_S * own.steady_steps / steady_s))
    count = min(own.count - own.steady_steps + steps, *(phases.count for phases in every))
    return Cut(kind=own.kind, count=count)


def _fitting(rows: list[PlannedRow], pilots: list[Sample], host: Host) -> int:
    """Counts the runs that fit side by side, by what these used. Without any, it tries two."""
    usages = [pilot.usage or Usage() for pilot in pilots]
    may_collide = any(len(pilot.workers) > 1 for pilot in pilots) or any(u.listens for u in usages)
    if may_collide or not host.system.startswith("Linux") or any(r.device != "cpu" for r in rows):
        return 1
    cores = max((round(usage.cpu_mean or 1) for usage in usages), default=host.cores // 2)
    peak = 1.5 * max((usage.peak_resident_bytes or 1 for usage in usages), default=1)
    return max(1, min(host.cores // max(1, cores), int(_free_bytes(host) / peak), MAX_AT_ONCE))


def untimed_at_once(
    workload: Workload, rows: list[PlannedRow], pilots: list[Sample], host: Host
) -> int:
    """Suites run one at a time, since a collision would only show as a failing test."""
    return 1 if workload.traits.is_suite else _fitting(rows, pilots, host)


def _free_bytes(host: Host) -> float:
    return min(_room_bytes([], host), MAX_FREE_SHARE * psutil.virtual_memory().available)


def sharing(rows: list[PlannedRow], count: int, host: Host) -> Sharing | None:
    if count < 2:
        return None
    # With more threads than cores, one that spins keeps the one that it waits for from running.
    is_crowded = count * max(row.threads or 1 for row in rows) > host.cores
    env = {"OMP_WAIT_POLICY": "PASSIVE"} if is_crowded else {}
    return Sharing(room_bytes=_free_bytes(host) / count, env=env)


def has_collided(log: str) -> bool:
    return bool(_HELD.search(log))


def _is_own_time(name: str, workload: Workload, sample: Sample, pilot: Sample) -> bool:
    """Goes by its name, or by a declared number that does not repeat on the first run's seed."""
    if name not in workload.metrics:  # times are only picked from the output if they are declared
        return not workload.traits.prints and output.is_time(name)
    differs = sample.seed == pilot.seed and sample.metrics[name] != pilot.metrics.get(name)
    return differs or output.is_time(name)


def own_times(workload: Workload, sample: Sample, pilot: Sample) -> list[str]:
    return [name for name in sample.metrics if _is_own_time(name, workload, sample, pilot)]


def turn_lengths(schedule: Schedule, earlier: dict[str, list[float]]) -> dict[str, float]:
    """Follows the rows' times so far, so that none is left to finish alone."""
    typical = {name: statistics.median(times) for name, times in earlier.items() if times}
    if len(typical) < len(earlier):
        return dict.fromkeys(earlier, schedule.turn_s)
    shortest = min(typical.values())
    return {
        name: schedule.turn_s * min(seconds / shortest, 10) for name, seconds in typical.items()
    }
