"""Does one Slurm job's work on its node: whole rounds of all rows, each written as one file."""

import contextlib
import os
import signal
import socket
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from pydantic import ConfigDict

from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import RowError, TorchmatrixError
from torchmatrix.basics.locking import cache_in_use
from torchmatrix.basics.model import Model, content_key
from torchmatrix.facts import host as hosts
from torchmatrix.facts.advice import with_advice
from torchmatrix.facts.host import Host
from torchmatrix.measure.passes import Passes, RunResult
from torchmatrix.measure.probe import probe, with_gpu_indices
from torchmatrix.measure.rounds import Rounds
from torchmatrix.measure.run_writer import RunWriter
from torchmatrix.measure.sampler import Contender, Inputs
from torchmatrix.measure.workload_runner import WorkloadRunner, devices_held
from torchmatrix.plan.rows import obstacle
from torchmatrix.records.run import Cut, Probe, Run
from torchmatrix.records.store import Stored

# Slurm signals a job's processes one by one, so a row may die just before the job hears of it.
SIGNAL_GRACE_S = 2


class Task(NamedTuple):
    """Names a round, with any missing first runs. Without a number, it names the profiles."""

    workload: str
    round: int | None

    def file_in(self, folder: Path) -> Path:
        return folder / f"{content_key(self.workload)}-{self.round or 0:04}.json"


class Refusal(Model):
    """Says why a row cannot run."""

    message: str
    log: str


class Delivery(Model):
    """Holds all that came of one task."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    host: Host
    probes: dict[str, Probe | Refusal]
    schedules: dict[str, str]
    notes: list[str] = []
    cuts: dict[str, Cut] = {}
    taken: list[RunResult]


class HeldBack(RunWriter):
    """Writes to memory. Only the runner writes to the run's folder."""

    def __init__(self, results: Stored) -> None:
        self.results = Stored(
            results.run, [*results.pilots], [*results.samples], [], [*results.watches]
        )
        self.taken: list[RunResult] = []

    def update(self, run: Run) -> None:
        self.results = replace(self.results, run=run)

    def add(self, taken: RunResult) -> None:
        self.taken.append(taken)
        getattr(self.results, taken.belongs_to).append(taken.sample)


def this_node() -> Host:
    """Describes the node, with the job's memory, which decides whether rows can take turns."""
    host = hosts.detect()
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE") or 1)
    per_cpu, whole = (int(os.environ.get(f"SLURM_MEM_PER_{n}") or 0) for n in ("CPU", "NODE"))
    return host.but(memory_bytes=(whole or per_cpu * cpus) * 2**20 or host.memory_bytes)


def _node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def _identity(answer: Probe) -> object:
    return answer.python, answer.torch, answer.cuda, answer.packages


