"""Runs a Python script, unmodified, as `__main__`."""

from __future__ import annotations

import importlib.machinery
import os
import sys
import threading
import types

from ..clock import Clock
from ..hooks import after_import, after_optimizer_steps


def load(name: str, path: str) -> tuple[types.ModuleType, types.CodeType]:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(path))
    loader = importlib.machinery.SourceFileLoader(name, path)
    return module, loader.source_to_code(loader.get_data(path), path)


def _is_pooled(thread: threading.Thread) -> bool:
    owners = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return any(str(owner).startswith(("concurrent.futures", "joblib")) for owner in owners)


def _count_optimizer_steps(clock: Clock) -> None:
    def count(*_: object) -> None:
        clock.record["steps"] += 1
        if clock.record["steps"] == clock.job.max_steps and os.getpid() == clock.pid:
            clock.cut()

    after_optimizer_steps(count)


def run(clock: Clock) -> None:
    module, code = load("__main__", clock.job.target)
    if clock.job.max_steps or clock.job.watched:
        after_import("torch", lambda _: _count_optimizer_steps(clock))
    after_import("torch", lambda _: clock.start())
    if not clock.job.wait_for_torch:
        clock.start()
    try:
        exec(code, module.__dict__)
    except SystemExit as stop:
        if stop.code not in (0, None):
            raise
    if os.getpid() != clock.pid:
        sys.exit(0)
    for thread in threading.enumerate():
        # An executor's idle threads only end when the interpreter does.
        if not (thread.daemon or thread is threading.current_thread() or _is_pooled(thread)):
            thread.join()
    clock.stop()
