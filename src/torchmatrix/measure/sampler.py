"""Starting rows on a job, giving them their turns, and turning their answers into samples."""

import contextlib
import json
import os
import re
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import HIDDEN, duration, printable, redact
from torchmatrix.config.builtins import BUILTINS
from torchmatrix.config.matrix import Workload
from torchmatrix.engines.base import Engine, Environment, Launch
from torchmatrix.facts.advice import with_advice
from torchmatrix.facts.host import Gpu
from torchmatrix.measure import output
from torchmatrix.measure.worker import Worker
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.samples import Failure, Notice, Sample

Answer = dict[str, Any]
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_NO_COMPILER = re.compile(
    r"Failed to find C compiler|No working C\+\+ compiler found|Python\.h: No such file"
)


class Inputs(Model):
    """The files on this machine that one workload needs."""

    bench: Path
    project: Path | None = None
    data: Path | None = None
    mounts: dict[str, Path] = {}


@dataclass(frozen=True)
class Contender:
    """A row that is ready to run."""

    row: PlannedRow
    engine: Engine
    environment: Environment
    gpu: Gpu | None

    @property
    def variables(self) -> dict[str, str]:
        own = {k: os.environ.get(k) if v in (None, HIDDEN) else v for k, v in self.row.env.items()}
        return {
            **dict.fromkeys(_THREAD_VARIABLES, str(self.row.threads)),
            # By UUID, because CUDA and NVML may number the GPUs differently.
            "CUDA_VISIBLE_DEVICES": self.gpu.uuid if self.gpu else "",
            "PYTHONUNBUFFERED": "1",
            **{name: value for name, value in own.items() if value is not None},
        }

    def start(self, job: Answer, inputs: Inputs) -> Worker:
        named = {name: path for name, path in inputs if isinstance(path, Path)}
        mounts = {f"mount{n}": place for n, place in enumerate(inputs.mounts)}
        named.update({name: inputs.mounts[place] for name, place in mounts.items()})
        inside = {name: self.engine.locate(name, path) for name, path in named.items()}
        device = "cuda" if self.gpu else "cpu"
        env = {
            "PYTHONHASHSEED": str(job["seed"]),
            "TORCHMATRIX_SEED": str(job["seed"]),
            "TORCHMATRIX_DEVICE": device,
            **({"TORCHMATRIX_DATA": inside["data"]} if inputs.data else {}),
            **job.get("env", {}),
            **self.variables,
        }
        # A cluster's cache is slow, and its locks may not reach from one node to another.
        has_own_disk = self.environment.image or "SLURM_JOB_ID" in os.environ
        job = {
            **job,
            "device": device,
            "env": env,
            "project": inside.get("project"),
            "mounts": {place: inside[name] for name, place in mounts.items()},
            "scratch": None if has_own_disk else str(paths.cache("scratch")),
        }
        launch = Launch(named, self.gpu, job["kind"] not in ("builtin", "probe"), env)
        return Worker(self.engine.start(self.environment, launch), job)


def job_for(workload: Workload, row: PlannedRow, seed: int, timeout: float) -> Answer:
    params = workload.params_for(row)
    args = workload.args
    for name, value in params.items():
        args = [arg.replace(f"{{{name}}}", str(value)) for arg in args]
    return {
        "kind": workload.kind,
        "target": BUILTINS[workload.target].module
        if workload.kind == "builtin"
        else workload.target,
        "args": args,
        "params": params,
        "max_steps": workload.max_steps,
        "seed": seed,
        "timeout": timeout,
        "env": {"TORCHMATRIX_PARAMS": json.dumps(params)},
    }


@dataclass
class Entry:
    """One row's place in a round."""

    contender: Contender
    job: Answer
    turn_s: float | None = None
    """None runs it whole."""
    answer: Answer = field(default_factory=dict)


def _share_out_lost_time(answers: list[Answer]) -> None:
    """Other programs take the CPU in slices that are too short for turns to cancel.

    Where every row is one thread that never waits, what each lost is known. Then all bear the
    same share of the loss, and the round's total stays what the clock said.
    """
    if len(answers) > 1 and all(a.get("solo_cpu_s") and a.get("seconds") for a in answers):
        stretch = sum(a["seconds"] for a in answers) / sum(a["solo_cpu_s"] for a in answers)
        for answer in answers:
            answer.update(clock_s=answer["seconds"], seconds=answer["solo_cpu_s"] * stretch)


