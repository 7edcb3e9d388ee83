"""Runs common operators over the usual dtypes, each with its own time and an output fingerprint."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator, Tuple

import torch
from torch.nn import functional as F

from .training import own_generator

# How to call it, and how many calls fill about 10 ms on one CPU core.
Case = Tuple[Callable[[], Any], int]
GPU_CALLS_FACTOR = 50


class Operands:
    """Makes values that no torch version can change, as they do not come from its generator."""

    def __init__(self, device: str) -> None:
        draws = own_generator()
        self.pool = torch.tensor([2 * draws.random() - 1 for _ in range(100_003)])
        self.device = device
        self.offset = 0

    def __call__(self, *shape: int, dtype: Any = torch.float32) -> Any:
        count = torch.Size(shape).numel()
        self.offset = (self.offset + 7919) % len(self.pool)
        values = self.pool.repeat(count // len(self.pool) + 2)[self.offset : self.offset + count]
        return values.view(shape).to(self.device, dtype, copy=True)


def _by_dtype(make: Operands, dtype: Any) -> dict[str, Case]:
    matrix, wide = make(256, 256, dtype=dtype), make(256, 1024, dtype=dtype)
    batch, heads = make(8, 64, 64, dtype=dtype), make(2, 4, 128, 32, dtype=dtype)
    images, filters = make(4, 16, 32, 32, dtype=dtype), make(32, 16, 3, 3, dtype=dtype)
    return {
        "matmul": (lambda: matrix @ matrix, 10),
        "bmm": (lambda: torch.bmm(batch, batch), 50),
        "conv2d": (lambda: F.conv2d(images, filters, padding=1), 8),
        "attention": (lambda: F.scaled_dot_product_attention(heads, heads, heads), 10),
        "layer_norm": (lambda: F.layer_norm(wide, (1024,)), 50),
        "softmax": (lambda: wide.softmax(-1), 40),
        "gelu": (lambda: F.gelu(wide), 40),
        "add": (lambda: wide + wide, 150),
        "sum": (lambda: wide.sum(-1), 200),
    }


def _in_float32(make: Operands) -> dict[str, Case]:
    wide, images, depthwise = make(256, 1024), make(8, 32, 32, 32), make(32, 1, 3, 3)
    chosen = (make(4096).abs() * 255).long()
    return {
        "conv2d_depthwise": (lambda: F.conv2d(images, depthwise, groups=32), 15),
        "batch_norm": (lambda: F.batch_norm(images, None, None, training=True), 15),
        "group_norm": (lambda: F.group_norm(images, 4), 50),
        "max_pool2d": (lambda: F.max_pool2d(images, 2), 8),
        "interpolate": (lambda: F.interpolate(images, scale_factor=1.5, mode="bilinear"), 5),
        "embedding": (lambda: F.embedding(chosen[:256], wide), 150),
        "cross_entropy": (lambda: F.cross_entropy(wide, chosen[:256]), 40),
        "cumsum": (lambda: wide.cumsum(-1), 30),
        "sort": (lambda: wide[:32].sort().values, 5),
        "topk": (lambda: wide.topk(8).values, 10),
        "cat": (lambda: torch.cat([wide, wide], 1), 60),
    }


def _optimizer(kind: Any, make: Operands, **options: float) -> Case:
    weights = [make(64, 256).requires_grad_() for _ in range(4)]
    for weight in weights:
        weight.grad = make(64, 256)
    optimizer = kind(weights, lr=1e-3, **options)

    def step() -> Any:
        optimizer.step()
        return weights[0]

    return step, 30


def _random(make: Operands) -> dict[str, Case]:
    values, weights = make(128, 1024), make(128, 512).abs() + 0.1
    halves = values.bfloat16()
    return {
        "uniform float32": (lambda: torch.empty_like(values).uniform_(), 15),
        "normal float32": (lambda: torch.empty_like(values).normal_(), 15),
        "randperm int64": (lambda: torch.randperm(65536, device=make.device), 15),
        "dropout float32": (lambda: F.dropout(values, 0.25), 15),
        "dropout bfloat16": (lambda: F.dropout(halves, 0.25), 15),
        "bernoulli float32": (lambda: torch.empty_like(values).bernoulli_(0.5), 15),
        "exponential float32": (lambda: torch.empty_like(values).exponential_(), 8),
        "multinomial float32": (lambda: torch.multinomial(weights, 1), 10),
    }


def _cases(device: str) -> dict[str, Case]:
    """The random ones come last, so that a changed stream is not blamed for the others."""
    make = Operands(device)
    other = torch.float64 if device == "cpu" else torch.float16
    has_bfloat16 = device == "cpu" or torch.cuda.is_bf16_supported()
    cases = {
        f"{name} {str(dtype)[6:]}": case
        for dtype in [torch.float32, other, *([torch.bfloat16] if has_bfloat16 else [])]
        for name, case in _by_dtype(make, dtype).items()
    }
    cases.update({f"{name} float32": case for name, case in _in_float32(make).items()})
    cases["sgd float32"] = _optimizer(torch.optim.SGD, make, momentum=0.9)
    cases["adam float32"] = _optimizer(torch.optim.Adam, make)
    cases["adamw float32"] = _optimizer(torch.optim.AdamW, make)
    return {**cases, **_random(make)}


def _fingerprint(output: Any) -> float:
    """Depends on each value, its sign and its place. No term is negative, so none cancels."""
    values = output.detach().flatten().cpu().double()
    weights = 1 + (torch.arange(len(values), dtype=torch.float64) * 0.6180339887) % 1
    return float(((values.abs() + values / 2) * weights).mean())


def _is_implemented(call: Callable[[], Any]) -> bool:
    try:
        call()
    except RuntimeError as error:
        if "not implemented" not in str(error):
            raise
        return False
    return True


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any] | None]:
    # The warm-up leaves the random stream where it was.
    with torch.random.fork_rng(devices=[] if device == "cpu" else [0]):
        cases = {name: case for name, case in _cases(device).items() if _is_implemented(case[0])}
    yield None
    for lap in range(params["passes"]):
        for name, (call, calls) in cases.items():
            for _ in range(calls if device == "cpu" else calls * GPU_CALLS_FACTOR):
                output = call()
            if device != "cpu":
                torch.cuda.synchronize()
            fingerprint = {} if lap else {name: functools.partial(_fingerprint, output)}
            yield {"part": name, **fingerprint}
