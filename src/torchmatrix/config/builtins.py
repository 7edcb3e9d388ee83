"""The built-in workloads and their parameters. Their code is in bench/workloads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from torchmatrix.config.section import Count, Section
from torchmatrix.config.values import Word
from torchmatrix.facts.host import Gpu


class Training(Section):
    lr: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.001
    precision: Word[Literal["default", "fp32", "tf32", "autocast"]] = "default"
    compile: bool = False
    backend: Word[Literal["inductor", "aot_eager", "eager", "cudagraphs"]] = "inductor"


class Mnist(Training):
    epochs: Count = 2
    batch_size: Count = 100
    images: Annotated[int, Field(ge=1, le=60_000)] = 60_000
    loader: Word[Literal["resident", "preloaded", "torchvision"]] = "resident"
    workers: Annotated[int, Field(ge=0)] = 0
    normalise: bool = False
    evaluate: bool = False
    checkpoint: bool = False


class MnistMlp(Mnist):
    model: Word[Literal["sigmoid", "relu"]] = "sigmoid"


class MnistCnn(Mnist):
    epochs: Count = 1
    batch_size: Count = 128


class MnistResnet(Training):
    steps: Count = 30
    batch_size: Annotated[int, Field(ge=1, le=60_000)] = 256
    width: Count = 128
    synthetic: bool = False


def _resnet_for(gpu: Gpu) -> dict[str, int]:
    """Cards differ fortyfold in speed, and each should be busy for several seconds."""
    if not gpu.sm:  # a Slurm job's card is not known yet
        return {}
    steps = {80: 160, 86: 100, 89: 120, 90: 400, 100: 600, 103: 600, 120: 160}.get(gpu.sm, 30)
    is_small = gpu.memory_bytes and gpu.memory_bytes < 5e9
    return {"steps": steps, **({"batch_size": 64} if is_small else {})}


class TwoLayer(Training):
    steps: Count = 500
    batch_size: Count = 64
    inputs: Count = 1000
    hidden: Count = 100
    outputs: Count = 10
    lr: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.01


class Autoencoder(Training):
    steps: Count = 300
    batch_size: Count = 100
    width: Annotated[Count, Field(ge=4)] = 64
    read_every: Annotated[int, Field(ge=0)] = 0


class Ops(Section):
    passes: Count = 2


@dataclass(frozen=True)
class Builtin:
    module: str
    params: type[Section]
    quick: dict[str, int]
    """The most that `--quick` leaves of each parameter that sets the length."""
    needs_mnist: bool = False
    is_operators: bool = False
    """It is only a list of operator calls, so it is compared by replaying them."""
    sized_for: Callable[[Gpu], dict[str, int]] | None = None
    """Defaults that follow the card."""


BUILTINS = {
    "mnist-mlp": Builtin("mnist_mlp", MnistMlp, {"epochs": 1}, needs_mnist=True),
    "mnist-cnn": Builtin("mnist_cnn", MnistCnn, {"epochs": 1, "images": 2560}, needs_mnist=True),
    "mnist-resnet": Builtin(
        "mnist_resnet", MnistResnet, {"steps": 10}, needs_mnist=True, sized_for=_resnet_for
    ),
    "two-layer": Builtin("two_layer", TwoLayer, {"steps": 100}),
    "autoencoder": Builtin("autoencoder", Autoencoder, {"steps": 20}),
    "ops": Builtin("ops", Ops, {"passes": 1}, is_operators=True),
}
