"""The files that the workloads read: frozen for the length of a run, and hashed."""

import os
import shutil
from pathlib import Path

from torchmatrix.basics import paths, project
from torchmatrix.basics.model import content_key
from torchmatrix.config.matrix import Workload
from torchmatrix.install import mnist
from torchmatrix.measure.sampler import Inputs
from torchmatrix.workflow.setup import Setup

# These change beside a run without changing it.
_UNHASHED = (".log", ".out", ".err", ".md", ".xml", ".html")


def needs_mnist(workload: Workload) -> bool:
    if workload.builtin:
        return workload.builtin.needs_mnist and not workload.params.get("synthetic")
    return workload.params.get("mnist") is True  # it then finds the files in TORCHMATRIX_DATA


def _stamp(source: Path) -> str:
    """Hashes the names and sizes of a mount's files, which may be too large to read."""
    files = sorted(source.rglob("*")) if source.is_dir() else [source]
    return content_key(
        [(file.relative_to(source), file.stat().st_size) for file in files if file.is_file()]
    )


def freeze(setup: Setup, scratch: Path) -> tuple[dict[str, Inputs], dict[str, str]]:
    """Each workload's inputs, with MNIST still to be added, and the hashes of them all."""
    bench = scratch / "bench"
    shutil.copytree(paths.shipped("bench"), bench, ignore=shutil.ignore_patterns("__pycache__"))
    inputs: dict[str, Inputs] = {}
    copies: dict[str, Inputs] = {}
    hashes: dict[str, str] = {}
    for workload in setup.workloads:
        key = content_key(workload.project, workload.target, workload.mounts)
        if workload.builtin:
            code = sorted((bench / "workloads").glob("*.py"))
            hashes["built-in workloads"] = content_key(list(map(project.digest, code)))
            copies[key] = Inputs(bench=bench)
        elif key not in copies:
            copy = scratch / key
            shared = project.snapshot(
                setup.root / workload.project, workload.target, workload.mounts, copy
            )
            copies[key] = Inputs(bench=bench, project=copy, mounts=shared)
            for file in sorted(copy.rglob("*")):
                name = str(Path(workload.project, file.relative_to(copy)))
                if file.is_file() and file.suffix not in _UNHASHED and name != setup.request.file:
                    hashes[name] = project.digest(file)[:16]
            for name in (name for name in workload.mounts if name in shared):
                hashes[f"{name} (mounted)"] = _stamp(shared[name])
        if needs_mnist(workload):
            hashes["MNIST"] = content_key(mnist.SHA256)
        inputs[workload.name] = copies[key]
    return inputs, hashes


def with_data(setup: Setup, inputs: dict[str, Inputs]) -> dict[str, Inputs]:
    readers = [workload.name for workload in setup.workloads if needs_mnist(workload)]
    if not readers:
        return inputs
    named = setup.settings.data
    data = mnist.fetch(setup.root / os.path.expanduser(named) if named else None)
    return {**inputs, **{name: inputs[name].but(data=data) for name in readers}}
