"""Trains an autoencoder on windows of a time series: two sine waves and noise."""

from __future__ import annotations

import itertools
import math
import random
from typing import Any, Iterator

import torch
from torch import nn

from . import training

WINDOW = 128
WINDOWS = 10_000


def _batches(size: int, draws: random.Random, device: str) -> list[Any]:
    count = max(1, WINDOWS // size) * size
    series = [
        math.sin(time / 7) + math.sin(time / 31) / 2 + draws.gauss(0, 0.1)
        for time in range(count + WINDOW - 1)
    ]
    windows = torch.tensor(series).unfold(0, WINDOW, 1)
    return [batch.contiguous().to(device) for batch in windows.split(size)]


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    width, read_every = params["width"], params["read_every"]
    draws = training.own_generator()
    model = nn.Sequential(
        nn.Linear(WINDOW, width),
        nn.ReLU(),
        nn.Linear(width, width // 4),
        nn.ReLU(),
        nn.Linear(width // 4, width),
        nn.ReLU(),
        nn.Linear(width, WINDOW),
    )
    model = training.initialised(model, draws, device)
    optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
    trainer = training.Trainer(model, optimizer, nn.functional.mse_loss, params, device)
    batches = _batches(params["batch_size"], draws, device)
    compiled = trainer.compile_for([(batches[0], batches[0])])
    for _ in range(training.WARM_UP_STEPS):
        trainer.step(batches[0], batches[0])
    yield {"items_per_step": params["batch_size"], **compiled}
    for step, batch in zip(range(1, params["steps"] + 1), itertools.cycle(batches)):
        loss = trainer.step(batch, batch)
        yield {"loss": loss.item() if read_every and step % read_every == 0 else loss}
