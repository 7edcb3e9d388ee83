"""Defines summary.json, which holds everything that a report shows."""

from typing import Literal

from torchmatrix.analysis.insight_records import Insights
from torchmatrix.basics.data import grouped
from torchmatrix.basics.errors import Exit
from torchmatrix.basics.model import Model
from torchmatrix.records.causes import Cause, LineCost
from torchmatrix.records.run import FORMAT, Branch
from torchmatrix.records.samples import Status

Speed = Literal["same", "slower", "faster", "unclear"]
ResultsOutcome = Literal[
    "identical",
    "rounding",
    "within-tolerance",
    "other-draws",
    "changed",
    "not-repeatable",
    "not-observed",
]
Verdict = Literal["pass", "fail", "inconclusive"]
LARGEST_SIZE = 1e300
USUAL_MARGIN = 0.05
SUSPECT = "Suspect: "


class Size(Model):
    """Holds one measure of a finding. It is larger when the finding is worse."""

    value: float = 1
    low: float = 1
    """The finding has grown if this lies past what was accepted."""
    high: float = 1
    """It has not grown unless this does."""

    @classmethod
    def of(cls, value: float, noise: float = 0) -> "Size":
        value = abs(value) if abs(value) < LARGEST_SIZE else LARGEST_SIZE
        return cls(value=value, low=value - noise, high=value - noise)


def way(name: str, change: float) -> str:
    """Names a size, so that a change the other way is not taken for it."""
    return f"{name} {'up' if change > 0 else 'down' if change < 0 else 'not a number'}"


class Finding(Model):
    kind: str
    message: str
    fails: bool = False
    """This says whether it fails the gate."""
    key: str = ""
    """This is equal for the same finding in another run."""
    details: list[str] = []
    reproducer: str | None = None
    """This is the path of a repro.py in the run's folder."""
    id: str = ""
    """`accept` takes this. It stands for the workload, the kind and the key."""
    sizes: dict[str, Size] = {}
    accepted: str | None = None
    """This is the reason that was given for accepting it."""
    waived: bool = False
    """It would fail, but is accepted or of a kind that is only reported."""
    environment: str | None = None
    """It is the fault of this environment, and not of the candidate that it is listed under."""
    where: str | None = None
    """This is the `file:line` of an error or an operator."""
    error: str = ""
    """This is the class of a test's error."""
    needs_suite: bool = False
    """The test passes alone."""
    cause: Cause | None = None
    same_cause: list["Finding"] = []
    """These further failures start at the same expression."""

    @property
    def symptom(self) -> str:
        """Returns the message without the suspect that was added to it."""
        return self.message.partition(f". {SUSPECT}")[0]


class Computed(Model):
    """Says what came of comparing a row's results with the baseline's."""

    outcome: ResultsOutcome
    compared: list[str]
    smallest_change: float | None = None
    """A relative change of this size would have shown in every result. None means any change."""
    stream: str = ""
    """This names the tensors that `distances` is about."""
    distances: list[tuple[int, float, float]] = []
    """Each holds a step or call, the row's distance there, and the most that would be harmless."""


class Suite(Model):
    """Says what became of a test suite's tests, by their names."""

    passing: int = 0
    """This many tests pass in both rows."""
    newly_failing: list[str] = []
    already_failing: list[str] = []
    fixed: list[str] = []
    vanished: list[str] = []
    newly_skipped: list[str] = []
    flaky: list[str] = []
    slower: list[str] = []


class Ratio(Model):
    """Holds a time over the baseline's, with its simultaneous interval."""

    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    speed: Speed | None = None

    @property
    def word(self) -> str:
        """A wide margin does not make two speeds the same."""
        is_far = max(1 - (self.ratio_low or 1), (self.ratio_high or 1) - 1) > USUAL_MARGIN + 1e-9
        return "within margin" if self.speed == "same" and is_far else self.speed or ""


class OperatorGap(Model):
    name: str
    shapes: str = ""
    kernel: bool = False
    baseline_calls: int = 0
    calls: int = 0
    baseline_s: float = 0
    seconds: float = 0
    share: float | None = None
    """This is its share of the difference between the two profiled runs."""


class Explanation(Model):
    baseline_s: float
    seconds: float
    operators: list[OperatorGap]
    appeared: list[str]
    vanished: list[str]
    traces: list[str]


class Timing(Model):
    """Holds a script's phases, as medians over the rounds."""

    start_up_s: float
    """This lasts until its first step has ended, without torch's own import."""
    warm_up_s: float
    after_s: float
    """This is the time from its last step on."""
    steady_steps: int
    in_windows: bool = False
    """The rounds timed only those steps. The other phases are from a single run or a few."""
    step_mean_s: float | None = None
    step_median_s: float | None = None
    step_p99_s: float | None = None
    steady: Ratio = Ratio()
    """This is the time of a steady step over the baseline's."""