def run_together(entries: list[Entry], inputs: Inputs, one_core: bool = False) -> None:
    """All get ready, take turns in this order until each has ended, and only then exit."""
    with contextlib.ExitStack() as running:
        workers = []
        for entry in entries:
            try:
                worker = entry.contender.start(entry.job, inputs)
            except RowError as error:
                entry.answer = {"unstarted": str(error), "stderr": error.output}
                continue
            running.callback(worker.pipe.close)
            workers.append((entry, worker))
        for _, worker in workers:
            worker.wait_until_ready()
        # The kernel chose this core, so it is likelier to be free than a fixed one.
        core = workers[0][1].core if one_core and workers else None
        while unfinished := [(entry, worker) for entry, worker in workers if not worker.ended]:
            for entry, worker in unfinished:
                worker.take_turn(entry.turn_s, core)
        for _, worker in workers:
            worker.finish()
        for entry, worker in workers:
            entry.answer = worker.result()
    _share_out_lost_time([entry.answer for entry in entries])
    for entry in entries:
        for stream in ("stdout", "stderr"):
            text = entry.answer.get(stream, "").replace("\r\n", "\n").replace("\r", " ")
            entry.answer[stream] = printable(redact(text, entry.contender.variables))


def log_of(answer: Answer) -> str:
    streams = [
        f"--- {name} ---\n{answer[name].rstrip()}\n"
        for name in ("stdout", "stderr")
        if answer[name]
    ]
    return "".join(streams)


def failure_of(entry: Entry) -> Failure | None:
    answer = entry.answer
    cause, where = output.error(answer["stderr"])
    if "unstarted" in answer:  # the engine's fault, and no crash of the workload
        return Failure(status="build-failed", message=with_advice(answer["unstarted"]))
    if answer.get("lost"):
        cause = f"{answer['lost']}: {cause}" if cause else answer["lost"]
    elif answer["timed_out"]:
        limit = duration(entry.job["timeout"])
        message = f"still running after {limit}. If it needs longer, raise `timeout`."
        return Failure(status="timeout", message=message)
    elif answer["oom"]:
        message = "killed for lack of memory. Use a smaller batch or model, or free some memory."
        return Failure(status="oom", message=message)
    elif answer["exit"] < 0:
        cause = f"killed by signal {-answer['exit']} ({signal.strsignal(-answer['exit'])})"
    elif answer["exit"]:
        silent = f"exit status {answer['exit']}"
        cause = cause if where else f"{cause} ({silent})" if cause else silent
    elif answer["left_running"]:
        cause = "it exited and left processes running, whose work was not timed. Wait for them."
    elif not answer.get("seconds") and entry.job["kind"] != "probe":
        cause = "it exited before the clock started"
    else:
        return None
    if answer.get("exit") and _NO_COMPILER.search(answer["stderr"][-4000:]):
        message = f"it needs g++ and Python's headers, and has none ({cause}). Install them"
        return Failure(status="build-failed", message=f"{message}, or name a `base:` with them.")
    is_oom = answer.get("exit") and ("out of memory" in cause or cause.startswith("MemoryError"))
    message = with_advice(cause, answer["stderr"][-4000:])
    return Failure(status="oom" if is_oom else "crashed", message=message, where=where)


def sample_of(entry: Entry, workload: Workload, **place: Any) -> Sample:
    """`place` holds the sample's round, and what goes with it."""
    answer, failure = entry.answer, failure_of(entry)
    printed: dict[str, tuple[float, int]] = {}
    logged = printed
    if workload.metrics or workload.kind in ("script", "command"):
        printed = output.numbers(answer["stdout"], workload.metrics)
        # `logging` writes to stderr.
        logged = output.numbers(
            "" if failure else output.own_log(answer["stderr"]), workload.metrics
        )
    values = {name: value for name, (value, _) in {**logged, **printed}.items()}
    lines = {name: line for name, (_, line) in printed.items() if workload.kind == "script"}
    notices = [Notice(**notice) for notice in answer.get("warnings", [])]
    notices = [n.but(message=redact(n.message, entry.contender.variables)) for n in notices]
    return Sample.model_validate(
        {
            **answer,
            **place,
            "workload": workload.name,
            "environment": entry.contender.row.name,
            "seed": entry.job["seed"],
            "schedule": "turns" if entry.turn_s else "whole",
            "status": failure.status if failure else "ok",
            "failure": failure,
            "seconds": None if failure else answer["seconds"],
            "parts": {name: max(s, 1e-9) for name, s in answer.get("parts", {}).items()},
            "metrics": {**values, **answer.get("metrics", {})},
            "printed_on": answer.get("printed_on", lines) if entry.job.get("pilot") else {},
            "warnings": notices + output.warnings(answer["stderr"])
            if entry.job.get("pilot")
            else [],
            "trace": None,
        }
    )
