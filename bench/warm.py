"""Imports torch in the supervisor, which then forks each workload instead of starting a Python.

It forks straight after the import, when neither CUDA nor OpenMP has been used.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib
import json
import os
import signal
import sys
import tempfile
from typing import Callable, NoReturn

from .protocol import Job

_preloaded: list[str] = []
_set_by_imports: dict[str, str] = {}


class Forked(BaseException):
    """Takes the child out of the supervisor's frames, so that it can exit as any Python does."""


class Child:
    """Implements the part of Popen that a supervisor uses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.status: int | None = None

    def poll(self, options: int = os.WNOHANG) -> int | None:
        if self.status is None and (ended := os.waitpid(self.pid, options))[0]:
            is_killed = os.WIFSIGNALED(ended[1])
            self.status = -os.WTERMSIG(ended[1]) if is_killed else os.WEXITSTATUS(ended[1])
        return self.status

    def wait(self) -> int:
        return self.poll(0) or 0


def start_anew(job: Job) -> NoReturn:
    """Replaces this process by one with the workload's variables, which imports may read."""
    with tempfile.TemporaryFile("w+", dir=job.scratch) as file:
        json.dump([dataclasses.asdict(job), dict(os.environ)], file)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        # None of the user's code may run here, where no file is protected.
        env = {k: v for k, v in {**os.environ, **job.env}.items() if k != "PYTHONPATH"}
        bench = os.path.dirname(__file__)
        os.execve(sys.executable, [sys.executable, bench, "warm", str(file.fileno())], env)


def can_fork(job: Job, paths: list[str]) -> bool:
    """Tells whether a new Python with these paths would import the modules that are loaded here."""
    entries = (entry for path in filter(os.path.isdir, paths) for entry in os.scandir(path))
    names = {
        entry.name[:-3] if entry.name.endswith(".py") else entry.name
        for entry in entries
        if entry.name.endswith(".py") or os.path.exists(os.path.join(entry, "__init__.py"))
    }
    loaded = {*sys.modules, "sitecustomize", "usercustomize"} - {"__main__"}
    return bool(job.preload) and job.preload == _preloaded and not names & loaded


def fork(
    cwd: str, env: dict[str, str], paths: list[str], streams: list[int], enter: Callable[[], None]
) -> Child:
    """Raises Forked in the child."""
    if pid := os.fork():
        return Child(pid)
    try:
        for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
            os.dup2(descriptor, number)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(cwd)
        enter()
        os.environ.clear()
        os.environ.update({**env, **_set_by_imports})
        sys.path[:0] = map(os.path.abspath, paths)
        tempfile.tempdir = None
    except BaseException:
        os._exit(1)  # or there would be two supervisors
    raise Forked


def main() -> None:
    with open(int(sys.argv[2])) as file:
        fields, own = json.load(file)
    job, given = Job(**fields), dict(os.environ)
    gc.disable()  # it would take a fifth of the time
    with contextlib.suppress(Exception):  # each workload then gets a new Python
        _preloaded[:] = [importlib.import_module(name).__name__ for name in job.preload]
    gc.freeze()  # or each child would copy every page at its first collection
    gc.enable()
    _set_by_imports.update(os.environ.items() - given.items())
    os.environ.clear()
    os.environ.update(own)
    tempfile.tempdir = None
    importlib.import_module(".supervisor", __package__).serve(job)
