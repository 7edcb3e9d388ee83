"""Finds a script's steps, and notes when each ends. That costs one reading of the clock.

A step is an optimizer's. A script without an optimizer steps with each call of its first model.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from .clock import Clock, peak_resident_bytes
from .hooks import after_optimizer_steps, before_call
from .phases import WARM_UP_STEPS

LEAST_STEPS_BEFORE_A_CUT = 10
MOST_MARKS = 200_000


class Pace:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.count = 0
        self.marks: list[float] = []
        self.peaks: list[tuple[int, int]] = []
        self.model: Any = None
        self.hooks: list[Any] = []
        self.has_waited = False
        self.record = {"kind": "calls", "marks": self.marks, "peaks": self.peaks, "is_cut": False}
        clock.record["pace"] = self.record

    def attach(self, torch: Any) -> None:
        with contextlib.suppress(AttributeError):  # a torch without these has no steps to find
            self.modules = torch.nn.modules.module
            self.hooks.append(self.modules.register_module_forward_pre_hook(self._choose_model))
            before_call(torch.optim.Optimizer, "__init__", self._follow_optimizers)
            after_optimizer_steps(self._stepped)
            before_call(
                torch, "compile", self._stop_following_calls
            )  # dynamo would trace the hooks

    def _stop_following_calls(self, *_: object, **__: object) -> None:
        while self.hooks:
            self.hooks.pop().remove()

    def _follow_optimizers(self, *_: object, **__: object) -> None:
        self._stop_following_calls()
        if self.record["kind"] == "calls":
            self.record["kind"], self.count = "steps", 0
            del self.marks[:], self.peaks[:]

    def _choose_model(self, module: Any, inputs: Any) -> None:
        if self.hooks and self.model is None and next(module.parameters(), None) is not None:
            self.model = module
            self._stop_following_calls()
            self.hooks.append(self.modules.register_module_forward_hook(self._called))

    def _called(self, module: Any, *_: object) -> None:
        if module is self.model:
            self._mark(self.clock.job.max_calls)

    def _stepped(self, *_: object) -> None:
        self.clock.record["steps"] += 1
        self._mark(self.clock.job.max_steps)

    def _mark(self, most: int | None) -> None:
        if os.getpid() != self.clock.pid or self.clock.is_ours:
            return
        self.count += 1
        if self.count == WARM_UP_STEPS and not self.has_waited:
            self.has_waited = True
            self.clock.wait_for_the_others()
        if self.count <= MOST_MARKS:
            self.marks.append(time.monotonic())
        if self.count % max(1, 2 ** (self.count.bit_length() - 4)) == 0:  # eight in each doubling
            self.peaks.append((self.count, peak_resident_bytes()))
        longest_s = self.clock.job.longest_s
        is_long = longest_s and time.monotonic() - self.marks[0] > longest_s
        if self.count == most or (is_long and self.count >= LEAST_STEPS_BEFORE_A_CUT):
            self.record["is_cut"] = True
            self.clock.cut()
