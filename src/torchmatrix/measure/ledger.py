"""A run in progress: what is added to it goes to its folder at once."""

from dataclasses import replace

from torchmatrix.basics import progress
from torchmatrix.basics.text import one_line
from torchmatrix.measure.rounds import Taken
from torchmatrix.records.samples import Sample
from torchmatrix.records.store import RunFolder, Stage, Stored, file_name


class Ledger:
    def __init__(self, folder: RunFolder, results: Stored) -> None:
        self.folder = folder
        self.results = results

    def update(self, **changes: object) -> None:
        self.results = replace(self.results, run=self.results.run.but(**changes))
        self.folder.save(self.results.run)

    def add(self, stage: Stage, taken: Taken) -> Sample:
        sample = taken.sample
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
        return sample
