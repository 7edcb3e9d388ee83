"""Chooses the cores that a workload runs on while it takes turns. It only has effect on Linux."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from typing import NamedTuple

from . import processes

MIN_BUSY_SHARE = 0.2
ROTATION_S = 0.05


def sleeps() -> int:
    """Counts how often this thread has given up its core."""
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw


class Rotation:
    """Moves the calling thread from core to core, in step with the runs beside it.

    Cores differ in speed. On two shared ones this took the scatter between two equal runs from
    4.9% to 1.4%. The thread stays unbound, so the program sees nothing of it.
    """

    def __init__(self, seat: int) -> None:
        self.seat, self.tick = seat, 0
        self.sleeps = 0
        """This counts the sleeps that moves have caused, since the kernel counts a move as one."""

    def move_if_due(self) -> None:
        if (tick := int(time.monotonic() / ROTATION_S)) != self.tick and (cores := _allowed(0)):
            self.tick, self.sleeps = tick, self.sleeps - sleeps()
            _allow(0, {sorted(cores)[(self.seat + tick) % len(cores)]})
            _allow(0, cores)
            self.sleeps += sleeps()


def last_used(pid: int) -> int | None:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
        return int(stat.read().rpartition(b")")[2].split()[36])
    return None


def _allowed(thread: int) -> set[int]:
    with contextlib.suppress(OSError, AttributeError):
        return os.sched_getaffinity(thread)
    return set()


def _allow(thread: int, cores: set[int]) -> None:
    with contextlib.suppress(OSError, AttributeError):
        os.sched_setaffinity(thread, cores)


class Times(NamedTuple):
    running_s: float = 0
    queued_s: float = 0
    """It was ready to run, and another thread had its core."""


def times_by_thread(pid: int) -> dict[int, Times]:
    found = {}
    for thread in processes.ids(folder := f"/proc/{pid}/task"):
        with contextlib.suppress(OSError), open(f"{folder}/{thread}/schedstat") as schedstat:
            found[thread] = Times(*(int(ns) / 1e9 for ns in schedstat.read().split()[:2]))
    return found


def _cpu_s_by_thread(pid: int) -> dict[int, float]:
    return {thread: times.running_s for thread, times in times_by_thread(pid).items()}


def queued_share(pid: int, before: dict[int, Times]) -> float:
    """Returns how much of their time several busy threads have lost to other programs since."""
    spent = {
        thread: Times(*(now - then for now, then in zip(times, before.get(thread, Times()))))
        for thread, times in times_by_thread(pid).items()
    }
    least_s = MIN_BUSY_SHARE * max((times.running_s for times in spent.values()), default=0)
    busy = {thread: times for thread, times in spent.items() if times.running_s > least_s}
    cores = {core for thread in busy for core in _allowed(thread)}
    if not 1 < len(busy) <= len(cores):  # or they would queue on an idle machine
        return 0
    return sum(times.queued_s for times in busy.values()) / sum(map(sum, busy.values()))


def _has_children(pid: int, thread: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
        return bool(children.read())
    return False


class Placement:
    """Binds a stopped workload's threads. One that chose its own cores is left alone."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.cores = _allowed(0)
        self.cpu_s: dict[int, float] = {}
        self.bound: dict[int, set[int]] = {}

    def share(self, core: int) -> None:
        """Binds the workload to the core that all rows use, because cores differ in speed."""
        self.cpu_s = _cpu_s_by_thread(self.pid)
        if core in self.cores:
            self._bind({self.pid: {core}})

    def review(self, turn_s: float) -> None:
        """Gives each busy helper thread a core of its own, or two would spin on the same one.

        The main thread stays unbound, because libraries size their pools by its cores.
        """
        before, self.cpu_s = self.cpu_s, _cpu_s_by_thread(self.pid)
        least_s = MIN_BUSY_SHARE * turn_s
        busy = [t for t, cpu_s in self.cpu_s.items() if cpu_s - before.get(t, 0) > least_s]
        helpers = [thread for thread in busy if thread != self.pid]
        has_grown = bool(self.cpu_s.keys() - before.keys()) or any(
            _has_children(self.pid, thread) for thread in self.bound or helpers
        )
        if has_grown or (self.bound and not set(helpers) <= self.bound.keys()):
            self._release()
        elif not self.bound and len(helpers) + 1 == len(busy) == len(self.cores):
            self._bind({thread: {core} for thread, core in zip(helpers, sorted(self.cores)[1:])})

    def _bind(self, wanted: dict[int, set[int]]) -> None:
        if all(_allowed(thread) == self.cores for thread in wanted):
            self.bound = wanted
            for thread, cores in wanted.items():
                _allow(thread, cores)

    def _release(self) -> None:
        """Unbinds the threads, and those that have inherited their core since."""
        for process in processes.descendants() if self.bound else []:
            for thread in _cpu_s_by_thread(process.pid):
                if _allowed(thread) in self.bound.values():
                    _allow(thread, self.cores)
        self.bound = {}
