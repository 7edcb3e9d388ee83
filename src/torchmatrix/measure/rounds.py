"""Pilots, rounds and profiles of one workload."""

import base64
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torchmatrix.config.matrix import Workload
from torchmatrix.config.settings import Settings
from torchmatrix.measure.curve import printed_curve
from torchmatrix.measure.gpu_watch import GpuWatch
from torchmatrix.measure.sampler import (
    Contender,
    Entry,
    Inputs,
    job_for,
    log_of,
    run_together,
    sample_of,
)
from torchmatrix.measure.schedule import Schedule, turn_lengths
from torchmatrix.records.samples import Sample
from torchmatrix.records.usage import Usage


@dataclass(frozen=True)
class Taken:
    sample: Sample
    log: str
    trace: bytes = b""


@dataclass(frozen=True)
class Rounds:
    workload: Workload
    inputs: Inputs
    settings: Settings

    def pilot(self, contender: Contender) -> Taken:
        """Uncounted and alone, on the first round's seed."""
        taken = self._watched(contender, breakdown=True, wait_for_torch=True)
        if self._may_be_the_breakdowns_fault(taken, contender):
            taken = self._watched(contender, breakdown=False, wait_for_torch=True)
        if self.workload.kind == "script" and taken.sample.imported_torch is False:
            return self._watched(contender, breakdown=True, wait_for_torch=False)
        return taken

    def profile(self, contender: Contender) -> Taken:
        return self._alone(contender, profile=True, wait_for_torch=True)

    def round(
        self,
        number: int,
        contenders: list[Contender],
        schedule: Schedule,
        pilots: dict[str, Sample],
        earlier: dict[str, list[float]],
    ) -> Iterator[Taken]:
        """`earlier` has each row's times so far."""
        began = time.monotonic()
        order = random.Random(f"{self.settings.seed} {self.workload.name} {number}")
        lengths = turn_lengths(
            schedule, {c.row.name: earlier.get(c.row.name, []) for c in contenders}
        )
        entries = []
        for contender in order.sample(contenders, len(contenders)):
            name = contender.row.name
            learnt = {
                "wait_for_torch": pilots[name].imported_torch is not False,
                "spare_bytes": schedule.spare_bytes,
            }
            entries.append(self._entry(contender, number, **learnt))
            entries[-1].turn_s = lengths[name] if schedule.turns else None
        for group in [entries] if schedule.turns else [[entry] for entry in entries]:
            run_together(group, self.inputs, schedule.one_core)
            place = {"rows_in_round": len(entries), "round_s": time.monotonic() - began}
            yield from (self._taken(entry, round=number, **place) for entry in group)

    def _entry(self, contender: Contender, number: int, **options: object) -> Entry:
        job = job_for(
            self.workload, contender.row, self.settings.seed + number, self.settings.timeout
        )
        return Entry(contender, {**job, **options})

    def _alone(self, contender: Contender, **options: object) -> Taken:
        entry = self._entry(contender, 1, **options)
        if options.get("pilot") and self.workload.kind == "command":
            entry.job["env"]["PYTHONWARNINGS"] = "default::DeprecationWarning"
        run_together([entry], self.inputs)
        return self._taken(entry, round=0)

    def _watched(self, contender: Contender, **options: object) -> Taken:
        if not contender.gpu:
            return self._alone(contender, pilot=True, **options)
        with GpuWatch(contender.gpu.uuid) as watch:
            taken = self._alone(contender, pilot=True, **options)
        usage = taken.sample.usage or Usage()
        if not usage.clock and self.workload.kind != "command":
            return taken
        usage = usage.but(gpu=watch.usage(usage.clock))
        return replace(taken, sample=taken.sample.but(usage=usage))

    def _may_be_the_breakdowns_fault(self, taken: Taken, contender: Contender) -> bool:
        """A crash only counts if it also happens with torch left as it is."""
        crashed = taken.sample.status == "crashed" and self.workload.kind != "command"
        return crashed and (bool(contender.gpu) or "bench/breakdown.py" in taken.log)

    def _taken(self, entry: Entry, **place: object) -> Taken:
        sample = sample_of(entry, self.workload, **place)
        if self.workload.kind in ("script", "command") and not sample.failure:
            curves = (
                printed_curve(entry.answer[stream], self.workload.metrics)
                for stream in ("stdout", "stderr")
            )
            sample = sample.but(curve=max(curves, key=len))
        trace = base64.b64decode(entry.answer.get("trace", ""))
        return Taken(sample, log_of(entry.answer), trace)
