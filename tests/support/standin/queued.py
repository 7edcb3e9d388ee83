"""Goes after torch.py: a GPU that is a queue of work, which runs on while its process is stopped.

The card is a file that all rows share, with the time at which the queue will be empty. A row that
finds another's work there leaves a file `.shared` beside it.
"""

import os
import sys
import time
from pathlib import Path

_card = Path(os.environ["CARD"])
_own_until = 0.0
_hooks = []


def launch(seconds):
    global _own_until
    until = float(_card.read_text()) if _card.exists() else 0
    if until > max(time.monotonic(), _own_until):
        _card.with_suffix(".shared").touch()
    _own_until = max(until, time.monotonic()) + seconds
    _card.write_text(repr(_own_until))


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self):
        self.at = max(_own_until, time.monotonic())

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


class Optimizer:
    def __init__(self):
        pass

    def step(self):
        for hook in _hooks:
            hook(self)


def ones(rows, columns=1, device="cpu"):
    return Tensor(rows * columns)  # noqa: F821


_handle = types.SimpleNamespace(remove=lambda: None)  # noqa: F821
_things = types.SimpleNamespace  # noqa: F821
nn = _things(modules=_things(module=_things(register_module_forward_pre_hook=lambda _: _handle)))
optim = _things(Optimizer=Optimizer, register_optimizer_step_post_hook=_hooks.append)
sys.modules["torch.optim.optimizer"] = optim
cuda = _things(
    Event=Event,
    is_initialized=lambda: True,
    is_current_stream_capturing=lambda: False,
    synchronize=lambda: time.sleep(max(0, _own_until - time.monotonic())),
    max_memory_allocated=lambda: int(os.environ["ALLOCATED"]),
    memory_allocated=lambda: int(os.environ["ALLOCATED"]),
    max_memory_reserved=lambda: 2 * int(os.environ["ALLOCATED"]),
    get_device_name=lambda _: "Tesla T4",
    get_rng_state=lambda: Tensor(0),  # noqa: F821
)
