"""Takes each row's first run in a check. It is observed, and shows whether to shorten the job."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torchmatrix.analysis.checks.memory import CPU_MEMORY_FLOOR
from torchmatrix.analysis.phases import after_s
from torchmatrix.basics import progress
from torchmatrix.basics.text import duration
from torchmatrix.facts.host import Host
from torchmatrix.measure import schedule
from torchmatrix.measure.passes import Passes, RunResult
from torchmatrix.measure.sampler import Contender
from torchmatrix.records.run import Cut
from torchmatrix.records.samples import Phases, Sample

LONGEST_RUNS_IN_MAX_TIME = 20
LONGEST_ENDS_IN_MAX_TIME = 4
MIN_LONGEST_S = 5
TIMES_AS_SLOW = 3
"""A row gets this much longer to reach the end that another has reached."""
MAX_TIMED_END_S = 5
MAX_GROWTH_OF_AN_END = 1.1
MIN_STEPS = 10

Runs = dict[str, list[RunResult]]
"""This holds each row's first run, and any further one that came of it."""


class Begun(NamedTuple):
    cut: Cut | None
    runs: Runs


def firsts(runs: Runs) -> list[Sample]:
    return [own[0].sample for own in runs.values()]


def _phases(runs: Runs, is_cut: bool) -> dict[str, Phases]:
    working = (sample for sample in firsts(runs) if not sample.failure)
    return {s.environment: s.phases for s in working if s.phases and s.phases.is_cut == is_cut}


@dataclass(frozen=True)
class FirstRuns:
    passes: Passes
    host: Host
    baseline: str

    def of(self, rows: list[Contender], cut: Cut | None, longest_s: float | None = None) -> Runs:
        """Takes them side by side. Once one has run too long, it starts no more."""
        size = schedule.untimed_at_once(self.passes.workload, [c.row for c in rows], [], self.host)
        passes, runs = replace(self.passes, cut=cut), Runs()
        for start in range(0, len(rows), size):
            if not (longest_s and _phases(runs, is_cut=True)):
                runs.update(passes.first_runs(rows[start : start + size], self.host, longest_s))
        return runs

    def as_before(self, rows: list[Contender], cut: Cut | None) -> Runs | None:
        """Takes them as an earlier check did. Returns None if the job now needs another length."""
        if cut:
            runs, obstacle = self._with_loops_ended(rows, cut, TIMES_AS_SLOW * self._longest_s)
            return None if obstacle else runs
        runs = self.of(rows, None, self._longest_s)
        return None if _phases(runs, is_cut=True) else runs

    def shortened(self, rows: list[Contender]) -> Begun:
        """Ends the loops in all rows, or else kills all at the step, so that they do the same."""
        max_steps = self.passes.workload.max_steps
        runs = self.of(rows, None, None if max_steps else self._longest_s)
        ends = [phases.count for phases in _phases(runs, is_cut=False).values()]
        if ends and not max_steps:
            behind = [n for n, own in _phases(runs, is_cut=True).items() if own.count <= max(ends)]
            slow = [contender for contender in rows if contender.row.name in behind]
            runs.update(self.of(slow, None, TIMES_AS_SLOW * self._longest_s))
        if not (long := [*_phases(runs, is_cut=True).values()]):
            return Begun(
                None, {**runs, **self.of([c for c in rows if c.row.name not in runs], None)}
            )
        # A row that ends early has to be seen to do so.
        early = [count + 1 for count in ends if count < min(own.count for own in long)]
        count = max_steps or max(min(own.steps_in_a_sample for own in long), MIN_STEPS, *early)
        cut = Cut(kind=long[0].kind, count=count, ends_loops=True)
        failed = {name: own for name, own in runs.items() if own[0].sample.failure}
        left = [contender for contender in rows if contender.row.name not in failed]
        steps_s = max(sample.startup_s + 2 * (sample.seconds or 0) for sample in firsts(runs))
        runs, obstacle = self._with_loops_ended(left, cut, steps_s)
        if obstacle:
            cut = cut.but(ends_loops=False, obstacle=obstacle)
            runs = self.of(left, cut)
        return Begun(cut, {**failed, **runs})

    def with_its_end(self, cut: Cut, pilots: list[Sample]) -> Cut:
        """A long end is timed only if it gives metrics, or a row seems slower or larger in it."""
        if not cut.ends_loops:
            return cut
        pilots = sorted(pilots, key=lambda pilot: pilot.environment == self.baseline)
        ends = [after_s(pilot) for pilot in pilots]
        peaks = [max(pilot.memory_bytes or 0, CPU_MEMORY_FLOOR) for pilot in pilots]
        is_suspect = any(max(own) > MAX_GROWTH_OF_AN_END * own[-1] for own in (ends, peaks))
        is_cheap = ends[-1] < MAX_TIMED_END_S
        return cut.but(times_end=is_suspect or is_cheap or bool(self.passes.workload.metrics))

    @property
    def _longest_s(self) -> float:
        return max(self.passes.settings.limit_s / LONGEST_RUNS_IN_MAX_TIME, MIN_LONGEST_S)

    def _with_loops_ended(
        self, rows: list[Contender], cut: Cut, steps_s: float
    ) -> tuple[Runs, str]:
        """Returns the runs, and what keeps this cut from working."""
        name, settings = self.passes.workload.name, self.passes.settings
        progress.say(f"{name}: on every side, its loops end after {cut.count} {cut.kind}")
        end_s = max(settings.limit_s / LONGEST_ENDS_IN_MAX_TIME, MIN_LONGEST_S)
        timeout = min(steps_s + end_s, settings.timeout)
        trial = replace(self, passes=replace(self.passes, settings=settings.but(timeout=timeout)))
        for pilot in firsts(runs := trial.of(rows, cut)):
            if pilot.status == "timeout":
                return runs, f"{pilot.environment} still ran after {duration(timeout)}"
            # It may only miss the rest of its training, such as a checkpoint.
            if pilot.failure and pilot.environment == self.baseline:
                where = f" at {pilot.failure.where}" if pilot.failure.where else ""
                return runs, f"the baseline failed{where} ({pilot.failure.message})"
        return runs, ""
