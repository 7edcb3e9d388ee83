"""Looks at the workload's process tree now and then during a first run."""

from __future__ import annotations

import itertools
import os
import time
from typing import Any, NamedTuple

from . import processes

SHORTEST_GAP_S = 0.02
MAX_CPU_SHARE = 0.05
PEAK_WINDOW_S = 0.25  # CPU time comes in 10 ms ticks, so a shorter window is mostly rounding


class Look(NamedTuple):
    """Holds one reading of the process tree, taken at some moment between `began` and `ended`."""

    began: float
    ended: float
    cpu_s: float
    waiting: bool
    processes: int = 1
    escaped: bool = False
    worker_bytes: int = 0


def cpu_use(looks: list[Look], start: float, end: float) -> dict[str, float]:
    """Returns the cores in use on the clock, and the share of looks that found all asleep."""
    looks = [look for look in looks if start <= look.began and look.ended <= end]
    # A child's time is missing from when it ends until its parent has waited for it.
    totals = itertools.accumulate((look.cpu_s for look in looks), max)
    looks = [look._replace(cpu_s=cpu_s) for look, cpu_s in zip(looks, totals)]
    use = {}
    if len(looks) >= 3:
        use["waiting_share"] = sum(look.waiting for look in looks) / len(looks)
    marks = looks[:1]
    for look in looks:
        if look.began - marks[-1].ended >= PEAK_WINDOW_S:
            marks.append(look)

    def cores(first: Look, last: Look) -> float:
        return (last.cpu_s - first.cpu_s) / (last.ended - first.began)

    if len(marks) > 1:
        use["cpu_mean"] = cores(marks[0], marks[-1])
        use["cpu_peak"] = max(use["cpu_mean"], *map(cores, marks, marks[1:]))
    return use


class ProcessMonitor:
    def __init__(self, group: int, strangers: set[int], guests: str, room: float | None) -> None:
        """`strangers` were there before the workload. To read thousands would make looks rare.

        The folder `guests` names the processes that report their own memory.
        """
        self.guests = guests
        self.group = group
        self.strangers = strangers
        self.next_look = 0.0
        self.looks: list[Look] = []
        self.room_bytes = room
        self.peak_bytes = 0
        self.sockets: set[str] = set()
        self.listens = False

    @property
    def must_give_way(self) -> bool:
        """Beside another run, it could exhaust the memory or reach the other side's server."""
        return self.room_bytes is not None and (self.listens or self.peak_bytes > self.room_bytes)

    def look(self) -> None:
        began, own_cpu_s = time.monotonic(), time.process_time()
        present = processes.ids()
        self.strangers &= present  # an id can be used again
        if tree := processes.descendants(present - self.strangers):
            self.peak_bytes = max(self.peak_bytes, sum(p.resident_bytes for p in tree))
            sockets = {socket for process in tree for socket in processes.sockets(process.pid)}
            if sockets - self.sockets:
                self.listens |= bool(sockets & processes.on_fixed_ports())
            self.sockets = sockets
            own = {str(self.group), *os.listdir(self.guests)}
            workers = (process.pid for process in tree if str(process.pid) not in own)
            look = Look(
                began,
                ended=time.monotonic(),
                cpu_s=sum(process.cpu_s for process in tree),
                waiting=not any(processes.is_running(process.pid) for process in tree),
                processes=len(tree),
                escaped=any(process.group != self.group for process in tree),
                worker_bytes=sum(map(processes.private_bytes, workers)),
            )
            self.looks.append(look)
        cost_s = time.process_time() - own_cpu_s
        self.next_look = began + max(SHORTEST_GAP_S, cost_s / MAX_CPU_SHARE)

    def usage(self, start: float, end: float) -> dict[str, Any]:
        timed = [look for look in self.looks if start <= look.began <= end]
        return {
            "peak_resident_bytes": self.peak_bytes or None,
            "listens": self.listens,
            "worker_bytes": max((look.worker_bytes for look in timed), default=0),
            "processes": max((look.processes for look in timed), default=0),
            "escaped": any(look.escaped for look in timed),
            **cpu_use(self.looks, start, end),
        }
