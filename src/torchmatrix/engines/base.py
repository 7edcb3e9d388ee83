"""What every engine offers. Scheduling, timing and the protocol are written once, above this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from torchmatrix.basics.model import Model
from torchmatrix.facts.host import Gpu
from torchmatrix.plan.rows import PlannedRow


class Pins(Model):
    """What an earlier run used, to be used again."""

    lock: str | None = None
    pulled: str | None = None


class Environment(Pins):
    """A prepared row."""

    engine: str
    key: str
    """Changes with the content, unless `mutable`."""
    mutable: bool = False
    python: str | None = None
    """None leaves it to the image's PATH."""
    image: str | None = None
    mounts: dict[str, Path] = {}
    """Folders of this machine, by their place in the container."""
    variables: dict[str, str] = {}
    """Activating it sets these."""
    overlay: str | None = None
    """The packages in this folder go before its own."""
    built_on: str | None = None
    """This is the base image that its Dockerfile names."""
    folders: list[Path] = []
    """What it occupies in the cache."""
    notes: list[str] = []
    """For the report: where it is not what the plan said."""


@dataclass(frozen=True)
class Launch:
    inputs: dict[str, Path]
    """Read-only files and folders, by name. `bench` is always one."""
    gpus: Sequence[Gpu] = ()
    network: bool = False
    env: dict[str, str] = field(default_factory=dict)
    """The workload's variables. They reach it through the pipe, but an engine may need some."""
    key: str = ""
    """The environment's, which names its own caches."""


class Pipe(Protocol):
    def send(self, data: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """Empty at the end. Raises TimeoutError."""

    def close(self) -> None:
        """Leaves nothing running."""


class Engine(Protocol):
    name: str

    def prepare(self, row: PlannedRow, pins: Pins) -> Environment:
        """Raises RowError. Rows are prepared side by side, in threads."""

    def locate(self, name: str, path: Path) -> str:
        """Where the workload sees an input."""

    def start(self, environment: Environment, launch: Launch) -> Pipe:
        """Runs `python <bench> supervisor`."""

    def close(self) -> None: ...
