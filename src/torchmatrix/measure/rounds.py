"""Finds which timed rounds of one workload are missing, and takes the next one."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torchmatrix.analysis.checks import checks_for
from torchmatrix.analysis.pair import Pair
from torchmatrix.analysis.summarise import summarise
from torchmatrix.analysis.summary import Summary
from torchmatrix.basics import progress
from torchmatrix.basics.stats import MAX_ROUNDS
from torchmatrix.basics.text import listed
from torchmatrix.measure import schedule as schedules
from torchmatrix.measure.passes import RoundKind, RunResult
from torchmatrix.measure.sampler import Contender
from torchmatrix.measure.workload_state import WorkloadState
from torchmatrix.records.samples import Sample

Settled = Callable[[Summary, str], bool]


@dataclass
class Rounds:
    state: WorkloadState
    may_be_brief: bool = True
    """No round has gone wrong for being forked, or for being killed after a window."""
    failed: frozenset[str] = frozenset()
    """These rows failed before any round, and need none."""

    def spent(self) -> dict[int, float]:
        """Returns the seconds that each stored round took."""
        return {s.round: s.round_s for s in self.state.own(self.state.writer.results.samples)}

    def missing(self, settled: Settled, left_s: float | None = None) -> list[int]:
        """Lists the rounds to take. With `repeats: auto`, those are the most that may be needed."""
        state, spent = self.state, self.spent()
        total = state.run.settings.repeats
        if not (isinstance(total, int) and state.run.is_timed(state.workload)):
            left_s = state.run.settings.limit_s - sum(spent.values()) if left_s is None else left_s
            pace = sum(spent.values()) / len(spent) if spent else 0
            total = min(MAX_ROUNDS, len(spent) + int(left_s / pace)) if pace else 1
            summary = summarise(state.writer.results)
            if settled(summary, state.workload.name):
                return []
            own = (r for r in summary.candidates if r.workload == state.workload.name)
            self.failed = frozenset(
                r.environment for r in own if r.gate == "fail" and not (r.timed or r.needs_rounds)
            )
        return [n for n in range(1, total + 1) if n not in spent] if state.working() else []

    def take_all(self, settled: Settled, left_s: Callable[[], float | None]) -> None:
        with progress.task(f"{self.state.workload.name}: rounds") as update:
            while missing := self.missing(settled, left_s()):
                done = len(self.spent())
                update(done, done + len(missing))
                self.take(missing[0])

    def take(self, number: int) -> None:
        state, pilots = self.state, self.state.pilots()
        rows = [contender for contender in state.working() if contender.row.name not in self.failed]
        if not (rows := rows if len(rows) > 1 else state.working()):
            return
        kind = self._kind(number, rows)
        if kind.instruments and not self.spent() and (cut := state.passes.cut):
            state.set_cut(cut.but(times_end=True))  # these rounds give results too
        series = (state.series(contender.row.name) for contender in rows)
        earlier = {
            contender.row.name: [
                s.seconds or 0 for s in (own.windows if kind.window else own.rounds).values()
            ]
            for contender, own in zip(rows, series, strict=True)
        }
        take = functools.partial(state.passes.round, number, rows)
        schedule = self._schedule(kind)
        samples: Iterable[RunResult] = take(schedule, pilots, earlier, kind)
        if schedule.turns or kind.window or kind.may_fork:
            samples = list(samples)
            if self._is_spoiled([taken.sample for taken in samples], schedule, kind):
                self.take(number)
                return
        for taken in samples:
            state.writer.add(taken)

    def _kind(self, number: int, rows: list[Contender]) -> RoundKind:
        state, run = self.state, self.state.run
        pairs: list[Pair] = [p for p in state.pairs() if p.row in (row.row for row in rows)]
        checks = [(check, pair) for pair in pairs for check in checks_for(pair)]
        wanted = (item for check, pair in checks for item in check.in_rounds(pair, number).items())
        kind = RoundKind(dict(sorted(wanted, key=str)))
        is_free = run.is_gated and run.settings.repeats == "auto" and not run.settings.slurm
        if not (is_free and self.may_be_brief) or any(c.needs_plain(pair) for c, pair in checks):
            return kind
        if not (run.is_timed(state.workload) and state.workload.traits.prints):
            return RoundKind(kind.instruments, may_fork=True)  # no start-up is timed
        pilots = state.pilots()
        window = schedules.window_for(pilots[run.plan.baseline], [pilots[c.row.name] for c in rows])
        has_results = kind.instruments or state.workload.metrics or run.settings.gate.metrics
        return RoundKind(window=window, may_fork=True) if window and not has_results else kind

    def _is_spoiled(
        self, samples: list[Sample], schedule: schedules.Schedule, kind: RoundKind
    ) -> bool:
        """Tells whether the round has to be taken again, and changes how it then will be."""
        state, pilots = self.state, self.state.pilots()
        causes = (sample.failure.message for sample in samples if sample.failure)
        whole = (sample for sample in samples if not (kind.window or sample.failure))
        names = {
            n: None
            for s in whole
            for n in schedules.own_times(state.workload, s, pilots[s.environment])
        }
        if schedule.turns and any(map(schedules.has_collided, causes)):
            self._run_whole(schedules.COLLISION)
        elif schedule.turns and state.workload.serve and any(s.failure for s in samples):
            self._run_whole("its client or server does not wait for the other side's turn")
        elif any((s.failure and s.is_warm) or (kind.window and not s.is_window) for s in samples):
            self.may_be_brief = False
        elif schedule.turns and names and state.run.settings.schedule == "auto":
            self._run_whole(
                f"{listed(names)} may come from its own clock, which runs on while it is stopped"
            )
        else:
            if schedule.turns and names:
                state.note(
                    f"takes turns as asked, which inflates {listed(names)}: "
                    "its own clock runs on while it is stopped."
                )
            return False
        return True

    def _schedule(self, kind: RoundKind) -> schedules.Schedule:
        """Decides from the first runs alone, so that it stays the same when a row fails later."""
        state, run, pilots = self.state, self.state.run, self.state.pilots()
        if state.workload.name in run.schedules:
            return schedules.Schedule(turns=False)
        rows = [c.row for c in state.contenders if not pilots[c.row.name].failure]
        own = [pilots[row.name] for row in rows]
        wish = run.settings.schedule
        schedule = schedules.decide(wish, rows, own, run.host, run.is_gated, bool(kind.window))
        if schedule.turns and not (schedule.at_steps or run.is_timed(state.workload)):
            return schedules.Schedule(turns=True, at_once="always")
        if schedule.caveat:
            state.note(schedule.caveat)
        if schedule.why_whole:
            self._run_whole(schedule.why_whole)
        return schedule

    def _run_whole(self, reason: str) -> None:
        run, name = self.state.run, self.state.workload.name
        self.state.writer.update(run.but(schedules={**run.schedules, name: reason}))
