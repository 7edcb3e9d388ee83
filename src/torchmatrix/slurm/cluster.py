"""Takes the rounds in Slurm jobs, and merges what they deliver into the run.

Jobs are submitted in waves, each for what is missing once the one before has ended. That one rule
covers a job that failed, `repeats: auto`, and a run that is resumed.
"""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from types import FrameType

from pydantic import ValidationError

from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import listed, one_line, redact
from torchmatrix.config.settings import Slurm
from torchmatrix.measure.passes import Passes
from torchmatrix.measure.rounds import Rounds, Settled
from torchmatrix.measure.run_writer import RunWriter
from torchmatrix.measure.sampler import Contender, Inputs
from torchmatrix.measure.workload_state import WorkloadState
from torchmatrix.records.run import Probe
from torchmatrix.records.samples import Failure
from torchmatrix.slurm.batch import Batch, Delivery, Refusal, Task
from torchmatrix.slurm.queue import Queue, SlurmError
from torchmatrix.slurm.sealed import sealed

MAX_EMPTY_WAVES = 3
MIN_AUTO_WAVE = 5
LONGEST_POLL_S = 30
CONTROLLER_PATIENCE_S = 600
FIRST_CONTACT_PATIENCE_S = 30
_identity = attrgetter("workload", "environment", "round", "purpose")


class HungUp(KeyboardInterrupt):
    """The login shell has gone, which is no reason to give up a place in the queue."""


def _hang_up(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_IGN)  # the shell and the terminal may each send one
    raise HungUp


@contextlib.contextmanager
def _cancelled_unless_hung_up(queue: Queue) -> Iterator[None]:
    earlier = signal.getsignal(signal.SIGHUP)
    if earlier != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _hang_up)
    try:
        yield
    except HungUp:
        earlier = signal.SIG_IGN
        raise
    except (KeyboardInterrupt, TorchmatrixError):  # an OSError may be the terminal going
        try:
            queue.cancel()
        except SlurmError as error:
            progress.say(f"Jobs may be left ({error}). End them: scancel --name {queue.name}")
        raise
    finally:
        signal.signal(signal.SIGHUP, earlier)


def _lasting(inputs: Inputs, folder: Path) -> Inputs:
    """The runner's own copies go when it does, and jobs may outlive it."""

    def copy_of(source: Path) -> Path:
        copy = folder / f"input-{source.name}"
        if not copy.exists():
            partial = shutil.copytree(source, folder / "partial", symlinks=True, dirs_exist_ok=True)
            partial.rename(copy)
        return copy

    shutil.rmtree(folder / "partial", ignore_errors=True)
    return inputs.but(
        bench=copy_of(inputs.bench),
        project=inputs.project and copy_of(inputs.project),
        ignored=inputs.ignored and copy_of(inputs.ignored),
        projects={row: copy_of(source) for row, source in inputs.projects.items()},
    )


