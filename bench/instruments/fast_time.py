"""Makes the program's clocks run fast, to show which printed numbers come from them."""

from __future__ import annotations

import os
import sys
import time
from typing import Any, Callable

from ..clock import Clock
from . import Instrument

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_BENCH = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _hurried(read: Callable[[], Any], factor: int) -> Callable[..., Any]:
    origin = read()

    def hurried(*_: object) -> Any:
        caller = sys._getframe(1).f_code.co_filename
        # Timeouts in the standard library, and our own clock, keep the true time.
        is_standard = caller.startswith(_STANDARD_LIBRARY) and "-packages" not in caller
        keeps_time = caller.startswith(_BENCH) or (is_standard and "timeit" not in caller)
        return read() if keeps_time else origin + (read() - origin) * factor

    return hurried


def hurry(clock: Clock, factor: int) -> Instrument:
    for name in (name + unit for name in _CLOCKS for unit in ("", "_ns")):
        if hasattr(time, name):
            setattr(time, name, _hurried(getattr(time, name), factor))
    return Instrument(clock, factor)


INSTRUMENT = hurry