class Latency(Model):
    """These are a server's figures, as medians over the rounds."""

    requests: int
    median_s: float
    tail_s: float | None
    """This is the mean of the slowest 5%."""


class ModelFile(Model):
    """Says what became of one saved file in each reader, such as `same outputs` or `fails`."""

    name: str
    old_in_old: str
    old_in_new: str
    new_in_old: str
    new_in_new: str


class SavedModels(Model):
    files: list[ModelFile]
    rollback: Literal["safe", "unsafe", "unknown"]
    """This says whether the baseline can use what the candidate saves."""


class Result(Ratio):
    workload: str
    environment: str
    status: Status = "ok"
    reason: str | None = None
    log: str | None = None
    n: int = 0
    mean_s: float | None = None
    variance_s2: float | None = None
    stdev_s: float | None = None
    median_s: float | None = None
    mean_s_by_hardware: dict[str, float] = {}
    """This replaces the figures above, where a cluster ran the rounds on different hardware."""
    startup_s: float | None = None
    memory_bytes: float | None = None
    gate: Verdict | None = None
    timed: bool = True
    """This says whether the check took rounds to judge its speed."""
    needs_rounds: bool = False
    """This says whether more rounds may decide what is still open."""
    rounds_needed: int | None = None
    """This many rounds in all would settle what is still open."""
    more_s: float | None = None
    metrics: dict[str, float] = {}
    timing: Timing | None = None
    latency: Latency | None = None
    models: SavedModels | None = None
    parts: dict[str, Ratio] = {}
    computed: Computed | None = None
    suite: Suite | None = None
    findings: list[Finding] = []
    notes: list[str] = []
    not_tested: list[str] = []
    unsettled: list[str] = []
    """It cannot pass without these entries of `not_tested`."""
    undecided: list[str] = []
    """These are the numbers that may have moved."""
    explanation: Explanation | None = None
    lines: list[LineCost] = []
    """These are the project's expressions whose time changed most."""

    @property
    def all_findings(self) -> list[Finding]:
        return [one for finding in self.findings for one in (finding, *finding.same_cause)]


class EnvironmentSummary(Model):
    name: str
    ran: str
    """This says what its probe found, in a few words."""
    on_gpu: bool = False
    commit: str | None = None
    """This is set if its code is that of a git ref."""
    resolution: str | None = None
    """It is this end of the project's declared ranges."""
    python: str = ""
    differences: list[str] = []
    """These are its differences from the baseline."""
    build: list[str] = []
    """On a GPU, these differences come with its build of torch: cuDNN, ABI and compiler."""


class Culprit(Model):
    """Names a package whose upgrade was shown to cause a finding."""

    package: str
    good: str | None
    """This is its last release without the finding. None stands for a side without the package."""
    bad: str | None
    file: str | None = None
    line: int | None = None
    finding: str = ""
    together_with: list[str] = []
    """It only shows, or can only move, with these packages."""
    bound: Literal["<=", ">="] = "<="
    """This keeps it on the good side. It is `>=` after a downgrade."""


class Edit(Model):
    file: str
    line: int
    reason: str
    is_reached: bool
    """A run of the patched code went through it."""


class Remedy(Model):
    """Says what came of `bisect` or `fix`."""

    conclusion: str
    notes: list[str] = []
    patch: str | None = None
    """This is the name of the patch in the run's folder."""
    diff: str = ""
    edits: list[Edit] = []
    is_applied: bool = False
    probes: int = 0
    """It took this many further checks."""


class Summary(Model):
    format: int = FORMAT
    command: str
    baseline: str
    verdict: Verdict | None
    conclusion: str
    branch: Branch | None = None
    method: str
    margin: float
    finished: bool
    quick: bool
    insights: Insights
    results: list[Result]
    environments: list[EnvironmentSummary]
    not_tested: list[str]
    notes: list[str]
    reproduce: str
    exit_status: Exit
    commit: str | None = None
    """The project's folder was at this commit. It ends in `+` if there were edits too."""
    loosened: list[str] = []
    """These say where the gate lets more pass than it does by default."""
    stale: list[str] = []
    """These are the accepted findings that this check did not find."""
    culprits: list[Culprit] = []
    remedy: Remedy | None = None

    @property
    def did_not_run(self) -> list[Result]:
        """In a check, a candidate's crash is a finding instead."""
        broken = [result for result in self.results if result.status != "ok"]
        return [r for r in broken if not (self.verdict and r.gate in ("fail", "pass"))]

    @property
    def candidates(self) -> list[Result]:
        return [result for result in self.results if result.environment != self.baseline]

    def by_workload(self) -> dict[str, list[Result]]:
        return grouped((result.workload, result) for result in self.results)
