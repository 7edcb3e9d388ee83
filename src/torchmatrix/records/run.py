"""Defines run.json: what was asked for, where it ran, and what became of each row."""

from typing import Any, Literal

from torchmatrix.basics.model import Model
from torchmatrix.config.matrix import Workload
from torchmatrix.config.settings import Acceptance, Settings
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import Choices, Plan
from torchmatrix.records.samples import Failure

FORMAT = 1
IGNORED = " (ignored)"
"""This ends the name, among a run's hashes, of what git ignores."""
OUTPUT = "output"
"""This replaces the hash of a file that may be taking the run's own output."""


class Probe(Model):
    """Holds what a running environment says that it is."""

    python: str
    device: str
    libc: str = ""
    torch: str | None = None
    cuda: str | None = None
    cudnn: int | None = None
    abi: str | None = None
    compiler: str | None = None
    """torch was built with this compiler."""
    toolkit: str | None = None
    driver: str | None = None
    gpu: str | None = None
    threads: int | None = None
    tf32_matmul: bool | None = None
    tf32_cudnn: bool | None = None
    packages: dict[str, str] = {}
    requires: dict[str, list[str]] = {}
    """This has each package's requirements, without those of its extras."""
    local: list[str] = []
    """These packages were installed from a folder, so no index has them."""
    system: str | None = None
    """This names the Linux distribution of a ready-made environment."""
    system_packages: dict[str, str] = {}
    """These came from the distribution's package manager, or from conda."""
    libraries: list[str] = []
    draws: dict[str, int] = {}
    """Runs of 0.1.0 hold checksums of what random operators gave on one seed."""


class RowRecord(Model):
    """Records what became of preparing a row."""

    engine: str = ""
    key: str = ""
    lock: str | None = None
    """This is the lock's path in the run's folder."""
    image: str | None = None
    """This is the id of the image that ran."""
    pulled: str | None = None
    """This names the base or ready-made image, by digest where it has one."""
    built_on: str | None = None
    """This is the base image that its Dockerfile names."""
    probe: Probe | None = None
    failure: Failure | None = None
    notes: list[str] = []
    local_sources: dict[str, str] = {}
    """This has a key for the code of each package built from a folder, which no lock pins."""


class Request(Model):
    """Holds what was asked for. With the files that it names, it gives the same matrix again."""

    command: Literal["run", "check", "explain"] = "run"
    root: str = "."
    """This is the matrix file's folder. In a stored run it is relative to the run's folder."""
    file: str | None = None
    overrides: dict[str, Any] = {}
    choices: Choices = Choices()
    keep_packages: bool = False
    """In a stored run from before `like`, the other rows are like the baseline's interpreter."""
    replayed: bool = False
    """The rows and workloads came from an earlier run, and not from a file."""
    repeats_failures: bool = True
    """A step of a search does not repeat them, since the search confirms its own answers."""
    finds_lines: bool = True


class Cut(Model):
    """Says where a script that would run long is ended, in every row."""

    kind: Literal["steps", "calls"]
    count: int
    ends_loops: bool = False
    """Its loops end there, and it goes on to its end. Otherwise it is killed there."""
    obstacle: str = ""
    """This says what happened when its loops were ended, if that is why it is killed."""
    times_end: bool = True
    """Otherwise the rounds are killed there all the same, because what follows takes long."""


class Branch(Model):
    """Says what a branch changed in the check that judges it."""

    base: str
    unused_settings: list[str] = []
    narrowed: dict[str, str] = {}
    """This says, by workload of the base, what the branch does to it."""
    accepted: list[Acceptance] = []
    """The base does not accept these findings, or not at these sizes."""
    added: list[str] = []
    """The base does not have these workloads."""
    pytest_settings: list[str] = []
    """In these files, the branch configures pytest otherwise."""

    def may_lack(self, workload: Workload) -> bool:
        """Tells whether one side may be without the workload's file."""
        return workload.name in (*self.added, *self.narrowed)


class Run(Model):
    """Holds the content of run.json."""

    format: int = FORMAT
    version: str
    started: str
    request: Request
    reproduce: str
    """This command makes the run again."""
    host: Host
    settings: Settings
    plan: Plan
    workloads: list[Workload]
    branch: Branch | None = None
    hashes: dict[str, str] = {}
    """These cover the workloads' files, the built-ins and the data."""
    digests: str | None = None
    """This is a key for the code that digests tensors. Digests of other code do not compare."""
    commit: str | None = None
    """The project's folder was at this commit. It ends in `+` if there were edits too."""
    differing_secrets: list[str] | None = None
    """These variables are stored as hidden, and were not alike in all rows. None is unknown."""
    marks: dict[str, str] = {}
    """This says what each mark depends on, for those that a resumed run has to make again."""
    environments: dict[str, RowRecord] = {}
    file_notes: list[str] = []
    """These say which files were kept from the samples."""
    schedules: dict[str, str] = {}
    """This says, for each workload that could not take turns, why it could not."""
    cuts: dict[str, Cut] = {}
    """These are by workload."""
    sequential: bool = False
    """The number of rounds depended on the results, so intervals must allow for that."""
    out_of_time_s: float | None = None
    """This limit ended the check."""
    finished: bool = False

    @property
    def is_gated(self) -> bool:
        return self.request.command != "run"

    def is_timed(self, workload: Workload) -> bool:
        """Otherwise a round is only taken if a check cannot decide without it."""
        is_off = self.settings.gate.modes.get("speed") == "off"
        return not (self.is_gated and (is_off or workload.traits.is_suite))
