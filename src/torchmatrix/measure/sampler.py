"""Starts rows on a job, and gives them their turns."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import Model, content_key
from torchmatrix.basics.protocol import Answer, Job, Turn
from torchmatrix.basics.text import HIDDEN
from torchmatrix.config.matrix import Workload
from torchmatrix.engines.base import Engine, Environment, Launch
from torchmatrix.facts.host import Gpu
from torchmatrix.measure.supervisors import Supervisors
from torchmatrix.measure.worker import Worker
from torchmatrix.plan.rows import PlannedRow

AtOnce = Literal["never", "start-up", "always"]
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Inputs(Model):
    """Names the files on this machine that one workload needs."""

    bench: Path
    project: Path | None = None
    origin: str | None = None
    """`project` is a copy of this folder."""
    projects: dict[str, Path] = {}
    """These take its place, for the rows that have code of their own."""
    ignored: Path | None = None
    linked: list[str] = []
    named: list[str] = []
    """These are the absolute paths in the project's code."""
    data: Path | None = None
    handed_over: Path | None = None
    mounts: dict[str, Path] = {}


@dataclass(frozen=True)
class Contender:
    """Holds a row that is ready to run."""

    row: PlannedRow
    engine: Engine
    environment: Environment
    gpus: Sequence[Gpu] = ()
    indices: dict[str, int] = field(default_factory=dict)
    """This holds CUDA's index here for each card, by UUID. A container has its own indices."""

    def name_of(self, gpu: Gpu) -> str:
        """Names a card for CUDA_VISIBLE_DEVICES: by index if known, since scripts parse it."""
        return str(self.indices.get(gpu.uuid, gpu.uuid))

    @property
    def variables(self) -> dict[str, str]:
        own = {k: os.environ.get(k) if v in (None, HIDDEN) else v for k, v in self.row.env.items()}
        return {
            **dict.fromkeys(_THREAD_VARIABLES, str(self.row.threads)),
            "CUDA_VISIBLE_DEVICES": ",".join(map(self.name_of, self.gpus)),
            **({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if self.gpus else {}),
            "PYTHONUNBUFFERED": "1",
            **{name: value for name, value in own.items() if value is not None},
        }

    def start(self, job: Job, inputs: Inputs, supervisors: Supervisors) -> Worker:
        inputs = inputs.but(project=inputs.projects.get(self.row.name, inputs.project))
        named = {name: path for name, path in inputs if isinstance(path, Path)}
        mounts = {f"mount{n}": place for n, place in enumerate(inputs.mounts)}
        named.update({name: inputs.mounts[place] for name, place in mounts.items()})
        inside = {name: self.engine.locate(name, path) for name, path in named.items()}
        device = "cuda" if self.gpus else "cpu"
        env = {
            "PYTHONHASHSEED": str(job.seed),
            "TORCHMATRIX_SEED": str(job.seed),
            "TORCHMATRIX_DEVICE": device,
            **({"TORCHMATRIX_DATA": inside["data"]} if inputs.data else {}),
            **job.env,
            **self.variables,
        }
        if self.gpus and job.runner == "builtin":
            env["CUDA_VISIBLE_DEVICES"] = self.name_of(self.gpus[0])
        # A cluster's cache is slow, and its locks may not reach from one node to another.
        has_own_disk = self.environment.image or "SLURM_JOB_ID" in os.environ
        # A container gets its files as it starts, and OpenMP its variables as it is imported.
        files = self.environment.image and named
        kind = content_key(self.row.name, job.preload, job.keeps_supervisor, job.env, files)
        job = replace(
            job,
            device=device,
            sources=[*job.sources, *filter(None, [self.environment.overlay])],
            env=env,
            project=inside.get("project"),
            origin=inputs.origin,
            ignored=inside.get("ignored"),
            linked=inputs.linked,
            named=inputs.named,
            handed_over=inside.get("handed_over"),
            mounts={place: inside[name] for name, place in mounts.items()},
            scratch=None if has_own_disk else str(paths.cache("scratch")),
        )
        launch = Launch(named, self.gpus, bool(inputs.project), env, self.environment.key)
        pipe = supervisors.take(kind, lambda: self.engine.start(self.environment, launch))
        return Worker(pipe, job, kind)


def job_for(workload: Workload, row: PlannedRow, seed: int, timeout: float) -> Job:
    params = workload.params_for(row)
    args, serve = workload.args, workload.serve
    for name, value in params.items():
        args, serve = ([w.replace(f"{{{name}}}", str(value)) for w in ws] for ws in (args, serve))
    target = workload.builtin.module if workload.builtin else workload.target
    return Job(
        workload.traits.runner,
        seed,
        timeout,
        os.path.relpath(target, workload.cwd) if target and not workload.builtin else target,
        args,
        params,
        workload.max_steps,
        env={"TORCHMATRIX_PARAMS": json.dumps(params)},
        cwd=workload.cwd,
        serve=serve,
        sources=row.sources if workload.traits.is_users and workload.project == "." else [],
    )


@dataclass
class Entry:
    """Holds one row's place in a round."""

    contender: Contender
    job: Job
    turn_s: float | None = None
    """None runs it whole."""
    answer: Answer = field(default_factory=Answer)


def _share_out_lost_time(answers: list[Answer]) -> None:
    """Other programs take the CPU in slices that are too short for turns to cancel.

    Where every row is one thread that never waits, what each lost is known. Then all bear the
    same share of the loss, and the round's total stays what the clock said.
    """
    known = [(a, a.seconds, a.solo_cpu_s) for a in answers if a.seconds and a.solo_cpu_s]
    if not len(known) == len(answers) > 1 or any(a.record.get("used_gpu") for a in answers):
        return
    stretch = sum(seconds for _, seconds, _ in known) / sum(cpu_s for *_, cpu_s in known)
    for answer, seconds, cpu_s in known:
        answer.record["clock_s"], answer.seconds = seconds, cpu_s * stretch


def _turn_for_all(workers: list[Worker]) -> None:
    for worker in workers:
        worker.begin_turn(Turn(None))
    for worker in workers:
        worker.wait()


def _take_turns(workers: list[tuple[Entry, Worker]], one_core: bool) -> None:
    """A row that has warmed up waits for the others, so that all step over the same stretch."""
    # The kernel chose this core, so it is likelier to be free than a fixed one.
    core = workers[0][1].core if one_core and workers else None
    while unfinished := [(entry, w) for entry, w in workers if not w.progress.ended]:
        warming = [(entry, w) for entry, w in unfinished if not w.progress.at_steps]
        for entry, worker in warming or unfinished:
            worker.begin_turn(Turn(None if entry.job.turn_s else entry.turn_s, core))
            worker.wait()


def run_together(
    entries: list[Entry],
    inputs: Inputs,
    one_core: bool = False,
    at_once: AtOnce = "never",
    supervisors: Supervisors | None = None,
) -> None:
    """All get ready, take turns in this order until each has ended, and only then exit.

    `at_once` says when they run side by side instead, which is for what decides no verdict.
    """
    supervisors = supervisors or Supervisors()
    with supervisors.in_time(), contextlib.ExitStack() as running:
        workers = []
        for entry in entries:
            try:
                worker = entry.contender.start(entry.job, inputs, supervisors)
            except RowError as error:
                entry.answer = Answer(unstarted=str(error), stderr=error.output)
                continue
            running.callback(worker.give_back, supervisors)
            workers.append((entry, worker))
        for _, worker in workers:
            worker.wait()
        while at_once != "never" and (left := [w for _, w in workers if not w.progress.ended]):
            _turn_for_all(left)
            if at_once == "start-up":
                break
        _take_turns(workers, one_core)
        for _, worker in workers:
            worker.finish()
        for entry, worker in workers:
            entry.answer = worker.result()
    if at_once != "always":
        _share_out_lost_time([entry.answer for entry in entries])
