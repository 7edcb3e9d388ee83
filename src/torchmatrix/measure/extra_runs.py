"""Takes the uncounted runs that the checks request, until they request none."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from torchmatrix.analysis.checks import checks_for, models
from torchmatrix.analysis.pair import Pair, RunRequest
from torchmatrix.basics import progress
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import counted
from torchmatrix.basics.threads import side_by_side
from torchmatrix.measure import schedule
from torchmatrix.measure.passes import Passes, RunResult
from torchmatrix.measure.run_writer import RunWriter
from torchmatrix.measure.sampler import Contender
from torchmatrix.records.samples import Sample


def _repeats(first: Sample, again: Sample) -> bool:
    """Tells whether it computed the same bits, as far as it ran."""
    old, new = (s.computation.events if s.computation else [] for s in (first, again))
    known = {
        (event.stream, event.number): event for event in old if "elsewhere" not in event.stream
    }
    if again.is_partial:
        return all(known.get((event.stream, event.number), event) == event for event in new)
    return bool(old) and old == new and first.random_state == again.random_state


@dataclass
class ExtraRuns:
    passes: Passes
    writer: RunWriter
    rows: dict[str, Contender]
    pilots: dict[str, Sample]
    firsts: dict[str, RunResult] = field(default_factory=dict)
    """A row's first run may have handed over its files."""
    recorded: dict[tuple[str, str], RunResult] = field(default_factory=dict)
    """These hold operator calls or files, by their row and the options that recorded them."""
    may_fork: bool = True

    def take_all(self, pairs: Callable[[], list[Pair]]) -> None:
        while requests := self._requests(pairs()):
            more = counted(len(requests), "more run")
            with progress.task(f"{self.passes.workload.name}: {more}, to compare the results"):
                taken = self._take(requests)
            # Whatever a fork changed would count as the baseline's noise, and hide a real change.
            reruns = (t.sample for t in taken if t.sample.is_warm and "rerun" in t.sample.purpose)
            if not all(_repeats(self.pilots[sample.environment], sample) for sample in reruns):
                self.may_fork, taken = False, []
                self.passes.supervisors.end_idle()
            for one in taken:
                self.writer.add(one)

    def _requests(self, pairs: list[Pair]) -> list[tuple[str, RunRequest]]:
        """Lists each with its row. Several candidates may request the same run of the baseline."""
        found = {
            (row, request.purpose): (row, request)
            for pair in pairs
            for check in checks_for(pair)
            for request in check.requests(pair)
            for row in [pair.run.plan.baseline if request.side == "baseline" else pair.row.name]
        }
        return list(found.values())

    def _recordings(self, request: RunRequest) -> list[tuple[str, str]]:
        rows = request.recorders or [self.writer.run.plan.baseline]
        return [(row, content_key(request.recording)) for row in rows if request.recording]

    def _take(self, requests: list[tuple[str, RunRequest]]) -> list[RunResult]:
        """Takes the recordings first, since other runs wait for them."""
        recordings = {key: r for _, r in requests for key in self._recordings(r)}
        for row, first in self.firsts.items():
            if first.attachment:
                self.recorded[row, content_key(models.RECORDING)] = first
        self.recorded = {key: taken for key, taken in self.recorded.items() if key in recordings}
        missing = {
            key: (key[0], RunRequest(own.side, own.purpose, own.recording, round=own.round))
            for key, own in recordings.items()
            if key not in self.recorded and own.recording
        }
        later = [run for run in requests if missing.keys() & self._recordings(run[1])]
        taken = self._side_by_side([*missing.values(), *(r for r in requests if r not in later)])
        self.recorded.update(zip(missing, taken, strict=False))
        return [*taken[len(missing) :], *self._side_by_side(later)]

    def _side_by_side(self, runs: list[tuple[str, RunRequest]]) -> list[RunResult]:
        rows, host = [contender.row for contender in self.rows.values()], self.writer.run.host
        most = schedule.untimed_at_once(self.passes.workload, rows, [*self.pilots.values()], host)
        sharing = schedule.sharing(rows, size := min(most, len(runs)), host)
        taken = list(side_by_side([partial(self._one, *run, sharing) for run in runs], size))
        # One may have failed over its fork, or over a port or a file that the other held.
        return [
            self._one(row, replace(request, may_fork=False), None)
            if one.sample.failure and (sharing or one.sample.is_warm)
            else one
            for (row, request), one in zip(runs, taken, strict=True)
        ]

    def _one(self, row: str, request: RunRequest, sharing: schedule.Sharing | None) -> RunResult:
        pilot, contender = self.pilots[row], self.rows[row]
        has_tensors = pilot.computation and pilot.computation.events  # they vouch for a fork
        may_fork = self.may_fork and request.may_fork and has_tensors
        recorded = [self.recorded[key] for key in self._recordings(request)]
        preload = pilot.preload if may_fork else []
        taken = self.passes.watch(contender, request, recorded, sharing, preload)
        return replace(taken, sample=taken.sample.but(purpose=request.purpose))
