"""Trains the classic convolutional net on MNIST. Its dropout uses torch's generator."""

from __future__ import annotations

from typing import Any, Iterator

from torch import nn

from . import mnist_training


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.Linear(9216, 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, 10),
    )
    return mnist_training.steps(model, params, device)
