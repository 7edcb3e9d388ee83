"""One MNIST epoch of a 784-100-10 perceptron, as a plain script that any tool can time.

    epoch.py FOLDER

It is a `steps` workload too. Then only the steps are timed, so a planted difference is exact.

Adam is written out, because torch.optim's first use imports the compiler: seconds that are no
part of an epoch.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

WARM_UP_STEPS = 20
UNTIL_EXIT: list[object] = []  # or the loader's workers would be joined on the clock


def train(raw: Path, count: int, workers: int, grows: bool = False) -> Iterator[None]:
    def read(name: str, header: int) -> Any:
        return torch.frombuffer(bytearray((raw / name).read_bytes()), dtype=torch.uint8)[header:]

    images = read("train-images-idx3-ubyte", 16).view(-1, 784)
    labels = read("train-labels-idx1-ubyte", 8).long()
    layers = [torch.nn.Linear(784, 100), torch.nn.Sigmoid(), torch.nn.Linear(100, 10)]
    model = torch.nn.Sequential(*layers)
    moments = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in model.parameters()]
    order = torch.cat([torch.randperm(60_000) for _ in range(2)])[: count * 100]
    batches: Any = ((images[chosen], labels[chosen]) for chosen in order.split(100))
    if workers:
        data = torch.utils.data.TensorDataset(images, labels)
        batches = torch.utils.data.DataLoader(
            data, 100, sampler=order.tolist(), num_workers=workers
        )
    for step, (batch, wanted) in zip(itertools.count(1), batches):
        model.zero_grad()
        if grows:  # so that it touches fresh memory on the clock
            UNTIL_EXIT.append(batch.float())
        torch.nn.functional.cross_entropy(model(batch / 255), wanted).backward()
        with torch.no_grad():
            for weight, mean, square in moments:
                mean.lerp_(weight.grad, 0.1)
                square.mul_(0.999).addcmul_(weight.grad, weight.grad, value=0.001)
                scale = (square / (1 - 0.999**step)).sqrt_().add_(1e-8)
                weight.addcdiv_(mean, scale, value=-0.001 / (1 - 0.9**step))
        yield


def steps(params: dict[str, Any], device: str) -> Iterator[None]:
    count = WARM_UP_STEPS + params["steps"]
    training = train(Path(params["folder"]), count, params["workers"], params["grows"])
    UNTIL_EXIT.append(training)
    yield from itertools.islice(training, WARM_UP_STEPS - 1, count)


if __name__ == "__main__":
    for _ in train(Path(sys.argv[1]), 600, workers=0):
        pass
