"""Takes the passes over one workload. A pass is a named run with a list of instruments."""

import base64
import contextlib
import math
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchmatrix.analysis import gpu_use
from torchmatrix.analysis.checks import CHECKS, crashes
from torchmatrix.analysis.pair import RunRequest
from torchmatrix.analysis.results import next_runs
from torchmatrix.basics import paths
from torchmatrix.basics.protocol import Job
from torchmatrix.basics.threads import side_by_side
from torchmatrix.config.matrix import Workload
from torchmatrix.config.settings import Settings
from torchmatrix.facts.host import Host
from torchmatrix.measure import schedule
from torchmatrix.measure.answers import log_of, sample_of
from torchmatrix.measure.gpu_watch import GpuWatch, combined
from torchmatrix.measure.sampler import AtOnce, Contender, Entry, Inputs, job_for, run_together
from torchmatrix.measure.schedule import Schedule, Sharing
from torchmatrix.measure.supervisors import Supervisors
from torchmatrix.records.run import Cut
from torchmatrix.records.samples import Sample
from torchmatrix.records.store import PassName
from torchmatrix.records.usage import Usage

PILOTS = ["breakdown", *(name for check in CHECKS for name in check.instruments)]
OF_FIRST_RUNS = ["reads", "preload"]


@dataclass(frozen=True)
class RoundKind:
    """Says how a round differs from a plain run of the program."""

    instruments: dict[str, Any] = field(default_factory=dict)
    window: Cut | None = None
    may_fork: bool = False


@dataclass(frozen=True)
class RunResult:
    belongs_to: PassName
    sample: Sample
    log: str
    attachment: bytes = b""
    """This is a profile's trace, a reproducer's inputs, or the calls or files to hand over."""
    read: Sequence[str] = ()
    """These are the files that it read outside its project."""
    lines: Sequence[dict[str, Any]] = ()
    """This is what it noted of the project's expressions."""


def _beside_others(job: Job, sharing: Sharing | None) -> Job:
    if not sharing:
        return job
    return replace(job, room_bytes=sharing.room_bytes, env={**sharing.env, **job.env})


