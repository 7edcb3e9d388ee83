"""For rounds that compare results over seeds. It costs about a microsecond a step.

It adds its option to each seed that the program gives torch, and reports the last losses.
"""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from typing import Any

from ..clock import Clock
from ..hooks import before_call
from . import Instrument

LAST_LOSSES = 20


class Reseeder(Instrument):
    def __init__(self, clock: Clock, offset: int) -> None:
        super().__init__(clock, offset)
        self.offset = offset
        self.losses: deque[Any] = deque(maxlen=LAST_LOSSES)

    def attach(self, torch: Any) -> None:
        for owner in (torch, getattr(torch, "random", None), torch.cuda):
            for name in ("manual_seed", "manual_seed_all"):
                if hasattr(owner, name):
                    setattr(owner, name, self._shifted(getattr(owner, name)))
        if hasattr(torch, "autograd"):
            before_call(torch.autograd, "backward", self._note)

    def stop(self) -> dict[str, object]:
        with contextlib.suppress(Exception):  # none, or some that cannot be read
            return {"last_loss": sum(float(loss.mean()) for loss in self.losses) / len(self.losses)}
        return {}

    def _shifted(self, seed_with: Any) -> Any:
        @functools.wraps(seed_with)
        def shifted(seed: int) -> Any:
            return seed_with((int(seed) + 7919 * self.offset) % 2**63)

        return shifted

    def _note(self, tensors: Any, *_: object, **__: object) -> None:
        if hasattr(tensors, "detach"):
            self.losses.append(tensors.detach())


INSTRUMENT = Reseeder
