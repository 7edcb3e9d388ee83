"""Runs torch.profiler in short windows, so that a long script needs no more memory."""

from __future__ import annotations

import base64
import gzip
import json
import os
import signal
import time
from types import FrameType
from typing import Any

from ..clock import Clock
from ..places import in_scratch
from . import Instrument

WINDOW_CPU_S = 0.25
RETRY_CPU_S = 0.005
KEPT_TRACE_EVENTS = 50_000
MAX_SHAPES = 5_000
DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")


def _shapes(event: dict[str, Any]) -> str:
    dims = event.get("args", {}).get("Input Dims", [])
    tensors = [shape for shape in dims if shape and all(isinstance(n, int) for n in shape)]
    return ", ".join("x".join(map(str, shape)) for shape in tensors[:4])


def _in_backward(frame: FrameType | None) -> bool:
    """The autograd engine restores the profiler's old state when it returns."""
    while frame:
        if frame.f_code.co_filename.endswith(os.path.join("autograd", "__init__.py")):
            return True
        frame = frame.f_back
    return False


class Profiler(Instrument):
    """Starting torch's profiler opens the GPU's driver, even for the CPU's activities alone.

    A forked child could then not use CUDA, and the script could no longer choose its cards. So
    with the option `waits_for_cuda` it starts once the script has started CUDA, or trains without.
    """

    def __init__(self, clock: Clock, options: dict[str, bool] | None) -> None:
        super().__init__(clock, options)
        self.waits_for_cuda = bool(options and options["waits_for_cuda"])
        self.torch: Any = None
        self.profiler: Any = None
        self.file = in_scratch(f"window-{clock.pid}.json")
        self.totals: dict[tuple[str, str, bool], list[float]] = {}
        self.trace: list[dict[str, Any]] = []
        self.seconds = 0.0

    def attach(self, torch: Any) -> None:
        self.torch = torch
        if not self.waits_for_cuda:
            self._open()  # the first use is slow
            self.profiler.stop()

    def start(self) -> None:
        if not self.torch:
            return
        # A signal's handler runs on the main thread, which owns the profiler.
        signal.signal(signal.SIGPROF, self._on_timer)
        if not self.waits_for_cuda or self.clock.is_on_gpu() or self.clock.record["steps"]:
            self._open()
        signal.setitimer(signal.ITIMER_PROF, WINDOW_CPU_S if self.profiler else RETRY_CPU_S)

    def stop(self) -> dict[str, object]:
        if self.torch:
            signal.signal(signal.SIGPROF, signal.SIG_IGN)
        if not self.profiler:
            return {}
        self._close()
        operators = [
            {"name": name, "shapes": shapes, "kernel": kernel, "calls": calls, "seconds": us / 1e6}
            for (name, shapes, kernel), (calls, us) in self.totals.items()
        ]
        trace = gzip.compress(json.dumps({"traceEvents": self.trace}).encode(), 3)
        return {
            "profile": {"seconds": self.seconds, "operators": operators},
            "attachment": base64.b64encode(trace).decode(),
        }

    def _on_timer(self, _: int, frame: FrameType | None) -> None:
        if _in_backward(frame) or self.clock.is_capturing():
            signal.setitimer(signal.ITIMER_PROF, RETRY_CPU_S)
            return
        if self.profiler:
            self._close()
        self.start()

    def _open(self) -> None:
        kinds = self.torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if self.clock.is_on_gpu() else [kinds.CPU]
        self.profiler = self.torch.profiler.profile(activities=activities, record_shapes=True)
        self.profiler.start()
        self.began = time.monotonic()

    def _close(self) -> None:
        self.clock.synchronise()
        self.seconds += time.monotonic() - self.began
        self.profiler.stop()
        self.profiler.export_chrome_trace(self.file)
        with open(self.file, errors="replace") as file:
            events = json.load(file, strict=False)["traceEvents"]
        events = [event for event in events if event.get("ph") == "X"]
        self.trace += events[: KEPT_TRACE_EVENTS - len(self.trace)]
        self._add_own_times([event for event in events if event.get("cat") == "cpu_op"])
        for event in events:
            if event.get("cat") in DEVICE_CATEGORIES:
                self._count(event, kernel=True)

    def _add_own_times(self, operators: list[dict[str, Any]]) -> None:
        """Counts each operator's time, less that of the operators that it calls."""
        callers: list[tuple[Any, float, list[float]]] = []
        for event in sorted(operators, key=lambda e: (str(e["tid"]), e["ts"], -e["dur"])):
            while callers and (callers[-1][0] != event["tid"] or callers[-1][1] <= event["ts"]):
                callers.pop()
            if callers:
                callers[-1][2][1] -= event["dur"]
            callers.append((event["tid"], event["ts"] + event["dur"], self._count(event, False)))

    def _count(self, event: dict[str, Any], kernel: bool) -> list[float]:
        key = (event["name"], _shapes(event), kernel)
        if key not in self.totals and len(self.totals) >= MAX_SHAPES:
            key = (event["name"], "other shapes", kernel)
        total = self.totals.setdefault(key, [0, 0.0])
        total[0] += 1
        total[1] += event["dur"]
        return total


INSTRUMENT = Profiler
