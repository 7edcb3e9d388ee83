"""A run in progress: what is added to it goes to its folder at once."""

from dataclasses import replace

from torchmatrix.basics import progress
from torchmatrix.basics.text import one_line
from torchmatrix.measure.passes import Taken
from torchmatrix.records.run import Run
from torchmatrix.records.store import RunFolder, Stored, file_name


class Ledger:
    def __init__(self, folder: RunFolder, results: Stored) -> None:
        self.folder = folder
        self.results = results

    @property
    def run(self) -> Run:
        return self.results.run

    def update(self, run: Run) -> None:
        self.results = replace(self.results, run=run)
        self.folder.save(run)

    def add(self, taken: Taken) -> None:
        sample, stage = taken.sample, taken.belongs_to
        names = (sample.workload, sample.environment)
        if stage != "samples" or sample.failure or sample.round == 1:
            step = f"round{sample.round}" if sample.round else stage.removesuffix("s")
            log = self.folder.write_log(taken.log, *names, step)
            if sample.failure:
                progress.say(
                    f"{sample.environment} {sample.status}: {one_line(sample.failure.message, 100)}"
                )
                sample = sample.but(failure=sample.failure.but(log=log))
        if taken.trace:
            sample = sample.but(
                trace=self.folder.write(f"traces/{file_name(*names)}.json.gz", taken.trace)
            )
        self.folder.append(stage, sample)
        getattr(self.results, stage).append(sample)