@dataclass
class Batch:
    """Holds one job's tasks. submitit sends it to the node, and calls it there."""

    tasks: list[Task]
    contenders: list[Contender]
    inputs: dict[str, Inputs]
    results: Stored
    folder: Path
    was_suspended: bool = False
    warmed: set[str] = field(default_factory=set)

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Slurm ended the job"))
        signal.signal(signal.SIGCONT, self._on_continue)
        os.environ["TORCHMATRIX_CACHE"] = str(self.folder.parents[1])
        try:
            with cache_in_use():
                self._work(this_node())
        except (TorchmatrixError, OSError) as error:
            sys.exit(f"error: {with_advice(str(error))}")

    def _on_continue(self, number: int, frame: FrameType | None) -> None:
        self.was_suspended = True

    def _work(self, host: Host) -> None:
        if not host.gpus and any(contender.gpus for contender in self.contenders):
            raise TorchmatrixError(
                f"the job got no usable GPU ({host.gpu_fault or 'NVML lists none'}). Check "
                "`partition` and `gpus` under `slurm`, or pass `--device cpu`."
            )
        inputs = Inputs(bench=next(iter(self.inputs.values())).bench)
        here = [
            with_gpu_indices(replace(contender, gpus=contender.row.gpus_on(host)), inputs)
            for contender in self.contenders
        ]
        probes = {contender.row.name: self._probe(contender, host, inputs) for contender in here}
        working = [contender for contender in here if isinstance(probes[contender.row.name], Probe)]
        self.results = replace(self.results, run=self.results.run.but(host=host))
        for task in self.tasks:
            held_back = self._take_undisturbed(task, working)
            self.results = held_back.results
            delivery = Delivery(
                host=host,
                probes=probes,
                notes=self.results.run.plan.notes,
                cuts=self.results.run.cuts,
                schedules=self.results.run.schedules,
                taken=[self._placed(taken, host) for taken in held_back.taken],
            )
            paths.write_whole(task.file_in(self.folder), delivery.model_dump_json())

    def _probe(self, contender: Contender, host: Host, inputs: Inputs) -> Probe | Refusal:
        """A row that worked in an earlier job is not to blame for this node."""
        row, run = contender.row, self.results.run
        earlier = run.environments[row.name].probe
        try:
            if problem := obstacle(row, host, run.plan.engine):
                raise RowError(problem)
            answer = probe(contender, inputs)
        except RowError as error:
            message = with_advice(str(error), error.output)
            if earlier:
                raise TorchmatrixError(
                    f"{row.name} worked before, and does not on this node: {message.rstrip('.')}. "
                    "Keep to one kind of node with `constraint` under `options`."
                ) from None
            time.sleep(SIGNAL_GRACE_S)
            return Refusal(message=f"on {_node_name()}: {message}", log=error.output)
        if earlier and _identity(earlier) != _identity(answer):
            raise TorchmatrixError(
                f"{row.name} has other packages than in the first job. Undo that, or start anew."
            )
        return answer

    def _take_undisturbed(self, task: Task, working: list[Contender]) -> HeldBack:
        """The clock runs on while Slurm suspends a job, so such a round is taken again."""
        # Where Slurm does not bind jobs to cores, two on one node would disturb each other.
        has_own_cores = len(os.sched_getaffinity(0)) < (os.cpu_count() or 1)
        while True:
            with contextlib.nullcontext() if has_own_cores else devices_held(working):
                self.was_suspended = False
                held_back = self._take(task, working)
            if any(taken.sample.failure for taken in held_back.taken):
                time.sleep(SIGNAL_GRACE_S)
            if not self.was_suspended:
                return held_back

    def _take(self, task: Task, working: list[Contender]) -> HeldBack:
        run, held_back = self.results.run, HeldBack(self.results)
        workload = next(workload for workload in run.workloads if workload.name == task.workload)
        rounds = Passes(workload, self.inputs[workload.name], run.settings, run.is_gated)
        campaign = WorkloadRunner(rounds, working, held_back)
        if task.round is None:
            campaign.take_profiles()
        else:
            self._warm_up(campaign)
            Rounds(campaign).take(task.round)
        rounds.supervisors.close()
        progress.say(f"{task.workload}: {f'round {task.round}' if task.round else 'profiles'} done")
        return held_back

    def _warm_up(self, campaign: WorkloadRunner) -> None:
        """First runs on another node have warmed none of this one's caches."""
        if campaign.passes.workload.name not in self.warmed:
            self.warmed.add(campaign.passes.workload.name)
            new = campaign.without_pilot()
            for contender in (c for c in campaign.working() if c not in new):
                campaign.passes.pilot(contender)
        campaign.take_pilots()
        campaign.take_watches()

    def _placed(self, taken: RunResult, host: Host) -> RunResult:
        row = next(c.row for c in self.contenders if c.row.name == taken.sample.environment)
        gpu = host.gpu_for(row.device)
        sample = taken.sample.but(node=_node_name(), hardware=gpu.name if gpu else host.cpu)
        return replace(taken, sample=sample)
