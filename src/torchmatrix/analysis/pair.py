"""Defines what a check is given, and what it can say."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torchmatrix.analysis.speed import Judge
from torchmatrix.analysis.summary import Computed, Finding, SavedModels, Suite
from torchmatrix.config.matrix import Workload
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Run
from torchmatrix.records.samples import Sample
from torchmatrix.records.series import Series

Side = Literal["baseline", "candidate"]
SIDES: tuple[Side, ...] = ("baseline", "candidate")


@dataclass(frozen=True)
class Pair:
    """Holds the samples of the baseline and of one other row, on one workload."""

    run: Run
    workload: Workload
    baseline: Series
    candidate: Series
    row: PlannedRow
    """This is the candidate's row."""
    judge: Judge
    all_metrics: frozenset[str] = frozenset()
    """These are the metrics that the baseline gives, in any workload."""
    others: tuple[Series, ...] = ()
    """These are the workload's series in all rows."""
    memo: dict[str, Any] = field(default_factory=dict, init=False, compare=False)
    """This keeps what several checks would otherwise each work out."""

    @property
    def does_same_work(self) -> bool:
        """`run` may compare rows whose parameters differ on purpose."""
        return self.run.is_gated or self.row.params == self.run.plan.baseline_row.params

    @property
    def is_timed(self) -> bool:
        return self.run.is_timed(self.workload)

    def of(self, side: Side) -> Series:
        return self.baseline if side == "baseline" else self.candidate

    def with_rounds(self, stand_ins: Callable[[Series], dict[int, Sample]]) -> "Pair":
        """Returns the pair with these samples in the place of its rounds."""
        baseline, candidate = (
            replace(own, rounds=stand_ins(own)) for own in (self.baseline, self.candidate)
        )
        return replace(self, baseline=baseline, candidate=candidate)


@dataclass(frozen=True)
class Untested:
    """Names something that the run does not show. An empty `text` is not listed."""

    text: str = ""
    blocks: bool = False
    """The row cannot pass without it."""
    needs_rounds: bool = False
    """More rounds may decide it. After a failure they are only taken if it does not block."""
    numbers: tuple[str, ...] = ()
    """These are the names of the numbers that it leaves undecided."""
    is_unseen: bool = False
    """It is a result that no run showed, which the gate's `unseen: report` lets pass."""


@dataclass(frozen=True)
class Remark:
    text: str


@dataclass(frozen=True)
class RunRequest:
    """Asks for an uncounted run, which a check needs before it can judge."""

    side: Side
    purpose: str
    """This is its name among the row's `watches`."""
    instruments: dict[str, Any]
    recording: dict[str, Any] | None = None
    """These are the instruments of the runs before it, whose calls or files it is handed."""
    round: int = 1
    """It has the seed of this round."""
    is_partial: bool = False
    """Its instruments kill it early, so only its tensors count."""
    may_fork: bool = True
    recorders: tuple[str, ...] = ()
    """These rows make the recordings. By default the baseline alone does."""
    command: tuple[str, ...] = ()
    """This runs in place of the workload."""


Statement = Finding | Untested | Remark | Computed | Suite | SavedModels


@dataclass(frozen=True)
class Check:
    verbs: dict[str, str]
    """This says, for each kind of finding, what a row that fails does: "needs more memory"."""
    compare: Callable[[Pair], Iterable[Statement]]
    """This is a pure function. It is called when both rows work."""
    instruments: tuple[str, ...] = ()
    """The first runs carry these modules of bench/instruments for it."""
    severity: int = 0
    """Reports list the findings of a more severe check first."""
    judges: tuple[str, ...] = ("programs",)
    """It judges `programs`, test `suites`, or both."""
    alone: Callable[[Pair], Iterable[Statement]] = lambda pair: ()
    """This is called instead for the baseline, and for a row that works when that does not."""
    requests: Callable[[Pair], list[RunRequest]] = lambda pair: []
    """This is asked again and again before the rounds, until it returns nothing."""
    in_rounds: Callable[[Pair, int], dict[str, Any]] = lambda pair, number: {}
    """This returns the instruments that a round has to carry."""
    needs_plain: Callable[[Pair], bool] = lambda pair: False
    """This tells whether the next round has to start a new Python, and run the whole program."""

    @property
    def kind(self) -> str:
        """Returns the first kind in `verbs`. Its mode `off` or `report` affects the whole check."""
        return next(iter(self.verbs), "")
