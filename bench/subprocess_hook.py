"""Gives a clock to each Python process that a command starts. merge.py joins their records."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import faulthandler
import itertools
import os
import re
import sys
import time
from typing import NoReturn

from . import isolation
from .clock import Clock, read_job
from .hooks import after_import, before_import
from .places import in_scratch
from .protocol import Job
from .step_timer import StepTimer

PATIENCE_AT_A_CUT_S = 10


def _claim(name: str) -> bool:
    """Returns True for the first process that asks."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(in_scratch("processes", name))
        return True
    return False


def _rank() -> int | None:
    given = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    return int(given) if given.isdigit() else None


def _spawned_as() -> str | None:
    """Returns the name that multiprocessing gave this process. It is only known after start-up."""
    process = sys.modules.get("multiprocessing.process")
    name = process.current_process().name if process else "MainProcess"
    return None if name == "MainProcess" else name


def _keep_output_apart(rank: int) -> None:
    """The ranks' lines would mix in another order each time."""
    for descriptor, stream in ((1, "stdout"), (2, "stderr")):
        if os.path.samestat(os.fstat(descriptor), os.stat(in_scratch(stream))):
            with open(in_scratch("processes", f"{rank}.{stream}"), "ab") as file:
                os.dup2(file.fileno(), descriptor)


class SubprocessClock(Clock):
    """The command is timed from outside. Only its first process to warm up waits for its turn."""

    def __init__(self, job: Job) -> None:
        program = os.path.basename(sys.argv[0])
        self.rank = _rank()
        self.number = next(n for n in itertools.count() if _claim(f"{n} of {program}"))
        self.leads = False
        super().__init__(job)
        self.file = in_scratch("processes", f"{self.pid}.json")
        self.record.update(pid=self.pid, prefix=sys.prefix)

    @property
    def seed(self) -> int:
        """Each process has its own, or the ranks would all draw the same data."""
        spawned = re.findall(r"\d+$", _spawned_as() or "")
        offset = int(spawned[0]) if spawned else self.number if self.rank is None else self.rank
        return self.job.seed + 100_003 * offset

    def is_a_worker(self, trains: bool) -> bool:
        return bool(self.job.runner or (_spawned_as() and not trains))

    def save(self) -> None:
        data = sys.modules.get("torch.utils.data")
        program = os.path.basename(sys.argv[0]) + f" {self.number + 1}" * bool(self.number)
        self.record.update(
            name=_spawned_as() or (program if self.rank is None else f"rank {self.rank}"),
            is_loader=bool(data and data.get_worker_info()),
        )
        super().save()

    def cut(self) -> NoReturn:
        """Ends the whole command, once the other ranks have got here too."""
        self.record["is_cut"] = True
        self.leave()
        _claim(f"cut {self.pid}")
        distributed = sys.modules.get("torch.distributed")
        has_ranks = distributed and distributed.is_available() and distributed.is_initialized()
        ranks = distributed.get_world_size() if distributed and has_ranks else 1
        deadline = time.monotonic() + PATIENCE_AT_A_CUT_S
        while time.monotonic() < deadline:
            if sum(name[:4] == "cut " for name in os.listdir(in_scratch("processes"))) >= ranks:
                break
            time.sleep(0.01)
        super()._tell(b"end\n")
        os._exit(0)

    def _tell(self, event: bytes) -> None:
        self.leads |= event == b"warm\n" and _claim("the lead")
        if self.leads and event in (b"warm\n", b"turn\n"):
            super()._tell(event)


def enter(began: float) -> None:
    if not os.path.exists(in_scratch("job.json")):
        return  # it has outlived its sample
    job = read_job()
    isolation.adapt_this_process(job.watched)
    if job.runner:
        if job.instruments.keys() & {"computation", "lines"} and not _claim("the launcher"):
            observing = {name: own for name, own in job.instruments.items() if name != "calls"}
            SubprocessClock(dataclasses.replace(job, instruments=observing)).follow_imports()
        return  # the launcher has the clock
    is_suite = "tests" in job.instruments
    if is_suite and "PYTEST_CURRENT_TEST" in os.environ:
        return  # a test started it, and may look at all that it does
    clock = SubprocessClock(job)
    _claim(str(clock.pid))
    if clock.rank is not None:
        _keep_output_apart(clock.rank)
    faulthandler.enable()
    if not (is_suite or job.serve):
        clock.add(StepTimer(clock))
    importing = clock.record["importing"] = []
    before_import("torch", lambda: importing.append(time.monotonic()))
    after_import("torch", lambda _: importing.append(time.monotonic()))
    clock.follow_imports()
    after_import("torch", lambda _: clock.start())
    clock.allow_hard_exit()
    atexit.register(clock.hasten_exit)  # the first to be registered runs last
    atexit.register(clock.leave)
    importing += [began, time.monotonic()]
