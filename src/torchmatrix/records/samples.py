"""Defines what is stored of one process of a workload."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from torchmatrix.basics.model import M, Model
from torchmatrix.records.causes import Cause, Idea, LineCost
from torchmatrix.records.computation import Computation, Replay, WrittenFile
from torchmatrix.records.usage import Amount, Usage

Status = Literal["ok", "skipped", "build-failed", "crashed", "timeout", "oom"]
Duration = Annotated[float, Field(ge=1e-9, le=1e9)]
Tally = Annotated[int, Field(ge=0, le=10**15)]


PYTEST_ITSELF = "the pytest process"
"""This name stands among the tests if pytest ends badly, and no test accounts for that."""


TAIL = "the latency of its slowest 5% of requests"


class Failure(Model):
    status: Status
    message: str
    where: str | None = None
    """This is the user's `file:line`."""
    log: str | None = None


class Notice(Model):
    """Holds a warning that the workload raised."""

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


class Phases(Model):
    """Splits a script's time by its steps. The figures from `warm_up_s` on need at least eight."""

    kind: Literal["steps", "calls"]
    """It counts an optimizer's steps, or else the calls of its model."""
    is_cut: bool
    by_gpu: bool = False
    """The GPU timed the steps. For the host, a step ends before its kernels have run."""
    count: Tally
    steps_in_a_sample: Tally
    """It took this many steps in five seconds."""
    first_step_s: Amount
    warm_up_s: Amount = 0
    steady_s: Amount = 0
    steady_cpu_s: Amount = 0
    """This is the CPU time of the thread that took the steady steps."""
    is_solo: bool = False
    """That thread did all their work and never waited, so any further time went to others."""
    steady_steps: Tally = 0
    median_s: Amount | None = None
    p99_s: Amount | None = None
    stalls: list[tuple[int, float]] = []
    late_growth_bytes: Amount = 0
    """Its memory grew by this much over the last `late_steps` steps."""
    late_steps: Tally = 0


class CaseOutcome(Model):
    outcome: Literal["passed", "failed", "skipped", "crashed", "not run"]
    message: str = ""
    where: str | None = None
    seconds: Amount = 0

    @property
    def error(self) -> str:
        """Returns the class of its error, with which the message starts."""
        return self.message.partition(":")[0][:80]


class LoadedModel(Model):
    """Says what came of loading a file that the row `writer` saved."""

    writer: str
    file: str
    error: str = ""
    is_restricted: bool = False
    """torch.load refuses it without `weights_only=False`."""
    run_error: str = ""
    outputs: WrittenFile | None = None


class Sample(Model):
    """Records one process of one workload in one row. It keeps any instrument's further fields."""

    model_config = ConfigDict(extra="allow")

    workload: str
    environment: str
    round: Tally = 0
    """This counts from 1. A sample of another pass than the rounds has 0."""
    rows_in_round: int = 1
    seed: int = 0
    node: str | None = None
    """This node of the cluster ran its round."""
    hardware: str | None = None
    """This is that node's GPU or CPU model. Times from different ones are never pooled."""
    schedule: Literal["turns", "whole"] = "whole"
    is_window: bool = False
    """It was killed after a stretch of steady steps, and `seconds` is the time of those."""
    is_partial: bool = False
    """It was killed soon after the first tensor that changed."""
    is_warm: bool = False
    """It was forked from a process that had imported torch, so it has no figure for memory."""
    is_cached: bool = False
    """It comes from an earlier check, and has no times."""
    preload: list[str] = []
    """These modules can be imported ahead of the program."""
    status: Status = "ok"
    failure: Failure | None = None
    queued_share: Amount = 0
    """Where several threads work, they lost this share of their time to other programs."""
    seconds: Duration | None = None
    clock_s: Duration | None = None
    """This is the sum of its turns, where `seconds` evens out the time lost to other programs."""
    startup_s: Amount = 0
    overhead_s: Amount = 0
    """This part of a command's `seconds` went into importing torch and bench/, and exiting."""
    libraries_s: Amount = 0
    """This part of a round's time on the clock went into importing installed packages."""
    round_s: Amount = 0
    """This is the time since the round began, by the runner's clock."""
    requests: Tally = 0
    """A server answered this many. `seconds` is then their median, and `clock_s` the whole run."""
    refused_routes: dict[str, int] = {}
    """No request to these worked. Each has its last status, which is 0 for no answer."""
    steps: Tally = 0
    phases: Phases | None = None
    before_torch_s: Amount = 0
    before_torch_bytes: Amount = 0
    parts: dict[str, Duration] = {}
    metrics: dict[str, float] = {}
    curve: list[tuple[int, float]] = []
    memory_bytes: Amount | None = None
    """On a GPU, this is the peak of its steady steps if it has any, summed over its cards."""
    memory_has_tuning: bool = False
    """It has no steady step without an autotuner, so `memory_bytes` may be a trial workspace."""
    whole_peak_bytes: Amount | None = None
    """This is the peak on the GPU, with the warm-up and autotuning."""
    reserved_bytes: Amount | None = None
    """This is the peak that torch's allocator held on the GPU."""
    imported_torch: bool | None = None
    used_gpu: bool | None = None
    gpus: list[str] = []
    """These are the UUIDs of the cards that torch took memory on."""
    warnings: list[Notice] = []
    random_state: int | None = None
    usage: Usage | None = None
    profile: Profile | None = None
    trace: str | None = None
    purpose: str = ""
    """This says which of the row's uncounted runs it is."""
    printed: dict[str, str] | None = None
    """This holds standard output and error, where a check compares them."""
    finals: dict[str, float] = {}
    """This holds the mean of its last losses, and its count of backward passes."""
    authors: list[tuple[str, Literal["program", "unknown", "library"]]] = []
    """These are the printed lines whose author is not the one that their stream suggests."""
    values: list[WrittenFile] = []
    computation: Computation | None = None
    files: list[WrittenFile] = []
    files_left_out: Tally = 0
    refused: list[str] = []
    """It was not allowed to write these files of the user's."""
    nudged: Tally = 0
    fixes_seed: bool = False
    workers: list[str] = []
    """These are a command's processes that computed, such as its ranks."""
    tests: dict[str, CaseOutcome] = {}
    loaded: list[LoadedModel] = []
    passed_over: list[str] = []
    """These magics of a notebook were not run."""
    replay: Replay | None = None
    calls_left_out: Tally = 0
    causes: dict[str, Cause] = {}
    """These are by the kind and key of a finding."""
    ideas: dict[str, list[Idea]] = {}
    line_costs: list[LineCost] = []
    reproducer: str | None = None
    """This is its path in the run's folder."""

    @property
    def whole_s(self) -> float:
        return self.startup_s + (self.clock_s or self.seconds or 0)

    def reading(self, record: type[M]) -> M:
        """Returns the fields that an instrument added, as the model that a check has for them."""
        return record.model_validate(self.model_extra)
