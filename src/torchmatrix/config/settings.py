"""Holds a run's settings, as the program uses and stores them. `schema.py` reads them in.

Each default here is what a run had before its key existed, so that an older run.json still opens.
"""

import platform
from typing import Annotated, Literal

from pydantic import Field

from torchmatrix.basics.model import Model
from torchmatrix.config.values import TRUTH
from torchmatrix.facts.host import Gpu, Host

Figure = Annotated[float, Field(ge=1e-12, le=1e12)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
USUAL_MAX_TIME_S = 300
_GPU_OPTIONS = {"gpus", "gpus-per-node", "gpus-per-task"}


class MetricRule(Model):
    rtol: Tolerance = 0
    atol: Tolerance = 0
    direction: str = "both"
    """`higher` or `lower` is the way in which it may move as far as it likes."""

    def __str__(self) -> str:
        parts = [f"{100 * self.rtol:g}%"] * bool(self.rtol) + [f"{self.atol:g}"] * bool(self.atol)
        verb = {"higher": "fall", "lower": "rise"}.get(self.direction, "move")
        return f"may {verb} by {' plus '.join(parts)}" if parts else f"may not {verb}"


class Acceptance(Model):
    """Records a known finding, which passes until it grows."""

    workload: str
    kind: str
    key: str = ""
    sizes: dict[str, float] = {}
    reason: str
    origin: str = ""
    """This is its `file:line`."""


class Gate(Model):
    memory: Tolerance = 0.1
    rtol: Tolerance = 1e-3
    sets_rtol: bool = False
    """The matrix gave `rtol`, so it holds for printed numbers in place of the measured rounding."""
    atol: Tolerance = 1e-8
    warnings: str = "report"
    modes: dict[str, str] = {}
    """This holds `fail`, `report` or `off` for each kind of finding that was given one."""
    metrics: dict[str, MetricRule] = {}
    accepted: list[Acceptance] = []

    def rule_for(self, name: str) -> MetricRule | None:
        rules = {own.casefold(): rule for own, rule in self.metrics.items()}
        return rules.get(name.casefold())


class Published(Model):
    source: str = "published"
    workload: str | None = None
    seconds: dict[str, Figure] = {}
    per_second: dict[str, Figure] = {}

    @property
    def times(self) -> dict[str, float]:
        return self.seconds or {row: 1 / rate for row, rate in self.per_second.items()}


class Slurm(Model):
    partition: str | None = None
    gpus: str = "1"
    cpus: int = 4
    memory: str | None = None
    time: float = 3600
    jobs: int = 2
    options: dict[str, str | None] = {}

    def node(self) -> Host:
        """Returns what a job is promised. The login node's own hardware says nothing about that."""
        kind, _, count = self.gpus.rpartition(":")
        return Host(
            arch=platform.machine(),
            cpu="a Slurm node",
            cores=self.cpus,
            gpus=[Gpu(uuid="", name=kind or "a GPU")] * int(count),
        )

    def sbatch_options(self, on_gpu: bool) -> dict[str, str | bool]:
        options: dict[str, str | bool] = {
            name: TRUTH.get((value or "true").lower(), value or "")
            for name, value in self.options.items()
        }
        own = {"partition": self.partition, "cpus-per-task": str(self.cpus), "mem": self.memory}
        gres = str(options.get("gres", ""))
        if on_gpu and not _GPU_OPTIONS & options.keys() and "gpu" not in gres:
            own["gres"] = f"gpu:{self.gpus},{gres}".rstrip(",")
        return {name: value for name, value in {**options, **own}.items() if value}


class Settings(Model):
    repeats: int | Literal["auto"] | None = None
    max_time: float | None = None
    engine: str = "auto"
    install: str = "bake"
    schedule: str = "auto"
    margin: Annotated[float, Field(gt=0, lt=1)] = 0.05
    gate: Gate = Gate()
    timeout: float = 3600
    seed: int = 0
    data: str | None = None
    quick: bool = False
    published: list[Published] = []
    slurm: Slurm | None = None

    @property
    def limit_s(self) -> float:
        return self.max_time or USUAL_MAX_TIME_S
