"""Fits a two-layer ReLU net to one batch of random data."""

from __future__ import annotations

from typing import Any, Iterator

import torch
from torch import nn

from . import training


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    size, inputs, hidden, outputs = (
        params[name] for name in ("batch_size", "inputs", "hidden", "outputs")
    )
    draws = training.own_generator()
    model = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
    model = training.initialised(model, draws, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=params["lr"])
    trainer = training.Trainer(model, optimizer, nn.functional.mse_loss, params, device)
    given, wanted = (training.uniform(draws, size, n).to(device) for n in (inputs, outputs))
    compiled = trainer.compile_for([(given, wanted)])
    for _ in range(training.WARM_UP_STEPS):
        trainer.step(given, wanted)
    yield {"items_per_step": size, **compiled}
    for _ in range(params["steps"]):
        yield {"loss": trainer.step(given, wanted)}
