"""Serves the runs that compare results over seeds. It costs about a microsecond a step.

It adds its option to each seed that the program gives torch, and reports the last losses.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import deque
from types import FrameType
from typing import Any

from ..clock import Clock
from ..hooks import before_call
from . import Instrument

LAST_LOSSES = 20


def _is_torch(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("torch.")


class Reseeder(Instrument):
    def __init__(self, clock: Clock, offset: int) -> None:
        super().__init__(clock, offset)
        self.offset = offset
        self.fixes_seed = False
        self.passes = 0
        self.losses: deque[Any] = deque(maxlen=LAST_LOSSES)

    def attach(self, torch: Any) -> None:
        for owner in (torch, getattr(torch, "random", None), torch.cuda):
            for name in ("manual_seed", "manual_seed_all"):
                if hasattr(owner, name):
                    setattr(owner, name, self._shifted(getattr(owner, name)))
        if self.offset:
            torch.manual_seed(self.clock.seed)
        if hasattr(torch, "autograd"):
            before_call(torch.autograd, "backward", self._note)

    def stop(self) -> dict[str, object]:
        finals: dict[str, float] = {"backward passes": self.passes} if self.passes else {}
        with contextlib.suppress(Exception):  # none, or some that cannot be read
            total = sum(float(loss.mean()) for loss in self.losses)
            finals["the last losses"] = total / len(self.losses)
        return {"finals": finals, "fixes_seed": self.fixes_seed}

    def _shifted(self, seed_with: Any) -> Any:
        @functools.wraps(seed_with)
        def shifted(seed: int) -> Any:
            self.fixes_seed |= seed != self.clock.seed and not _is_torch(sys._getframe(1))
            return seed_with((int(seed) + 7919 * self.offset) % 2**63)

        return shifted

    def _note(self, tensors: Any, *_: object, **__: object) -> None:
        self.passes += 1
        if hasattr(tensors, "detach"):
            self.losses.append(tensors.detach())


INSTRUMENT = Reseeder
