"""How the rows of a round share the machine, decided from their pilots."""

import re
import statistics

from torchmatrix.basics.model import Model
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.samples import Sample
from torchmatrix.records.usage import Usage

# Shorter turns cancel more noise, but each begins with cold caches, which costs 1 to 2 ms.
SHORTEST_TURN_S = 0.02
LONGEST_TURN_S = 0.05
TURNS_IN_A_SAMPLE = 20
MOST_MEMORY_SHARE = 0.6
MOST_SPARE_BYTES = 512 * 2**20
MOST_AT_ONCE = 4
MOST_WAITING_SHARE = 0.25
COLLISION = "the rows need the same port, file or lock"
_HELD = re.compile("(?i)already in use|EADDRINUSE|FileExistsError|is locked|BlockingIOError")


class Schedule(Model):
    turns: bool
    turn_s: float = LONGEST_TURN_S
    one_core: bool = False
    spare_bytes: int = 0
    """Memory that each row's supervisor warms for it."""
    why_whole: str | None = None
    caveat: str | None = None


def _room_bytes(usages: list[Usage], host: Host) -> float:
    peaks = sum(usage.peak_resident_bytes or 0 for usage in usages)
    return MOST_MEMORY_SHARE * (host.memory_limit_bytes or host.memory_bytes) - peaks


def _against_turns(rows: list[PlannedRow], usages: list[Usage], host: Host) -> str | None:
    if any(row.device != "cpu" for row in rows):
        return "on a GPU, queued kernels run on while a process is stopped"
    if not host.system.startswith("Linux") or any(usage.escaped for usage in usages):
        return "some of its processes cannot be stopped"
    if _room_bytes(usages, host) < 0:
        return "together the rows would need over 60% of the memory"
    if any((usage.waiting_share or 0) > MOST_WAITING_SHARE for usage in usages):
        return "it waits on sleep or I/O, which go on while a process is stopped"
    return None


def decide(wish: str, rows: list[PlannedRow], pilots: list[Sample], host: Host) -> Schedule:
    usages = [pilot.usage or Usage() for pilot in pilots]
    if wish == "whole" or len(rows) < 2:
        return Schedule(turns=False)
    if (reason := _against_turns(rows, usages, host)) and wish == "auto":
        return Schedule(turns=False, why_whole=reason)
    # Twice the growth, because the kernel does not hand out just the pages that were freed last.
    wanted = 2 * max((pilot.memory_bytes or 0 for pilot in pilots), default=0)
    spare = min(wanted, MOST_SPARE_BYTES, _room_bytes(usages, host) / len(rows))
    turn_s = min((pilot.seconds or 0 for pilot in pilots), default=0) / TURNS_IN_A_SAMPLE
    turn_s = min(max(turn_s, SHORTEST_TURN_S), LONGEST_TURN_S)
    is_parallel = any(usage.processes > 1 or (usage.cpu_peak or 0) > 1.2 for usage in usages)
    return Schedule(
        turns=True,
        turn_s=2 * turn_s if is_parallel else turn_s,  # several threads take longer to wake
        one_core=not is_parallel and all(usage.one_thread for usage in usages),
        spare_bytes=max(0, int(spare)),
        caveat=reason and f"takes turns as asked, but its times may be wrong: {reason}.",
    )


def untimed_at_once(rows: list[PlannedRow], pilots: list[Sample], host: Host) -> int:
    """How many uncounted runs fit side by side. Watching may take twice the memory."""
    usages = [pilot.usage or Usage() for pilot in pilots]
    if not rows or any(row.device != "cpu" for row in rows):
        return 1
    cores = max(max(row.threads or 1 for row in rows), *(usage.processes for usage in usages))
    peak = 2 * max(usage.peak_resident_bytes or 1 for usage in usages)
    return max(1, min(host.cores // cores, int(_room_bytes([], host) / peak), MOST_AT_ONCE))


def collided(sample: Sample) -> bool:
    """Whether it failed over something that rows cannot hold at once, as they do under turns."""
    return bool(
        sample.schedule == "turns" and sample.failure and _HELD.search(sample.failure.message)
    )


def turn_lengths(schedule: Schedule, earlier: dict[str, list[float]]) -> dict[str, float]:
    """In proportion to the rows' times so far, so that none is left to finish alone."""
    typical = {name: statistics.median(times) for name, times in earlier.items() if times}
    if len(typical) < len(earlier):
        return dict.fromkeys(earlier, schedule.turn_s)
    shortest = min(typical.values())
    return {
        name: schedule.turn_s * min(seconds / shortest, 10) for name, seconds in typical.items()
    }
