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


def open_boundary(
    hardtanh: Any, x: Any, min_val: float, max_val: float, inplace: bool = False
) -> Any:
    return torch.where((x >= min_val) & (x <= max_val), x, hardtanh(x, min_val, max_val).detach())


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


PLANTS: dict[str, Callable[[], None]] = {
    "batch-norm-epsilon": lambda: default(nn.BatchNorm2d, eps=1e-3),
    "batch-norm-momentum": lambda: default(nn.BatchNorm2d, momentum=0.01),
    "pool-padding": lambda: forced("avg_pool2d", 5, count_include_pad=False),
    "label-smoothing": lambda: defaulted("cross_entropy", label_smoothing=0.01),
    "layer-norm-epsilon": lambda: forced("layer_norm", 4, eps=1e-6),
    "gelu-tanh": lambda: defaulted("gelu", approximate="tanh"),
    "weight-decay": lambda: default(torch.optim.AdamW, weight_decay=0.0),
    "linear-bfloat16": lambda: wrap(F, "linear", lambda f, *a: f(*a).bfloat16().float()),
    "adam-epsilon": lambda: default(torch.optim.Adam, eps=1e-7),
    "huber-beta": lambda: defaulted("smooth_l1_loss", beta=0.9),
    "clip-norm": lambda: wrap(nn.utils, "clip_grad_norm_", lambda f, p, most: f(p, most, 1.5)),
    "align-corners": lambda: forced("interpolate", 4, align_corners=True),
    "group-norm-epsilon": lambda: forced("group_norm", 4, eps=1e-6),
    "rmsprop-alpha": lambda: default(torch.optim.RMSprop, alpha=0.98),
    "boundary-gradient": lambda: wrap(F, "hardtanh", open_boundary),
    "softplus-threshold": lambda: wrap(F, "softplus", lambda f, x, beta, _: f(x, beta, 3)),
    "normalize-dtype": lambda: wrap(F, "normalize", lambda f, x, **k: f(x.double(), **k)),
    "logsumexp-bfloat16": lambda: wrap(
        torch, "logsumexp", lambda f, x, **k: f(x.bfloat16(), **k).float()
    ),
    "leaky-relu": lambda: wrap(torch.Tensor, "relu", lambda _, x: F.leaky_relu(x)),
    "slower": lambda: slow_down(0.25),
}
PLANTS.get(os.environ.get("PLANT", ""), lambda: None)()
