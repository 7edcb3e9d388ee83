"""Takes one workload from its first runs to its last round, going on from what is stored."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchmatrix.analysis.blame import COSTS
from torchmatrix.basics import locking, progress
from torchmatrix.basics.text import listed
from torchmatrix.measure import schedule
from torchmatrix.measure.extra_runs import ExtraRuns
from torchmatrix.measure.first_runs import Begun, FirstRuns, firsts
from torchmatrix.measure.following import Following
from torchmatrix.measure.passes import RunResult
from torchmatrix.measure.reuse import Reuse
from torchmatrix.measure.rounds import Rounds, Settled
from torchmatrix.measure.sampler import Contender
from torchmatrix.measure.supervisors import OutOfTimeError
from torchmatrix.measure.time_limit import TimeLimit
from torchmatrix.measure.workload_state import WorkloadState

USUAL_TIME_IN_FIRST_RUNS = 30
"""Without `max_time`, a slow program gets the time for its controls and five rounds."""


@contextlib.contextmanager
def devices_held(contenders: list[Contender], is_timing: bool = True) -> Iterator[None]:
    """Runs on different GPUs may share the CPU. Always in one order, so that none can deadlock.

    What is not timed needs only its GPUs, whose memory another run could fill.
    """
    on_cpu = any(not contender.gpus for contender in contenders)
    with contextlib.ExitStack() as held:
        if is_timing:
            held.enter_context(locking.device("CPU", shared=not on_cpu))
        for uuid in sorted({gpu.uuid for contender in contenders for gpu in contender.gpus}):
            held.enter_context(locking.device(uuid))
        yield


@dataclass
class WorkloadRunner(WorkloadState):
    reuse: Reuse | None = None
    firsts: dict[str, RunResult] = field(default_factory=dict)

    def compare(self, settled: Settled) -> None:
        """Does what `run` does."""
        with devices_held(self.contenders):
            self.take_pilots()
            if (rounds := Rounds(self)).missing(settled):
                rounds.take_all(settled, lambda: None)

    def check(self, settled: Settled, limit: TimeLimit, share: float) -> None:
        """Its rounds may take this share of the time that is left. Raises OutOfTimeError."""
        supervisors, settings = self.passes.supervisors, self.run.settings
        with devices_held(self.contenders, is_timing=False):
            with limit.counting(supervisors):
                self.take_pilots()
            has_fixed_rounds = settings.repeats != "auto" and self.run.is_timed(self.workload)
            if limit.total_s == math.inf and not has_fixed_rounds:
                longest_s = max(p.whole_s for p in self.pilots().values())
                limit.total_s = max(settings.limit_s, USUAL_TIME_IN_FIRST_RUNS * longest_s)
            with limit.counting(supervisors):
                self.take_watches()
        kept_s = (1 - share) * limit.left_s if share < 1 else 0
        is_explaining = self.run.request.command == "explain" and self.without_profile()
        if (rounds := Rounds(self)).missing(settled, limit.left_s) or is_explaining:
            is_timed = self.run.is_timed(self.workload)
            with devices_held(self.contenders, is_timed), limit.counting(supervisors):
                if is_explaining:  # first, since the rounds may use up the time
                    self.take_profiles()
                rounds.take_all(settled, lambda: limit.left_s - kept_s)
        self._warn_of_own_times()
        # The verdict stands by now, so running out of time only leaves it unexplained.
        with contextlib.suppress(OutOfTimeError):
            for pair, purpose, findings in (following := Following(self)).missing():
                with devices_held(self.contenders, purpose == COSTS), limit.counting(supervisors):
                    following.take(pair, purpose, findings)

    def take_pilots(self) -> None:
        baseline, name = self.run.plan.baseline, self.workload.name
        # Candidates first, so that a crash shows without waiting for the baseline.
        if not (waiting := sorted(self.without_pilot(), key=lambda c: c.row.name == baseline)):
            return
        with progress.task(f"{name}: first runs") as update:
            if self.run.is_gated:
                self._take_first_runs(waiting)
            for count, contender in enumerate([] if self.run.is_gated else waiting):
                update(count, len(waiting))
                self.writer.add(self.passes.pilot(contender))
        pilot = self.pilots().get(baseline)
        if pilot and not pilot.failure and (unseen := self.workload.metrics.keys() - pilot.metrics):
            progress.say(f"{name}: no output matches the metric {listed(sorted(unseen))}")

    def _take_first_runs(self, waiting: list[Contender]) -> None:
        first = FirstRuns(self.passes, self.run.host, self.run.plan.baseline)
        can_compare = len(waiting) > 1 and waiting[-1].row.name == first.baseline
        if self.passes.cut or any(not pilot.failure for pilot in self.pilots().values()):
            begun = Begun(None, first.of(waiting, self.passes.cut))
        elif can_compare and not self.run.settings.slurm:
            self.reuse = Reuse(first, self.run, waiting[-1])
            begun = self.reuse.begin(waiting)
        else:
            begun = first.shortened(waiting)
        if begun.cut:
            self.set_cut(first.with_its_end(begun.cut, firsts(begun.runs)))
        for taken in (taken for own in begun.runs.values() for taken in own):
            self.writer.add(taken)
        self.firsts = {name: own[0] for name, own in begun.runs.items()}

    def take_watches(self) -> None:
        rows = {contender.row.name: contender for contender in self.working()}
        pilots = {name: pilot for name, pilot in self.pilots().items() if name in rows}
        ExtraRuns(self.passes, self.writer, rows, pilots, self.firsts).take_all(self.pairs)
        if self.reuse:
            self.reuse.keep(self.series(self.run.plan.baseline))

    def take_profiles(self) -> None:
        for contender in self.without_profile():
            with progress.task(f"{self.workload.name}: profiling {contender.row.name}"):
                self.writer.add(
                    self.passes.profile(contender, self.pilots().get(contender.row.name))
                )

    def _warn_of_own_times(self) -> None:
        """Without whole rounds, the metrics in the report are those of the first runs."""
        series = self.series(self.run.plan.baseline)
        if (pilot := series.pilot) and not series.rounds:
            again = series.watches.get("rerun", pilot)
            if names := schedule.own_times(self.workload, again, pilot):
                self.note(
                    f"gave {listed(names)} in an observed run, which is slower than a plain one."
                )
