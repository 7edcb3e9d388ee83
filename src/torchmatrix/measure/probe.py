"""Asks each environment what it is, and holds that against the row's label."""

import contextlib
import os
import time
from dataclasses import replace

import psutil
from packaging.version import InvalidVersion, Version

from torchmatrix.basics import paths, project
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import Model, content_key
from torchmatrix.basics.protocol import Job
from torchmatrix.basics.secrets import is_secret
from torchmatrix.config.rows import wheel_for
from torchmatrix.facts import catalog
from torchmatrix.measure import stamps
from torchmatrix.measure.answers import failure_of, log_of
from torchmatrix.measure.sampler import Contender, Entry, Inputs, run_together
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Probe

PROBE_TIMEOUT_S = 300


class _Cached(Model):
    probe: Probe
    read: stamps.Stamps | None


def _ask(contender: Contender, inputs: Inputs) -> _Cached:
    job = Job("probe", 0, PROBE_TIMEOUT_S, instruments={"reads": None}, watched=True)
    row = contender.row
    job = replace(job, params={"system": row.has_an_image or bool(row.conda)})
    began = time.time()
    run_together([entry := Entry(contender, job)], inputs)
    if failure := failure_of(entry):
        raise RowError(f"the environment does not work: {failure.message}", log_of(entry))
    record = entry.answer.record
    return _Cached(probe=record["probe"], read=stamps.of(record.get("reads", ()), began))


def _ask_once(contender: Contender, inputs: Inputs) -> Probe:
    """An answer holds until the next boot, unless the environment or its GPU may have changed."""
    if contender.gpus:
        return _ask(contender, inputs).probe
    code = project.digest(inputs.bench / "runners/probe.py")
    environment = contender.environment
    may_change = environment.mutable or (os.environ.get("PYTHONPATH") and not environment.image)
    # The file's name would confirm a guess at a secret.
    own = {k: v for k, v in contender.variables.items() if not is_secret(k, v)}
    variables = stamps.of_variables(contender.variables) if may_change else own
    key = content_key(environment.key, variables, code, psutil.boot_time())
    file = paths.cache("facts") / f"{key}.probed"
    with contextlib.suppress(OSError, ValueError):
        cached = _Cached.model_validate_json(file.read_bytes())
        if not may_change or (cached.read and stamps.hold(cached.read)):
            return cached.probe
    paths.write_whole(file, (cached := _ask(contender, inputs)).model_dump_json())
    return cached.probe


def with_gpu_indices(contender: Contender, inputs: Inputs) -> Contender:
    """Asks CUDA in the row's environment how it numbers the cards. `probe` reports any failure."""
    if not contender.gpus:
        return contender
    run_together([entry := Entry(contender, Job("gpus", seed=0, timeout=PROBE_TIMEOUT_S))], inputs)
    indices = {uuid: index for index, uuid in enumerate(entry.answer.record.get("gpus", []))}
    is_whole = all(gpu.uuid in indices for gpu in contender.gpus)  # torch takes no mixed list
    return replace(contender, indices=indices if is_whole else {})


def _same_release(actual: str, label: str) -> bool:
    try:
        version = Version(actual)
    except InvalidVersion:
        return False
    if label in ("nightly", "latest"):
        return version.is_devrelease or label == "latest"
    return label in (version.public, catalog.minor(version.public))


def contradiction(row: PlannedRow, probe: Probe) -> str | None:
    wheel = wheel_for(row) if probe.torch else None
    build = catalog.wheel_of(probe.cuda) if probe.cuda else "cpu"
    if row.torch and not _same_release(probe.torch or "", row.torch):
        return f"it says torch {row.torch}, and has {probe.torch or 'no torch'}"
    if wheel and wheel != build:
        return f"it says {wheel}, and its torch {probe.torch} is a {build} build"
    if row.python and not catalog.matches(probe.python, row.python):
        return f"it says Python {row.python}, and has {probe.python}"
    if (
        row.cuda
        and (row.base or row.has_an_image)
        and probe.toolkit
        and not catalog.matches(probe.toolkit, row.cuda)
    ):
        return f"it says CUDA {row.cuda}, and its base image has {probe.toolkit}"
    if (
        row.cuda
        and not probe.toolkit
        and build != catalog.wheel_of(row.cuda)
        and (row.base or row.has_an_image)
    ):
        return f"it says CUDA {row.cuda}, which neither its image nor its torch has"
    return None


def probe(contender: Contender, inputs: Inputs) -> Probe:
    answer = _ask_once(contender, inputs)
    if problem := contradiction(contender.row, answer):
        raise RowError(
            f"its label is false: {problem}. Correct the row, or its index.",
            answer.model_dump_json(indent=2),
        )
    return answer
