"""Reads what a run has stored of one workload so far."""

from dataclasses import dataclass, replace

from torchmatrix.analysis.pair import Pair
from torchmatrix.analysis.summarise import pairs_of
from torchmatrix.basics import progress
from torchmatrix.config.matrix import Workload
from torchmatrix.measure.passes import Passes
from torchmatrix.measure.run_writer import RunWriter
from torchmatrix.measure.sampler import Contender
from torchmatrix.records.run import Cut, Run
from torchmatrix.records.samples import Sample
from torchmatrix.records.series import Series, series_of


@dataclass
class WorkloadState:
    passes: Passes
    contenders: list[Contender]
    writer: RunWriter

    def __post_init__(self) -> None:
        self.passes = replace(self.passes, cut=self.run.cuts.get(self.workload.name))

    @property
    def run(self) -> Run:
        return self.writer.run

    @property
    def workload(self) -> Workload:
        return self.passes.workload

    def own(self, samples: list[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.workload == self.workload.name]

    def pilots(self) -> dict[str, Sample]:
        return {sample.environment: sample for sample in self.own(self.writer.results.pilots)}

    def series(self, row: str) -> Series:
        return series_of(self.writer.results)[self.workload.name, row]

    def working(self) -> list[Contender]:
        """Lists the rows that have not failed, or none if a check has nothing left to compare."""
        results = self.writer.results
        failed = {s.environment for s in self.own(results.pilots + results.samples) if s.failure}
        rows = {c.row.name: c for c in self.contenders if c.row.name not in failed}
        comparable = self.run.plan.baseline in rows and len(rows) > 1
        return list(rows.values()) if comparable or not self.run.is_gated else []

    def without_pilot(self) -> list[Contender]:
        return [c for c in self.contenders if c.row.name not in self.pilots()]

    def without_profile(self) -> list[Contender]:
        done = {sample.environment for sample in self.own(self.writer.results.profiles)}
        with_torch = (c for c in self.working() if self.pilots()[c.row.name].imported_torch)
        return [contender for contender in with_torch if contender.row.name not in done]

    def pairs(self) -> list[Pair]:
        """Lists the pairs of the candidates that still work."""
        names = {c.row.name for c in self.working()} - {self.run.plan.baseline}
        pairs = pairs_of(self.writer.results) if self.run.is_gated else []
        return [p for p in pairs if p.row.name in names and p.workload.name == self.workload.name]

    def set_cut(self, cut: Cut) -> None:
        self.writer.update(self.run.but(cuts={**self.run.cuts, self.workload.name: cut}))
        self.passes = replace(self.passes, cut=cut)

    def note(self, text: str) -> None:
        """Says this of the workload now, and again in the report."""
        if (text := f"{self.workload.name} {text}") not in (plan := self.run.plan).notes:
            progress.say(text)
            self.writer.update(self.run.but(plan=plan.but(notes=[*plan.notes, text])))
