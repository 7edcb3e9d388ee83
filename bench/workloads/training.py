"""Holds what the built-in models share: their first weights, the precision, and torch.compile.

Weights and data come from Python's generator, which is the same in every environment, so losses
are comparable across torch versions.
"""

from __future__ import annotations

import os
import random
import time
from typing import Any, Callable, Iterable

import torch

WARM_UP_STEPS = 3


def own_generator() -> random.Random:
    return random.Random(int(os.environ["TORCHMATRIX_SEED"]))


def uniform(draws: random.Random, *shape: int, bound: float = 1) -> Any:
    values = [(2 * draws.random() - 1) * bound for _ in range(torch.Size(shape).numel())]
    return torch.tensor(values).view(shape)


def initialised(model: Any, draws: random.Random, device: str) -> Any:
    """The distribution is torch's default for linear and convolution layers."""
    for layer in model.modules():
        for tensor in layer.parameters(recurse=False):
            tensor.data.copy_(uniform(draws, *tensor.shape, bound=layer.weight[0].numel() ** -0.5))
    return model.to(device)


class Trainer:
    def __init__(
        self,
        model: Any,
        optimizer: Any,
        criterion: Callable[[Any, Any], Any],
        params: dict[str, Any],
        device: str,
    ) -> None:
        self.optimizer = optimizer
        self.device = device
        self.compiles = params["compile"]
        if params["precision"] in ("fp32", "tf32"):
            torch.backends.cuda.matmul.allow_tf32 = params["precision"] == "tf32"
            torch.backends.cudnn.allow_tf32 = params["precision"] == "tf32"

        def loss(inputs: Any, targets: Any) -> Any:
            return criterion(model(inputs), targets)

        self.loss = loss
        if self.compiles:
            self.loss = torch.compile(self.loss, backend=params["backend"], dynamic=False)
        if params["precision"] == "autocast":
            self.loss = torch.autocast(device, torch.bfloat16)(self.loss)

    def compile_for(self, batches: Iterable[tuple[Any, Any]]) -> dict[str, float]:
        """Takes a batch of each shape, so that nothing is compiled on the clock."""
        if not self.compiles:
            return {}
        began = time.monotonic()
        for inputs, targets in batches:
            self.loss(inputs, targets).backward()
        return {"compile_s": time.monotonic() - began}

    def step(self, inputs: Any, targets: Any) -> Any:
        self.optimizer.zero_grad()
        loss = self.loss(inputs.to(self.device), targets.to(self.device))
        loss.backward()
        self.optimizer.step()
        return loss
