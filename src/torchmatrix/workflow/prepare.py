"""Prepares and probes every row, side by side. One that fails does not stop the others."""

import contextlib
import functools
import threading
from dataclasses import dataclass

from torchmatrix.basics import locking, paths, progress
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.text import redact
from torchmatrix.basics.threads import side_by_side
from torchmatrix.engines.base import Pins
from torchmatrix.facts.advice import with_advice
from torchmatrix.install import locks
from torchmatrix.measure.probe import probe, with_gpu_indices
from torchmatrix.measure.sampler import Contender, Inputs
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Probe, RowRecord
from torchmatrix.records.samples import Failure
from torchmatrix.workflow import doctor
from torchmatrix.workflow.setup import Setup

AT_ONCE = 4
_ONE_ON_A_GPU = threading.Lock()  # in exclusive mode, it refuses a second process


@dataclass(frozen=True)
class Prepared:
    record: RowRecord
    contender: Contender | None = None
    log: str = ""


def _probed(contender: Contender) -> tuple[Contender, Probe]:
    """Probes a row. The probe runs kernels, so it waits for a run that is timing on its GPUs."""
    inputs = Inputs(bench=paths.shipped("bench"))
    with contextlib.ExitStack() as held:
        if contender.gpus:
            held.enter_context(_ONE_ON_A_GPU)
        for uuid in sorted(gpu.uuid for gpu in contender.gpus):
            held.enter_context(locking.device(uuid, shared=True))
        contender = with_gpu_indices(contender, inputs)
        return contender, probe(contender, inputs)


def _prepare(setup: Setup, row: PlannedRow, probed: bool, obstacle: str | None) -> Prepared:
    engine = setup.engines.for_row(row)
    try:
        if obstacle:
            raise RowError(obstacle)
        environment = engine.prepare(row, setup.pins.get(row.name, Pins()))
        contender = Contender(row, engine, environment, row.gpus_on(setup.engines.host))
        here = probed and not setup.settings.slurm  # a job probes on its own node
        contender, answer = _probed(contender) if here else (contender, None)
    except RowError as error:
        message = redact(with_advice(str(error), error.output))
        failure = Failure(status="build-failed", message=message)
        return Prepared(
            RowRecord(engine=engine.name, failure=failure), log=f"{message}\n\n{error.output}"
        )
    identity = environment.model_dump(include={*RowRecord.model_fields} - {"lock"})
    sources = locks.local_sources(locks.entries(environment.lock or ""))
    return Prepared(RowRecord(**identity, probe=answer, local_sources=sources), contender)


def prepare_rows(setup: Setup, rows: list[PlannedRow], probed: bool = True) -> dict[str, Prepared]:
    obstacles = {}
    for found in doctor.before_downloads(setup, rows, for_gpus=probed):
        obstacles.update(dict.fromkeys(found.stops, found.text))
        if not found.stops and (found.outcome == "failed" or found.subject == "downloads"):
            progress.say(f"{found.subject}: {found.text}")
    jobs = [functools.partial(_prepare, setup, r, probed, obstacles.get(r.name)) for r in rows]
    return dict(zip((row.name for row in rows), side_by_side(jobs, AT_ONCE), strict=True))
