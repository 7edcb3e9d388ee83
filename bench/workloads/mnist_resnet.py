"""Keeps a GPU busy with a residual net on MNIST: convolutions in cuDNN, dense layers in cuBLAS."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Iterator

import torch
from torch import nn

from . import mnist_data, mnist_training, training

SYNTHETIC_IMAGES = 256


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, inputs: Any) -> Any:
        return inputs + super().forward(inputs)


class AtEachPixel(nn.Sequential):  # type: ignore[misc]
    """Applies dense layers to the channels."""

    def forward(self, inputs: Any) -> Any:
        return super().forward(inputs.movedim(1, -1)).movedim(-1, 1)


def _convolution(inputs: int, outputs: int, stride: int = 1) -> list[Any]:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return [layer, nn.BatchNorm2d(outputs, affine=False, momentum=0.5), nn.ReLU()]


def _blocks(width: int) -> list[Any]:
    return [Residual(*_convolution(width, width), *_convolution(width, width)) for _ in range(2)]


def _model(width: int) -> Any:
    dense = AtEachPixel(nn.Linear(2 * width, 8 * width), nn.GELU(), nn.Linear(8 * width, 2 * width))
    return nn.Sequential(
        *_convolution(1, width),
        *_blocks(width),
        *_convolution(width, 2 * width, stride=2),
        *_blocks(2 * width),
        Residual(dense),
        nn.AvgPool2d(7),
        nn.Flatten(),
        nn.Linear(8 * width, 10),
    )


def steps(params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    draws, size = training.own_generator(), params["batch_size"]
    model = training.initialised(_model(params["width"]), draws, device)
    optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
    trainer = training.Trainer(model, optimizer, nn.functional.cross_entropy, params, device)
    metrics = {}
    if params["synthetic"]:
        count = max(size, SYNTHETIC_IMAGES)
        images = training.uniform(draws, count, 1, 28, 28).to(device)
        labels = torch.arange(count, device=device) % 10
    else:
        images, labels = mnist_data.tensors(True, False, device)
        metrics["accuracy"] = functools.partial(mnist_training.final_accuracy, model, False, device)
    # Whole batches only: another shape would load other kernels on the clock.
    batches = list(zip(images.split(size), labels.split(size)))[: len(labels) // size]
    compiled = trainer.compile_for(batches[:1])
    for _ in range(training.WARM_UP_STEPS):
        trainer.step(*batches[0])
    yield {"items_per_step": size, **metrics, **compiled}
    for batch in itertools.islice(itertools.cycle(batches), params["steps"]):
        yield {"loss": trainer.step(*batch)}