@dataclass(frozen=True)
class Passes:
    workload: Workload
    inputs: Inputs
    settings: Settings
    is_gated: bool = False
    cut: Cut | None = None
    supervisors: Supervisors = field(default_factory=Supervisors)

    @property
    def observed(self) -> RunRequest:
        return next_runs.first_run(self.workload, self.settings.gate)

    def pilot(self, contender: Contender, longest_s: float | None = None) -> RunResult:
        """Takes a row's first run, alone and uncounted, on the first round's seed."""
        job = replace(self._job("pilots", contender, 1), longest_s=longest_s)
        taken = self._as_pilot(Entry(contender, job))
        # A crash only counts if it also happens with torch left as it is.
        is_suspect = contender.gpus or "instruments/breakdown.py" in taken.log
        if taken.sample.status == "crashed" and job.runner and is_suspect:
            others = {k: v for k, v in job.instruments.items() if k != "breakdown"}
            return self._as_pilot(Entry(contender, replace(job, instruments=others)))
        return taken

    def first_runs(
        self, rows: list[Contender], host: Host, longest_s: float | None
    ) -> dict[str, list[RunResult]]:
        """Takes these rows' first runs side by side, and observes them."""
        added = {**dict.fromkeys(OF_FIRST_RUNS), **self.observed.instruments}
        shared = schedule.sharing([contender.row for contender in rows], len(rows), host)

        def entry_of(contender: Contender, sharing: Sharing | None) -> Entry:
            job = _beside_others(self._job("pilots", contender, 1), sharing)
            job = replace(job, seat=rows.index(contender) if sharing else None, longest_s=longest_s)
            return Entry(contender, replace(job, instruments={**job.instruments, **added}))

        entries = [entry_of(contender, shared) for contender in rows]
        runs = list(side_by_side([partial(self._as_pilot, entry) for entry in entries], len(rows)))
        has_collided = shared and any(schedule.has_collided(taken.log) for taken in runs)
        spent = [taken.sample.whole_s for taken in runs if taken.sample.seconds]
        is_tight = max(spent, default=math.inf) > self.settings.timeout / 3
        found = {}
        for entry, taken in zip(entries, runs, strict=True):
            if has_collided or entry.answer.gave_way:
                taken = self._as_pilot(entry_of(entry.contender, None))
            found[entry.contender.row.name] = self._unless_it_fails(entry, taken, is_tight)
        return found

    def _unless_it_fails(self, entry: Entry, taken: RunResult, is_tight: bool) -> list[RunResult]:
        """A failure only counts if it also happens alone, and without being observed."""
        observed = replace(taken, sample=taken.sample.but(purpose=self.observed.purpose))
        if (status := taken.sample.status) in ("crashed", "oom", *["timeout"] * is_tight):
            alone = self.pilot(entry.contender, entry.job.longest_s)
            first = replace(
                taken, belongs_to="watches", sample=taken.sample.but(purpose=crashes.FIRST)
            )
            return [alone, first] if status == "crashed" and not alone.sample.failure else [alone]
        if any(test.outcome in ("failed", "crashed") for test in taken.sample.tests.values()):
            return [self.pilot(entry.contender), replace(observed, belongs_to="watches")]
        return [taken if taken.sample.failure else observed]

    def watch(
        self,
        contender: Contender,
        request: RunRequest,
        recorded: list[RunResult],
        sharing: Sharing | None,
        preload: list[str],
    ) -> RunResult:
        """Takes an uncounted run. What was recorded goes to the program, or else to a replay."""
        instruments = request.instruments
        job = _beside_others(self._job("watches", contender, request.round), sharing)
        reads_files = job.reads_files and "calls" not in instruments and not request.is_partial
        job = replace(job, instruments=instruments, reads_files=reads_files, preload=preload)
        if request.command:
            job = replace(job, runner=None, target="", args=[*request.command], preload=[])
            job = replace(job, max_steps=None, max_calls=None, ends_loops=False)
        entry = Entry(contender, replace(job, wait_for_torch=False))
        if recorded:
            return self._replay(entry, recorded)
        self._run([entry])
        taken = self._taken("watches", entry)
        return replace(taken, sample=taken.sample.but(is_partial=request.is_partial))

    def follow(
        self, contender: Contender, instruments: dict[str, Any], sharing: Sharing | None
    ) -> RunResult:
        job = _beside_others(self._job("watches", contender, 1), sharing)
        job = replace(job, instruments=instruments, reads_files=False, wait_for_torch=False)
        self._run([entry := Entry(contender, job)])
        return replace(self._taken("watches", entry), lines=entry.answer.record.get("lines", ()))

    def _replay(self, entry: Entry, recorded: list[RunResult]) -> RunResult:
        if not entry.job.instruments:
            entry.job = replace(entry.job, runner="replay", reads_files=False)
        if not (first := recorded[0]).attachment:
            name = entry.contender.row.name
            sample = first.sample.but(environment=name, computation=None, printed=None)
            return replace(first, sample=sample)
        with tempfile.TemporaryDirectory(dir=paths.cache("scratch")) as folder:
            for place, one in enumerate(recorded):
                Path(folder, str(place)).write_bytes(one.attachment)
            replace(self, inputs=self.inputs.but(handed_over=Path(folder)))._run([entry])
        taken = self._taken("watches", entry)
        left_out = first.sample.calls_left_out + taken.sample.calls_left_out
        return replace(taken, sample=taken.sample.but(calls_left_out=left_out, computation=None))

    def profile(self, contender: Contender, pilot: Sample | None) -> RunResult:
        entry = Entry(contender, self._job("profiles", contender, 1))
        may_use_gpu = contender.gpus and gpu_use.doubt(contender.row.device, pilot) != "unused"
        if may_use_gpu and "profiling" in entry.job.instruments:
            entry.job.instruments["profiling"] = {"waits_for_cuda": True}
        self._run([entry])
        return self._taken("profiles", entry)

    def round(
        self,
        number: int,
        contenders: list[Contender],
        turns: Schedule,
        pilots: dict[str, Sample],
        earlier: dict[str, list[float]],
        kind: RoundKind,
    ) -> Iterator[RunResult]:
        """Takes one timed sample of each row. `earlier` has each row's times so far."""
        began = time.monotonic()
        order = random.Random(f"{self.settings.seed} {self.workload.name} {number}")
        lengths = schedule.turn_lengths(turns, earlier)
        passes, entries = replace(self, cut=kind.window or self.cut), []
        for contender in order.sample(contenders, len(contenders)):
            pilot = pilots[name := contender.row.name]
            turn_s = lengths[name] if turns.turns and turns.at_once != "always" else None
            job = passes._job("samples", contender, number)
            job = replace(
                job,
                wait_for_torch=pilot.imported_torch is not False,
                # Results that are compared over seeds are read in each round, off the clock.
                reads_files="seeds" in kind.instruments,
                instruments={**job.instruments, **kind.instruments},
                turn_s=turn_s if turns.at_steps else None,
                preload=pilot.preload if kind.may_fork else [],
                keeps_supervisor=not contender.environment.image,  # a sample has its own container
            )
            entries.append(Entry(contender, job, turn_s))
        for group in [entries] if turns.turns else [[entry] for entry in entries]:
            self._run(group, turns.one_core, turns.at_once)
            spent_s = time.monotonic() - began
            for taken in (self._taken("samples", entry) for entry in group):
                sample = taken.sample.but(round=number, rows_in_round=len(entries), round_s=spent_s)
                if kind.window and sample.phases and sample.phases.steady_s:
                    sample = sample.but(is_window=True, seconds=sample.phases.steady_s)
                yield replace(taken, sample=sample)

    def _job(self, name: PassName, contender: Contender, number: int) -> Job:
        seed, timeout = self.settings.seed + number, self.settings.timeout
        job = job_for(self.workload, contender.row, seed, timeout)
        is_uncounted = name in ("pilots", "watches")
        if self.cut and self.cut.kind == "steps":
            job = replace(job, max_steps=self.cut.count)
        elif self.cut:
            job = replace(job, max_calls=self.cut.count)
        if self.cut and (self.cut.times_end or is_uncounted):
            job = replace(job, ends_loops=self.cut.ends_loops)
        names = {"pilots": PILOTS, "profiles": ["profiling"]}.get(name, [])
        if self.workload.traits.is_suite:  # a test may look at anything that an instrument changes
            return replace(
                job, instruments={"tests": self.workload.only or None}, watched=is_uncounted
            )
        reads_files = self.is_gated and is_uncounted
        return replace(
            job, instruments=dict.fromkeys(names), watched=is_uncounted, reads_files=reads_files
        )

    def _run(self, entries: list[Entry], one_core: bool = False, at_once: AtOnce = "never") -> None:
        run_together(entries, self.inputs, one_core, at_once, self.supervisors)

    def _as_pilot(self, entry: Entry) -> RunResult:
        with contextlib.ExitStack() as watching:
            watches = [watching.enter_context(GpuWatch(gpu.uuid)) for gpu in entry.contender.gpus]
            self._run([entry])
        taken = self._taken("pilots", entry)
        usage = taken.sample.usage or Usage()
        if not watches or (not usage.clock and entry.job.runner):
            return taken
        by_card = {watch.uuid: watch.usage(usage.clock) for watch in watches}
        usage = usage.but(gpu=combined(by_card, taken.sample.gpus))
        return replace(taken, sample=taken.sample.but(usage=usage))

    def _taken(self, name: PassName, entry: Entry) -> RunResult:
        attachment = base64.b64decode(entry.answer.record.get("attachment", ""))
        sample, row = sample_of(entry, self.workload, self.is_gated), entry.contender
        # The process knows its cards only by their names in CUDA_VISIBLE_DEVICES.
        used = [gpu.uuid for gpu in row.gpus if {row.name_of(gpu), gpu.uuid} & set(sample.gpus)]
        read = entry.answer.record.get("reads", ())
        return RunResult(name, sample.but(gpus=used), log_of(entry), attachment, read)
