"""A `steps` workload of equal matrix products, so that its time and memory can be planted."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import torch

# A local would be freed as the generator ends, which is on the clock.
HELD: list[Any] = []


def _now(device: str) -> Any:
    """On a GPU, a mark in its queue, which does not make the host wait."""
    if device == "cpu":
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    side = 512 if device == "cpu" else 4096
    given, product = (torch.ones(side, side, device=device) for _ in range(2))
    HELD.append(torch.ones(params.get("hold", 0), dtype=torch.uint8, device=device))
    for _ in range(5):
        torch.mm(given, given, out=product)
    yield {}
    start = _now(device)
    for _ in range(params["products"] - 1):
        torch.mm(given, given, out=product)
        yield {}
    torch.mm(given, given, out=product)
    end = _now(device)

    def seconds() -> Any:
        return end - start if device == "cpu" else start.elapsed_time(end) / 1000

    yield {"witness": seconds} if params.get("witness") else {"corner": product[0, 0]}
