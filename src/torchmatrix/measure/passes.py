"""The passes over one workload. A pass is a named run with a list of instruments."""

import base64
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from torchmatrix.analysis.checks import CHECKS
from torchmatrix.config.matrix import Workload
from torchmatrix.config.settings import Settings
from torchmatrix.measure.answers import log_of, sample_of
from torchmatrix.measure.gpu_watch import GpuWatch
from torchmatrix.measure.sampler import Contender, Entry, Inputs, job_for, run_together
from torchmatrix.measure.schedule import Schedule, turn_lengths
from torchmatrix.records.samples import Sample
from torchmatrix.records.store import PassName
from torchmatrix.records.usage import Usage

INSTRUMENTS: dict[PassName, list[str]] = {
    "pilots": ["breakdown", *(name for check in CHECKS for name in check.instruments)],
    "samples": [],
    "profiles": ["profiling"],
}


@dataclass(frozen=True)
class Taken:
    belongs_to: PassName
    sample: Sample
    log: str
    trace: bytes = b""


@dataclass(frozen=True)
class Passes:
    workload: Workload
    inputs: Inputs
    settings: Settings

    def pilot(self, contender: Contender) -> Taken:
        """Runs a row alone and uncounted, on the first round's seed."""
        entry = self._entry("pilots", contender, 1)
        taken = self._watched(entry)
        # A crash only counts if it also happens with torch left as it is.
        is_suspect = contender.gpu or "instruments/breakdown.py" in taken.log
        if taken.sample.status == "crashed" and entry.job.runner and is_suspect:
            others = {k: v for k, v in entry.job.instruments.items() if k != "breakdown"}
            taken = self._watched(Entry(contender, replace(entry.job, instruments=others)))
        if self.workload.traits.prints and taken.sample.imported_torch is False:
            return self._watched(Entry(contender, replace(entry.job, wait_for_torch=False)))
        return taken

    def profile(self, contender: Contender) -> Taken:
        run_together([entry := self._entry("profiles", contender, 1)], self.inputs)
        return self._taken("profiles", entry)

    def round(
        self,
        number: int,
        contenders: list[Contender],
        schedule: Schedule,
        pilots: dict[str, Sample],
        earlier: dict[str, list[float]],
    ) -> Iterator[Taken]:
        """Takes one timed sample of each row. `earlier` has each row's times so far."""
        began = time.monotonic()
        order = random.Random(f"{self.settings.seed} {self.workload.name} {number}")
        lengths = turn_lengths(schedule, earlier)
        entries = []
        for contender in order.sample(contenders, len(contenders)):
            name, job = contender.row.name, self._entry("samples", contender, number).job
            waits = pilots[name].imported_torch is not False
            job = replace(job, wait_for_torch=waits, spare_bytes=schedule.spare_bytes)
            entries.append(Entry(contender, job, lengths[name] if schedule.turns else None))
        for group in [entries] if schedule.turns else [[entry] for entry in entries]:
            run_together(group, self.inputs, schedule.one_core)
            spent_s = time.monotonic() - began
            for taken in (self._taken("samples", entry) for entry in group):
                sample = taken.sample.but(round=number, rows_in_round=len(entries), round_s=spent_s)
                yield replace(taken, sample=sample)

    def _entry(self, name: PassName, contender: Contender, number: int) -> Entry:
        seed, timeout = self.settings.seed + number, self.settings.timeout
        job = job_for(self.workload, contender.row, seed, timeout)
        instruments: dict[str, Any] = dict.fromkeys(INSTRUMENTS[name])
        if "notices" in instruments and not job.runner:
            job.env["PYTHONWARNINGS"] = "default::DeprecationWarning"
        return Entry(contender, replace(job, instruments=instruments, watched=name == "pilots"))

    def _watched(self, entry: Entry) -> Taken:
        if not (gpu := entry.contender.gpu):
            run_together([entry], self.inputs)
            return self._taken("pilots", entry)
        with GpuWatch(gpu.uuid) as watch:
            run_together([entry], self.inputs)
        taken = self._taken("pilots", entry)
        usage = taken.sample.usage or Usage()
        if not usage.clock and entry.job.runner:
            return taken
        usage = usage.but(gpu=watch.usage(usage.clock))
        return replace(taken, sample=taken.sample.but(usage=usage))

    def _taken(self, name: PassName, entry: Entry) -> Taken:
        trace = base64.b64decode(entry.answer.record.get("trace", ""))
        return Taken(name, sample_of(entry, self.workload), log_of(entry), trace)
