"""Defines what every engine offers. Scheduling, timing and the protocol are written above this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from torchmatrix.basics.model import Model
from torchmatrix.facts.host import Gpu
from torchmatrix.plan.rows import PlannedRow


class Pins(Model):
    """Holds what an earlier run used, so that it can be used again."""

    lock: str | None = None
    pulled: str | None = None


class Environment(Pins):
    """Describes a prepared row."""

    engine: str
    key: str
    """This changes with the content, unless it is `mutable`."""
    mutable: bool = False
    python: str | None = None
    """None leaves it to the image's PATH."""
    image: str | None = None
    mounts: dict[str, Path] = {}
    """These are folders of this machine, by their place in the container."""
    variables: dict[str, str] = {}
    """Activating it sets these."""
    overlay: str | None = None
    """The packages in this folder go before its own."""
    workdir: str = ""
    started_from: list[str] = []
    """Its image's own command runs programs from the `bin` of these folders."""
    built_on: str | None = None
    """This is the base image that its Dockerfile names."""
    folders: list[Path] = []
    """It occupies these folders in the cache."""
    notes: list[str] = []
    """These tell the report where it is not what the plan said."""


@dataclass(frozen=True)
class Launch:
    inputs: dict[str, Path]
    """These are read-only files and folders, by name. `bench` is always one."""
    gpus: Sequence[Gpu] = ()
    network: bool = False
    env: dict[str, str] = field(default_factory=dict)
    """These are the workload's variables. The pipe carries them, but an engine may need some."""
    key: str = ""
    """This is the environment's key, which names its own caches."""


class Pipe(Protocol):
    def send(self, data: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """Returns no bytes at the end. Raises TimeoutError."""

    def close(self) -> None:
        """Leaves nothing running."""


class Engine(Protocol):
    name: str

    def prepare(self, row: PlannedRow, pins: Pins) -> Environment:
        """Raises RowError. Rows are prepared side by side, in threads."""

    def locate(self, name: str, path: Path) -> str:
        """Returns the path at which the workload sees an input."""

    def start(self, environment: Environment, launch: Launch) -> Pipe:
        """Runs `python <bench> supervisor`."""

    def close(self) -> None: ...
