"""Measures torch's peak memory on all cards, without the workspaces that autotuners try out.

The peak is read over windows of whole steps, and reset after each. A window counts if it follows
the warm-up and no autotuner ran in it, as one does again for each new shape. The program's own
resets lose nothing, and it reads the peaks that it would read without ours.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections import Counter
from typing import Any, Callable, Iterator

from .hooks import after_import, before_call
from .phases import WARM_UP_STEPS

ALLOCATED, RESERVED = KINDS = ("allocated_bytes", "reserved_bytes")


def ends_a_window(step: int) -> bool:
    """Picks eight steps in each doubling, so that reading costs a long run nothing."""
    return bool(step % max(1, 2 ** (step.bit_length() - 4)) == 0)


def _compiled_graphs() -> int:
    """Inductor tunes a graph's kernels in the step that compiles it."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _freed(stats: dict[int, Any]) -> int:
    return sum(own[RESERVED]["all"]["freed"] for own in stats.values())


class GpuMemory:
    """Each Counter holds bytes by card, and `|` takes the larger of two."""

    def __init__(self) -> None:
        self.torch: Any = None
        self.whole: dict[str, Counter[int]] = {kind: Counter() for kind in KINDS}
        self.window: Counter[int] = Counter()
        self.steady: Counter[int] = Counter()
        self.hidden: dict[str, Counter[int]] = {kind: Counter() for kind in KINDS}
        """These are the peaks that our resets took from the program since its own last one."""
        self.is_ours = False
        self.is_tuning = self.was_tuned = False
        self.freed_bytes = self.graphs = 0

    def attach(self, torch: Any, follows_program: bool = True) -> None:
        """Wraps the C functions, which every spelling in torch's Python leads to."""
        self.torch = torch
        if not follows_program:
            return
        for names, wrapper in (
            (("_cuda_memoryStats", "_accelerator_getDeviceStats"), self._read_by_program),
            (("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"), self._reset_by_program),
            (("_cuda_emptyCache", "_accelerator_emptyCache"), self._emptied_by_program),
        ):
            for name in names:
                if original := getattr(getattr(torch, "_C", None), name, None):
                    setattr(torch._C, name, self._wrapped(original, wrapper))
        after_import("triton.runtime.autotuner", self._follow_triton)

    def cards(self) -> list[int]:
        """Lists the cards that torch has taken memory on. Touching another would start it."""
        self._look()
        return sorted(self.whole[RESERVED])

    def allocated_bytes(self) -> int:
        return sum(stats[ALLOCATED]["all"]["current"] for stats in self._stats().values())

    def step(self, count: int) -> None:
        if count < WARM_UP_STEPS or not ends_a_window(count):
            return
        for card, stats in self._look().items():
            for kind in KINDS:
                self.hidden[kind] |= Counter({card: stats[kind]["all"]["peak"]})
            with self._as_ours():
                self.torch.cuda.reset_peak_memory_stats(card)
        if count == WARM_UP_STEPS:  # it comes again if an optimizer follows a model's first calls
            self.steady.clear()
        elif not self.is_tuning:
            self.steady |= self.window
        self.window, self.is_tuning = Counter(), False

    def record(self) -> dict[str, Any]:
        """Gives the sample's fields, or none if no card was used."""
        if not (cards := self.cards()):
            return {}
        whole = self.whole[ALLOCATED]
        steady = self.steady if self.is_tuning else self.steady | self.window
        names = dict(enumerate(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
        return {
            "used_gpu": True,
            "gpus": [names.get(card, str(card)).strip() for card in cards],
            "memory_bytes": sum((steady if self.steady else whole).values()),
            "memory_has_tuning": self.was_tuned and not self.steady,
            "whole_peak_bytes": sum(whole.values()),
            "reserved_bytes": sum(self.whole[RESERVED].values()),
        }

    @contextlib.contextmanager
    def _as_ours(self) -> Iterator[None]:
        self.is_ours = True
        try:
            yield
        finally:
            self.is_ours = False

    def _stats(self) -> dict[int, Any]:
        if not (self.torch and self.torch.cuda.is_initialized()):
            return {}
        cuda = self.torch.cuda
        with self._as_ours(), contextlib.suppress(RuntimeError):  # a custom allocator keeps none
            found = {n: cuda.memory_stats_as_nested_dict(n) for n in range(cuda.device_count())}
            return {card: own for card, own in found.items() if own[RESERVED]["all"]["peak"]}
        return {}

    def _look(self) -> dict[int, Any]:
        """Takes in the peaks so far, and the signs of an autotuner."""
        if not (found := self._stats()):
            return {}
        for card, stats in found.items():
            self.window |= Counter({card: stats[ALLOCATED]["all"]["peak"]})
            for kind in KINDS:
                self.whole[kind] |= Counter({card: stats[kind]["all"]["peak"]})
        freed_bytes, graphs = _freed(found), _compiled_graphs()
        # torch empties its cache after each of cuDNN's searches, which leave no other trace.
        is_searching = self.torch.backends.cudnn.benchmark and freed_bytes > self.freed_bytes
        if is_searching or graphs != self.graphs:
            self._note_tuning()
        self.freed_bytes, self.graphs = freed_bytes, graphs
        return found

    def _note_tuning(self, *_: object, **__: object) -> None:
        self.is_tuning = self.was_tuned = True

    def _follow_triton(self, module: Any) -> None:
        with contextlib.suppress(AttributeError):
            before_call(module.Autotuner, "_bench", self._note_tuning)

    def _wrapped(self, original: Callable[..., Any], wrapper: Callable[..., Any]) -> Any:
        @functools.wraps(original)
        def call(*args: Any) -> Any:
            return original(*args) if self.is_ours else wrapper(original, *args)

        return call

    def _read_by_program(self, read: Callable[[int], Any], card: int) -> Any:
        stats = read(card)
        for kind in (kind for kind in KINDS if card in self.hidden[kind]):
            stats[kind]["all"]["peak"] = max(stats[kind]["all"]["peak"], self.hidden[kind][card])
        return stats

    def _reset_by_program(self, reset: Callable[[int], None], card: int) -> None:
        self._look()
        reset(card)
        for peaks in self.hidden.values():
            del peaks[card]

    def _emptied_by_program(self, empty: Callable[[], None]) -> None:
        self._look()
        empty()
        self.freed_bytes = _freed(self._stats())
