"""Reads the workload's process tree from /proc. Where there is no /proc, the tree is empty."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import sys
import time
from typing import NamedTuple

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
FIRST_RANDOM_PORT = 32768
SHORTEST_SOLO_S = 0.2  # below it, the allowances for ticks and handshakes are too large a share


class Process(NamedTuple):
    pid: int
    state: str
    parent: int
    group: int
    cpu_s: float
    resident_bytes: int


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def ids(folder: str = "/proc") -> set[int]:
    with contextlib.suppress(OSError):
        return set(map(int, filter(str.isdigit, os.listdir(folder))))
    return set()


def _read(folder: str, pids: set[int]) -> list[Process]:
    found = []
    for pid in sorted(pids):
        with contextlib.suppress(OSError, IndexError), open(f"{folder}/{pid}/stat", "rb") as file:
            stat = file.read().rpartition(b")")[2].split()
            cpu_s = sum(map(int, stat[11:15])) / os.sysconf("SC_CLK_TCK")
            resident = int(stat[21]) * os.sysconf("SC_PAGE_SIZE")
            state, parent, group = stat[0].decode(), int(stat[1]), int(stat[2])
            found.append(Process(pid, state, parent, group, cpu_s, resident))
    return found


def descendants(among: set[int] | None = None) -> list[Process]:
    everyone = _read("/proc", ids() if among is None else among)
    found: list[Process] = []
    parents = {os.getpid()}
    while parents:
        children = [process for process in everyone if process.parent in parents]
        found += children
        parents = {child.pid for child in children}
    return [process for process in found if process.state != "Z"]


def is_running(pid: int) -> bool:
    """Tells whether any of its threads is on a core, or in line for one."""
    threads = f"/proc/{pid}/task"
    return any(thread.state == "R" for thread in _read(threads, ids(threads)))


def is_a_librarys_helper(pid: int) -> bool:
    """Tells whether it is a helper, like torch's compile pool, which does the user no work."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        program = b" ".join(file.read().split(b"\0")[:3])
        is_ours = os.fsencode(os.path.dirname(__file__)) in program
        return not is_ours and bool(re.search(rb"-packages/|resource_tracker|forkserver", program))
    return True


def private_bytes(pid: int) -> int:
    """Returns the memory that it has written to and shares with no one, not even by a fork."""
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/smaps_rollup") as rollup:
        return 1024 * int(rollup.read().split("Private_Dirty:")[1].split()[0])
    return 0


def sockets(pid: int) -> set[str]:
    """Returns the inodes of the sockets that it has open."""
    found = set()
    for descriptor in ids(folder := f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            found.update(re.findall(r"^socket:\[(\d+)", os.readlink(f"{folder}/{descriptor}")))
    return found


def on_fixed_ports() -> set[str]:
    """Returns the inodes of the sockets that listen on a port which the kernel did not choose."""
    found = set()
    for name in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{name}") as table:
            listening = (row for row in map(str.split, table) if row[3] == "0A")
            found |= {row[9] for row in listening if int(row[1][-4:], 16) < FIRST_RANDOM_PORT}
    return found


def signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def kill_descendants() -> None:
    for _ in range(50):  # one of them may be forking as it dies
        left = descendants()
        if not left:
            return
        for process in left:
            with contextlib.suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)
        time.sleep(0.005)


class Effort(NamedTuple):
    """Counts what a process has done so far."""

    main_cpu_s: float
    all_cpu_s: float
    """This includes its other threads, and the children that it has waited for."""
    sleeps: int
    threads: int


NO_EFFORT = Effort(0, 0, 0, 1)


def effort(pid: int) -> Effort | None:
    """Returns the CPU time and sleeps so far, or None with other processes or without /proc."""
    tree = descendants()
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/schedstat") as schedstat:
        main_cpu_s = int(schedstat.read().split()[0]) / 1e9
        with open(f"/proc/{pid}/status") as status:
            sleeps = status.read().split("\nvoluntary_ctxt_switches:")[1].split()[0]
        threads = len(os.listdir(f"/proc/{pid}/task"))
        return Effort(main_cpu_s, tree[0].cpu_s, int(sleeps), threads) if len(tree) == 1 else None
    return None


def _alone(before: Effort, after: Effort) -> bool:
    main_cpu_s = after.main_cpu_s - before.main_cpu_s
    alone = after.all_cpu_s - before.all_cpu_s <= 1.01 * main_cpu_s + 0.02  # it comes in ticks
    return alone and main_cpu_s > SHORTEST_SOLO_S


def one_thread(before: Effort | None, after: Effort | None) -> bool:
    """Tells whether the main thread did all the work in between, and started no pool."""
    return bool(before and after and _alone(before, after) and after.threads <= before.threads)


def solo_cpu_s(before: Effort | None, after: Effort | None, turns: int) -> float | None:
    """Returns the CPU time in between, if one thread did all the work and slept only when stopped.

    Then the rest of its time on the clock was taken from it by other programs.
    """
    if not before or not after or not _alone(before, after):
        return None
    never_waited = after.sleeps - before.sleeps <= 1.01 * turns + 4  # with the handshakes
    return after.main_cpu_s - before.main_cpu_s if never_waited else None


def oom_kills() -> int:
    """Counts the processes that the kernel has killed for memory, on the whole machine."""
    with contextlib.suppress(OSError), open("/proc/vmstat") as vmstat:
        return sum(int(line.split()[1]) for line in vmstat if line.startswith("oom_kill "))
    return 0
