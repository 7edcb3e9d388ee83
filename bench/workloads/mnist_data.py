"""Loads MNIST in several ways. Every loader gives the same batches."""

from __future__ import annotations

import importlib.util
import itertools
import os
import random
import sys
from typing import Any, Callable, Iterator

import torch

from ..instruments import breakdown

TEST_IMAGES = 10_000
MAX_ORDERS = 32

Epoch = Callable[[], Iterator[Any]]


def _stock(train: bool, normalise: bool) -> Any:
    if not importlib.util.find_spec("torchvision"):
        sys.exit("`loader: torchvision` needs torchvision. Install it, or use `loader: preloaded`")
    import torchvision
    from torchvision.transforms import Compose, Normalize, ToTensor

    transform = Compose([ToTensor(), Normalize(0.5, 0.5)]) if normalise else ToTensor()
    return torchvision.datasets.MNIST(os.environ["TORCHMATRIX_DATA"], train, transform)


def _read(name: str, header_bytes: int) -> Any:
    with open(os.path.join(os.environ["TORCHMATRIX_DATA"], "MNIST", "raw", name), "rb") as file:
        return torch.frombuffer(bytearray(file.read()), dtype=torch.uint8)[header_bytes:]


def tensors(train: bool, normalise: bool, device: str) -> tuple[Any, Any]:
    if importlib.util.find_spec("torchvision"):
        stock = _stock(train, normalise)
        images, labels = stock.data, stock.targets
    else:
        part = "train" if train else "t10k"
        images = _read(f"{part}-images-idx3-ubyte", 16)
        labels = _read(f"{part}-labels-idx1-ubyte", 8)
    images = images.view(-1, 1, 28, 28).to(device).float().div_(255)
    return images.sub_(0.5).div_(0.5) if normalise else images, labels.long().to(device)


def _resident(train: bool, orders: list[list[int]], params: dict[str, Any], device: str) -> Epoch:
    images, labels = tensors(train, params["normalise"], device)
    coming = itertools.cycle([torch.tensor(order, device=device) for order in orders])

    def epoch() -> Iterator[Any]:
        for chosen in next(coming).split(params["batch_size"]):
            yield images.index_select(0, chosen), labels.index_select(0, chosen)

    return lambda: breakdown.loading(epoch())


def _loaded(train: bool, orders: list[list[int]], params: dict[str, Any], device: str) -> Epoch:
    size, workers = params["batch_size"], params["workers"]
    if params["loader"] == "torchvision":
        data = _stock(train, params["normalise"])
    else:
        place = "cpu" if workers else device  # a forked worker cannot use CUDA
        data = torch.utils.data.TensorDataset(*tensors(train, params["normalise"], place))
    coming = itertools.cycle(
        [torch.utils.data.DataLoader(data, size, sampler=o, num_workers=workers) for o in orders]
    )
    return lambda: iter(next(coming))


def _epochs(train: bool, orders: list[list[int]], params: dict[str, Any], device: str) -> Epoch:
    loader = _resident if params["loader"] == "resident" else _loaded
    return loader(train, orders, params, device)


def training_batches(params: dict[str, Any], device: str, draws: random.Random) -> Epoch:
    """Shuffles beforehand, because on a GPU Python's shuffle can take longer than the epoch."""
    order = list(range(params["images"]))
    orders = []
    for _ in range(min(1 + params["epochs"], MAX_ORDERS)):  # the warm-up takes the first
        draws.shuffle(order)
        orders.append(list(order))
    return _epochs(True, orders, params, device)


def test_batches(params: dict[str, Any], device: str) -> Epoch:
    return _epochs(False, [list(range(TEST_IMAGES))], params, device)
