"""Finds a script's steps, and notes when each ends. That costs a few microseconds.

A step is an optimizer's. A script without an optimizer steps with each call of its first model.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from . import cores
from .clock import Clock, resident_bytes
from .gpu_memory import ends_a_window
from .hooks import after_optimizer_steps, before_call
from .instruments import Instrument
from .phases import WARM_UP_STEPS

MIN_STEPS_BEFORE_A_CUT = 10
MAX_MARKS = 200_000


class StepTimer(Instrument):
    def __init__(self, clock: Clock) -> None:
        super().__init__(clock, None)
        self.count = 0
        self.marks: list[float] = []
        self.cards: list[int | None] = []
        self.gpu_marks: list[list[Any]] = []
        self.levels: list[tuple[int, int]] = []
        self.model: Any = None
        self.hooks: list[Any] = []
        self.record: dict[str, Any] = {"kind": "calls", "is_cut": False}
        self.rotation = None if clock.job.seat is None else cores.Rotation(clock.job.seat)
        self.first_effort = self.last_effort = self._effort()
        self.loops: Any = None
        if clock.job.ends_loops:
            from .loops import Loops  # late, since few samples need its imports

            self.loops = Loops()

    def attach(self, torch: Any) -> None:
        with contextlib.suppress(AttributeError):  # a torch without these has no steps to find
            self.modules = torch.nn.modules.module
            self.hooks.append(self.modules.register_module_forward_pre_hook(self._choose_model))
            before_call(torch.optim.Optimizer, "__init__", self._follow_optimizers)
            after_optimizer_steps(self._stepped)
            before_call(torch, "compile", self._stop_following_calls)  # dynamo would trace hooks

    def stop(self) -> dict[str, object]:
        steady = slice(WARM_UP_STEPS - 1, None)
        if len(self.gpu_marks) == len(self.marks[steady]) > 0:
            with contextlib.suppress(RuntimeError):  # a graph's capture kept us from waiting
                origin = self.marks[steady][0]
                self.marks[steady] = [origin + self._gpu_seconds(mark) for mark in self.gpu_marks]
                self.record["by_gpu"] = True
        self.record["effort"] = [b - a for a, b in zip(self.first_effort, self.last_effort)]
        pace = {**self.record, "marks": self.marks, "levels": self.levels}
        return {"pace": pace, **({"unreached": self.loops.unreached()} if self.loops else {})}

    def _effort(self) -> tuple[float, float, int]:
        """Returns the CPU time of this thread and of all, and how often this one has slept."""
        ours_s, moves = self.clock.observing_cpu_s, self.rotation.sleeps if self.rotation else 0
        return time.thread_time() - ours_s, time.process_time() - ours_s, cores.sleeps() - moves

    def _gpu_seconds(self, mark: list[Any]) -> float:
        """A step has ended when the last of its cards has got there."""
        pairs = zip(self.gpu_marks[0], mark)
        return float(max(first.elapsed_time(event) for first, event in pairs)) / 1e3

    def _stop_following_calls(self, *_: object, **__: object) -> None:
        while self.hooks:
            self.hooks.pop().remove()

    def _follow_optimizers(self, *_: object, **__: object) -> None:
        self._stop_following_calls()
        if self.record["kind"] == "calls" and not self.record["is_cut"]:
            self.record["kind"], self.count = "steps", 0
            del self.marks[:], self.gpu_marks[:], self.levels[:]

    def _choose_model(self, module: Any, inputs: Any) -> None:
        if self.hooks and self.model is None and next(module.parameters(), None) is not None:
            self.model = module
            self._stop_following_calls()
            self.hooks.append(self.modules.register_module_forward_hook(self._called))

    def _called(self, module: Any, *_: object) -> None:
        if module is self.model:
            self._count(self.clock.job.max_calls, may_evaluate=True)

    def _stepped(self, *_: object) -> None:
        self.clock.record["steps"] += 1
        self._count(self.clock.job.max_steps)

    def _count(self, most: int | None, may_evaluate: bool = False) -> None:
        if os.getpid() != self.clock.pid or self.clock.is_ours or self.clock.is_capturing():
            return
        self.count += 1
        if not self.record["is_cut"]:
            self._mark(most)
            if self.loops and (self.record["is_cut"] or self.clock.job.watched):
                self.loops.see_step(ends=self.record["is_cut"])
        # Later steps are not timed. A later loop of calls may be an evaluation, and gets as many.
        elif self.loops:
            self.loops.see_step(ends=not may_evaluate or self.count >= 2 * (most or 0))

    def _mark(self, most: int | None) -> None:
        if self.count == WARM_UP_STEPS:
            self.clock.wait_for_the_others()
            self.cards = self.clock.cards()
            self.first_effort = self._effort()
        if self.count <= MAX_MARKS:
            self._note_the_time()
        self.clock.gpu_memory.step(self.count)
        if ends_a_window(self.count):
            in_use = resident_bytes() + self.clock.gpu_memory.allocated_bytes()
            self.levels.append((self.count, in_use))
        longest_s = self.clock.job.longest_s
        is_long = longest_s and self.clock.now() - self.marks[0] > longest_s
        if self.count == most or (is_long and self.count >= MIN_STEPS_BEFORE_A_CUT):
            self.record["is_cut"] = True
            if not self.loops:
                self.clock.cut()
        if self.count > WARM_UP_STEPS:
            self.clock.end_turn_if_due()
        if self.rotation:
            began = time.monotonic()
            self.rotation.move_if_due()
            self.clock.observing_s += time.monotonic() - began

    def _note_the_time(self) -> None:
        self.marks.append(self.clock.now())
        self.last_effort = self._effort()
        if self.count >= WARM_UP_STEPS and self.cards:
            # The host runs ahead of the GPU. An event is timed when the queue gets to it.
            cuda = self.clock.torch.cuda
            self.gpu_marks.append([cuda.Event(enable_timing=True) for _ in self.cards])
            for card, event in zip(self.cards, self.gpu_marks[-1]):
                event.record(cuda.current_stream(card))
