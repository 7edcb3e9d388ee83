"""Trains one of two perceptrons on MNIST."""

from __future__ import annotations

from typing import Any, Iterator

from torch import nn

from . import mnist_training


def _layers(model: str) -> list[Any]:
    if model == "sigmoid":
        return [nn.Linear(784, 100), nn.Sigmoid(), nn.Linear(100, 10), nn.LogSoftmax(dim=1)]
    return [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)]


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    model = nn.Sequential(nn.Flatten(), *_layers(params["model"]))
    return mnist_training.steps(model, params, device)
