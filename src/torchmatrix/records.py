"""What a run stores. Measuring writes these, and analysis reads nothing else."""

from typing import Annotated, Any, Literal

from pydantic import Field

from torchmatrix.config.matrix import Workload
from torchmatrix.config.schema import Settings
from torchmatrix.host import Host
from torchmatrix.model import Model
from torchmatrix.plan import Choices, Plan
from torchmatrix.usage import Amount, Usage

FORMAT = 1

Status = Literal["ok", "skipped", "build-failed", "crashed", "timeout", "oom"]
Duration = Annotated[float, Field(ge=1e-9, le=1e9)]
Tally = Annotated[int, Field(ge=0, le=10**15)]


class Probe(Model):
    """What a running environment says that it is."""

    python: str
    device: str
    libc: str = ""
    torch: str | None = None
    cuda: str | None = None
    cudnn: int | None = None
    abi: str | None = None
    compiler: str | None = None
    """That torch was built with."""
    toolkit: str | None = None
    driver: str | None = None
    gpu: str | None = None
    threads: int | None = None
    tf32_matmul: bool | None = None
    tf32_cudnn: bool | None = None
    packages: dict[str, str] = {}
    libraries: list[str] = []
    draws: dict[str, int] = {}


class Failure(Model):
    status: Status
    message: str
    where: str | None = None
    """The user's `file:line`."""
    log: str | None = None


class RowRecord(Model):
    """What became of preparing a row."""

    engine: str = ""
    key: str = ""
    lock: str | None = None
    """The lock's path in the run's folder."""
    image: str | None = None
    """The id of the image that ran."""
    pulled: str | None = None
    """The base or ready-made image, by digest where it has one."""
    probe: Probe | None = None
    failure: Failure | None = None
    notes: list[str] = []
    local_sources: dict[str, str] = {}
    """A key for the code of each package that was built from a folder, which no lock pins."""


class Notice(Model):
    """A warning that the workload raised."""

    category: str
    message: str
    where: str | None = None
    hidden: bool = False


class Operator(Model):
    name: str
    shapes: str
    kernel: bool
    calls: Tally
    seconds: Annotated[float, Field(ge=-1e9, le=1e9)]


class Profile(Model):
    seconds: Amount
    operators: list[Operator]


class Sample(Model):
    """One fresh process of one workload in one row."""

    workload: str
    environment: str
    round: Tally
    """From 1. Pilots and profiles have 0."""
    rows_in_round: int = 1
    seed: int = 0
    node: str | None = None
    """The cluster's node that ran its round."""
    hardware: str | None = None
    """That node's GPU or CPU model. Times from different ones are never pooled."""
    schedule: Literal["turns", "whole"] = "whole"
    status: Status = "ok"
    failure: Failure | None = None
    seconds: Duration | None = None
    clock_s: Duration | None = None
    """The sum of its turns, where `seconds` has the time lost to other programs evened out."""
    startup_s: Amount = 0
    round_s: Amount = 0
    """The time since the round began, by the runner's clock."""
    steps: Tally = 0
    parts: dict[str, Duration] = {}
    metrics: dict[str, float] = {}
    printed_on: dict[str, int] = {}
    """Where in `random_trail` each metric was given. An absent one follows every draw."""
    curve: list[tuple[int, float]] = []
    memory_bytes: Amount | None = None
    imported_torch: bool | None = None
    used_gpu: bool | None = None
    warnings: list[Notice] = []
    random_state: int | None = None
    random_trail: list[tuple[int, int]] = []
    usage: Usage | None = None
    profile: Profile | None = None
    trace: str | None = None


class Request(Model):
    """What was asked for. With the files that it names, it gives the same matrix again."""

    command: Literal["run", "check", "explain"] = "run"
    root: str = "."
    """The matrix file's folder. In a stored run it is relative to the run's folder."""
    file: str | None = None
    overrides: dict[str, Any] = {}
    choices: Choices = Choices()
    keep_packages: bool = False
    """The other rows take over the packages of the baseline's interpreter."""
    replayed: bool = False
    """The rows and workloads came from an earlier run, and not from a file."""


class Run(Model):
    """run.json."""

    format: int = FORMAT
    version: str
    started: str
    request: Request
    reproduce: str
    """The command that makes this run again."""
    host: Host
    settings: Settings
    plan: Plan
    workloads: list[Workload]
    hashes: dict[str, str] = {}
    """Of the workloads' files, the built-ins and the data."""
    environments: dict[str, RowRecord] = {}
    schedules: dict[str, str] = {}
    """For each workload that could not take turns, why."""
    sequential: bool = False
    """The number of rounds depended on the results, so intervals must allow for that."""
    finished: bool = False
