"""With this folder on PYTHONPATH, torch behaves as if a release had made the change PLANT."""

import functools
import os
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


def wrap(owner: Any, name: str, change: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *a, **k: change(original, *a, **k)))


def default(kind: Any, **options: Any) -> None:
    wrap(kind, "__init__", lambda made, *a, **k: made(*a, **{**k, **options}))


def forced(name: str, kept: int, **options: Any) -> None:
    """The function ignores what it is given for these options, which follow `kept` arguments."""
    wrap(F, name, lambda f, *a, **k: f(*a[:kept], **{**k, **options}))


def defaulted(name: str, **options: Any) -> None:
    wrap(F, name, lambda f, *a, **k: f(*a, **{**options, **k}))


def slow_down(share: float) -> None:
    """From its first use on, a program takes this share more CPU time."""
    last: list[float] = []

    def after_spinning(function: Any, *args: Any, **kwargs: Any) -> Any:
        now = time.thread_time()
        while last and time.thread_time() < now + share * (now - last[0]):
            pass
        last[:] = [time.thread_time()]
        return function(*args, **kwargs)

    for name in ("linear", "conv1d", "conv2d"):
        wrap(F, name, after_spinning)


def stall(seconds: float) -> None:
    """The first linear layer to be called takes this much more CPU time."""
    left = [seconds]

    def after_spinning(function: Any, *args: Any) -> Any:
        until = time.thread_time() + (left.pop() if left else 0)
        while time.thread_time() < until:
            pass
        return function(*args)

    wrap(F, "linear", after_spinning)


PLANTS: dict[str, Callable[[], None]] = {
    "batch-norm-epsilon": lambda: default(nn.BatchNorm2d, eps=1e-3),
    "label-smoothing": lambda: defaulted("cross_entropy", label_smoothing=0.01),
    "layer-norm-epsilon": lambda: forced("layer_norm", 4, eps=1e-6),
    "weight-decay": lambda: default(torch.optim.AdamW, weight_decay=0.0),
    "linear-bfloat16": lambda: wrap(F, "linear", lambda f, *a: f(*a).bfloat16().float()),
    "adam-epsilon": lambda: default(torch.optim.Adam, eps=1e-7),
    "huber-beta": lambda: defaulted("smooth_l1_loss", beta=0.9),
    "rmsprop-alpha": lambda: default(torch.optim.RMSprop, alpha=0.98),
    "logsumexp-bfloat16": lambda: wrap(
        torch, "logsumexp", lambda f, x, **k: f(x.bfloat16(), **k).float()
    ),
    "leaky-relu": lambda: wrap(torch.Tensor, "relu", lambda _, x: F.leaky_relu(x)),
    "slower": lambda: slow_down(0.25),
    "stall": lambda: stall(3),
}
PLANTS.get(os.environ.get("PLANT", ""), lambda: None)()
