"""Trains a classifier on MNIST with Adam."""

from __future__ import annotations

from typing import Any, Iterable, Iterator

import torch

from . import mnist_data, training

TEST_BATCH = 500


def _accuracy(model: Any, batches: Iterable[Any], device: str) -> float:
    model.eval()
    with torch.no_grad():
        right = sum((model(x.to(device)).argmax(dim=1) == y.to(device)).sum() for x, y in batches)
    model.train()
    return float(right) / mnist_data.TEST_IMAGES


def final_accuracy(model: Any, normalise: bool, device: str) -> float:
    images, labels = mnist_data.tensors(False, normalise, device)
    return _accuracy(model, zip(images.split(TEST_BATCH), labels.split(TEST_BATCH)), device)


def _each_shape(params: dict[str, Any], device: str) -> Iterator[tuple[Any, Any]]:
    size, images = params["batch_size"], params["images"]
    for count in filter(None, dict.fromkeys([min(size, images), images % size])):
        yield (
            torch.zeros(count, 1, 28, 28, device=device),
            torch.zeros(count, dtype=torch.long, device=device),
        )


def steps(model: Any, params: dict[str, Any], device: str) -> Iterator[dict[str, Any]]:
    draws = training.own_generator()
    model = training.initialised(model, draws, device)
    optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
    trainer = training.Trainer(model, optimizer, torch.nn.functional.cross_entropy, params, device)
    batches = mnist_data.training_batches(params, device, draws)
    tests = mnist_data.test_batches(params, device) if params["evaluate"] else None

    compiled = trainer.compile_for(_each_shape(params, device))
    for _, batch in zip(range(training.WARM_UP_STEPS), batches()):
        trainer.step(*batch)
    yield {"accuracy": lambda: final_accuracy(model, params["normalise"], device), **compiled}
    for epoch in range(1, params["epochs"] + 1):
        for batch in batches():
            loss = trainer.step(*batch)
            yield {"loss": loss}
        if tests:
            print(f"epoch {epoch}: test accuracy {_accuracy(model, tests(), device):.4f}")
        if params["checkpoint"]:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
            torch.save(model.state_dict(), "weights.pt")