class Cluster:
    def __init__(
        self,
        slurm: Slurm,
        contenders: list[Contender],
        inputs: dict[str, Inputs],
        writer: RunWriter,
        settled: Settled,
    ) -> None:
        self.slurm = slurm
        self.contenders = contenders
        self.writer = writer
        self.settled = settled
        key = content_key(writer.folder.path.resolve(), writer.run.started)
        self.folder = paths.cache("jobs") / key
        self.folder.mkdir(mode=0o700, exist_ok=True)  # it holds a copy of the project
        self.queue = Queue(f"torchmatrix-{key}", self.folder / "submitit")
        self.inputs = {name: _lasting(own, self.folder) for name, own in inputs.items()}
        self.merged: set[Path] = set()

    def run(self) -> None:
        try:
            with _cancelled_unless_hung_up(self.queue):
                self._wait(0)  # for the jobs of a runner that has gone
                self._submit_waves()
        finally:
            self._merge_new()
            for job, log in self.queue.logs().items():
                self.writer.folder.write_log(log, "slurm", job)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _submit(self, tasks: list[Task], on_gpu: bool) -> str:
        batch = Batch(tasks, self.contenders, self.inputs, self.writer.results, self.folder)
        with sealed(batch) as job:
            return self.queue.submit(self.slurm, on_gpu, job)

    def _submit_waves(self) -> None:
        empty_waves = 0
        while shares := self._next_wave():
            on_gpu = any(contender.gpus for contender in self.contenders)
            jobs = [self._submit(share, on_gpu) for share in shares]
            progress.say(f"submitted Slurm job{'s' * (len(jobs) > 1)} {listed(jobs)}")
            before = len(self.merged)
            self._wait(sum(map(len, shares)))
            empty_waves = 0 if len(self.merged) > before else empty_waves + 1
            for job, share in zip(jobs, shares, strict=True):
                if all(task.file_in(self.folder) in self.merged for task in share):
                    continue
                why = self._why_ended(job)
                if empty_waves == MAX_EMPTY_WAVES:
                    raise TorchmatrixError(
                        f"{MAX_EMPTY_WAVES} times in a row, the jobs finished no round. "
                        f"Job {job}: {why}"
                    )
                progress.say(f"job {job} ended early, so its rounds are submitted again: {why}")

    def _next_wave(self) -> list[list[Task]]:
        """Lists each job's tasks."""
        run = self.writer.run
        workloads = {
            w.name: WorkloadState(
                Passes(w, self.inputs[w.name], run.settings), self.contenders, self.writer
            )
            for w in run.workloads
        }
        # Round 1 repeats the pilots' seed to see which numbers repeat, so it needs their node.
        if opening := [Task(name, 1) for name, one in workloads.items() if one.without_pilot()]:
            return [opening]
        tasks = [Task(name, n) for name, one in workloads.items() for n in self._rounds(one)]
        if not tasks and run.request.command == "explain":
            tasks = [Task(name, None) for name, one in workloads.items() if one.without_profile()]
        return [tasks[n :: self.slurm.jobs] for n in range(min(self.slurm.jobs, len(tasks)))]

    def _rounds(self, campaign: WorkloadState) -> list[int]:
        missing = (rounds := Rounds(campaign)).missing(self.settled)
        if campaign.passes.settings.repeats != "auto":
            return missing
        # Every look at the results costs a wait in the queue, so each wave doubles the rounds.
        return missing[: max(MIN_AUTO_WAVE, self.slurm.jobs, len(rounds.spent()))]

    def _wait(self, expected: int) -> None:
        """Waits until no job is left. Asks ever less often, as all users share the controller."""
        began = answered = time.monotonic()
        patience_s = CONTROLLER_PATIENCE_S if expected else FIRST_CONTACT_PATIENCE_S
        before, told = len(self.merged), {"", "None"}
        with contextlib.ExitStack() as shown:
            update = expected and shown.enter_context(progress.task("rounds in Slurm jobs"))
            while True:
                try:
                    jobs, answered = self.queue.unfinished(), time.monotonic()
                except SlurmError:
                    if time.monotonic() - answered > patience_s:
                        raise
                else:
                    patience_s = CONTROLLER_PATIENCE_S
                    if self._merge_new() and update:
                        update(len(self.merged) - before, expected)
                    if not jobs:
                        return
                    for reason in set(jobs.values()) - told:
                        progress.say(f"waiting in the queue ({reason})")
                    told.update(jobs.values())
                time.sleep(min(LONGEST_POLL_S, 0.5 + (time.monotonic() - began) / 20))

    def _why_ended(self, job: str) -> str:
        log = self.queue.logs().get(job, "")
        if not log.strip():
            return (
                "it wrote no log. Unless it was cancelled, its node cannot reach "
                f"{self.folder.parents[1]}; point TORCHMATRIX_CACHE at shared storage."
            )
        if "DUE TO TIME LIMIT" in log:
            return "it reached its time limit. If that happens often, raise `time` under `slurm`."
        lines = log.strip().splitlines()
        errors = [line.partition("error: ")[2] for line in lines if "error: " in line]
        return one_line((errors or lines)[-1], 500)

    def _merge_new(self) -> bool:
        """Merges the new deliveries, and tells whether any had arrived."""
        os.utime(self.folder)  # or NFS may list it as it was a minute ago
        arrived = sorted(set(self.folder.glob("*.json")) - self.merged)
        for file in arrived:
            try:
                delivery = Delivery.model_validate_json(file.read_bytes())
            except ValidationError:
                delivery = None
            # A round cannot count if a row was added since, by a resume that could prepare it.
            if delivery and all(c.row.name in delivery.probes for c in self.contenders):
                self._merge(delivery)
                self.merged.add(file)
            else:
                file.unlink()
        return bool(arrived)

    def _merge(self, delivery: Delivery) -> None:
        """It may have been merged before, in whole or in part, by a runner that has gone."""
        run = self.writer.run
        notes = [note for note in delivery.notes if note not in run.plan.notes]
        merged = run.but(
            host=run.host if self.writer.results.pilots else delivery.host,
            schedules={**delivery.schedules, **run.schedules},
            cuts={**delivery.cuts, **run.cuts},
            plan=run.plan.but(notes=run.plan.notes + notes),
        )
        if merged != run:
            self.writer.update(merged)
        for name, answer in delivery.probes.items():
            if not (run.environments[name].probe or run.environments[name].failure):
                self._record(name, answer)
        for taken in delivery.taken:
            stored = getattr(self.writer.results, taken.belongs_to)
            if _identity(taken.sample) not in map(_identity, stored):
                self.writer.add(taken)

    def _record(self, name: str, answer: Probe | Refusal) -> None:
        records = self.writer.run.environments
        if isinstance(answer, Probe):
            record = records[name].but(probe=answer)
        else:
            message = redact(answer.message)
            progress.say(f"{name} failed: {one_line(message, 100)}")
            log = self.writer.folder.write_log(f"{message}\n\n{answer.log}", name, "build")
            failure = Failure(status="build-failed", message=message, log=log)
            record = records[name].but(failure=failure)
            self.contenders = [c for c in self.contenders if c.row.name != name]
        self.writer.update(self.writer.run.but(environments={**records, name: record}))
