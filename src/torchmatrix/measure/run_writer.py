"""Holds a run in progress. What is added to it goes to its folder at once."""

from dataclasses import replace

from torchmatrix.basics import hiding, paths, progress
from torchmatrix.basics.text import one_line
from torchmatrix.measure.passes import RunResult
from torchmatrix.records.run import Run
from torchmatrix.records.samples import Sample
from torchmatrix.records.store import RunFolder, Stored, file_name


class RunWriter:
    def __init__(self, folder: RunFolder, results: Stored) -> None:
        self.folder = folder
        self.results = results

    @property
    def run(self) -> Run:
        return self.results.run

    def update(self, run: Run) -> None:
        self.results = replace(self.results, run=run)
        self.folder.save(run)

    def add(self, taken: RunResult) -> None:
        sample, stage = taken.sample, taken.belongs_to
        names = (sample.workload, sample.environment)
        purpose = sample.purpose if stage == "watches" else ""
        is_logged = taken.log or stage != "watches"
        if sample.failure or (is_logged and (stage != "samples" or sample.round == 1)):
            step = (
                f"round{sample.round}"
                if sample.round
                else purpose or stage[:-1].replace("pilot", "first")
            )
            log = self.folder.write_log(taken.log, *names, step.replace(" ", "-"))
            if sample.failure:
                if not purpose:  # the report says what the failure of a further run means
                    cause = one_line(sample.failure.message, 100)
                    progress.say(f"{sample.environment} {sample.status}: {cause}")
                sample = sample.but(failure=sample.failure.but(log=log))
        if taken.attachment and stage == "profiles":
            trace = self.folder.write(f"traces/{file_name(*names)}.json.gz", taken.attachment)
            sample = sample.but(trace=trace)
        elif taken.attachment and stage == "watches":
            place = f"repro/{file_name(*names)}"
            self.folder.write(f"{place}/inputs.pt", taken.attachment)
            script = (paths.shipped("bench") / "repro.py").read_text()
            sample = sample.but(reproducer=self.folder.write(f"{place}/repro.py", script))
        self._note_marks(sample)
        self.folder.append(stage, sample)
        getattr(self.results, stage).append(sample)

    def _note_marks(self, sample: Sample) -> None:
        if self.run.is_gated and (used := hiding.MARK.findall(sample.model_dump_json())):
            needed = {*used, hiding.mark("")}
            marks = {mark: source for mark, source in hiding.marks().items() if mark in needed}
            if marks.keys() - self.run.marks.keys():
                self.update(self.run.but(marks={**self.run.marks, **marks}))
