"""Freezes the files that the workloads read for the length of a run, and hashes them."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.basics import paths, project
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.protocol import ABSOLUTE_PATH
from torchmatrix.config import accepted
from torchmatrix.config.matrix import Workload
from torchmatrix.install import mnist
from torchmatrix.install.projects import code_of
from torchmatrix.measure.sampler import Inputs
from torchmatrix.records.run import IGNORED, OUTPUT
from torchmatrix.workflow import ignored_data
from torchmatrix.workflow.setup import Setup

# These change beside a run without changing it.
_UNHASHED = (".log", ".out", ".err", ".md", ".xml", ".html")
MAX_CODE_BYTES, MAX_NAMED_PATHS = 1_000_000, 200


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


def _takes_output(file: Path) -> bool:
    """Tells whether it looks as `check > out.txt` or `| tee out.txt` leaves it at the start."""
    with contextlib.suppress(OSError):
        is_empty = (status := file.stat()).st_size == 0 and file.suffix != ".py" and file.is_file()
        return is_empty or any(os.path.samestat(status, os.fstat(stream)) for stream in (1, 2))
    return False


def _hashes(copy: Path, prefix: str, source: Path) -> Iterator[tuple[str, str]]:
    for file in sorted(copy.rglob("*")):
        if file.is_file() and file.suffix not in _UNHASHED:
            name = file.relative_to(copy)
            digest = OUTPUT if _takes_output(source / name) else project.digest(file)[:16]
            yield str(Path(prefix, name)), digest


def _named_paths(copy: Path) -> list[str]:
    """Lists the absolute paths in the project's code and settings that start in a real folder."""
    files = (f for f in copy.rglob("*") if f.suffix in ignored_data.CODE and f.is_file())
    texts = (f.read_text(errors="replace") for f in files if f.stat().st_size < MAX_CODE_BYTES)
    found = dict.fromkeys(path for text in texts for path in re.findall(ABSOLUTE_PATH, text))
    tops = {"~", *(f"/{name}" for name in os.listdir("/"))}
    return [path for path in found if re.split(r"(?<!^)/", path)[0] in tops][:MAX_NAMED_PATHS]


@dataclass
class Frozen:
    inputs: dict[str, Inputs] = field(default_factory=dict)
    """These are by workload. MNIST is still to be added."""
    hashes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def of_project(self, setup: Setup, workload: Workload, bench: Path, copy: Path) -> Inputs:
        folder = setup.root / workload.project
        shared = project.snapshot(folder, workload.target, workload.mounts, copy)
        self.hashes.update(_hashes(copy, workload.project, folder))
        for name in (setup.request.file or "", accepted.FILE):
            self.hashes.pop(name, None)
        for name in (name for name in workload.mounts if name in shared):
            self.hashes[f"{name} (mounted)"] = _stamp(shared[name])
        data, ignored = ignored_data.find(folder, workload), copy.with_suffix(".ignored")
        for name in [name for name in shared if name not in workload.mounts]:
            if data.takes_link(Path(name)):
                del shared[name]
        for name, stamp in data.stamps(_UNHASHED).items():
            self.hashes[f"{name}{IGNORED}"] = OUTPUT if _takes_output(folder / name) else stamp
        self.notes += data.notes()
        return Inputs(
            bench=bench,
            project=copy,
            origin=str(folder.resolve()),
            mounts=shared,
            named=_named_paths(copy),
            linked=data.copy_to(ignored),
            ignored=ignored if data.holdings or data.folders else None,
            projects=dict(self._of_other_sides(setup, workload, copy)),
        )

    def _of_other_sides(
        self, setup: Setup, workload: Workload, beside: Path
    ) -> Iterator[tuple[str, Path]]:
        for number, row in enumerate(setup.plan.runnable):
            if (code := code_of(row, setup.root)) == setup.root.resolve():
                continue
            folder, copy = code / workload.project, beside.with_suffix(f".{number}")
            may_lack = setup.branch and setup.branch.may_lack(workload)
            if not (may_lack or (folder / workload.target).exists()):
                side = row.ref or row.project
                raise UsageError(
                    f"{side} has no {workload.target}. Name a file that both sides have."
                )
            if row.commit:
                shutil.copytree(folder, copy, symlinks=True)
            else:
                project.snapshot(folder, workload.target, workload.mounts, copy)
                self.hashes.update(_hashes(copy, row.project or "", folder))
            yield row.name, copy


def freeze(setup: Setup, scratch: Path) -> Frozen:
    bench = scratch / "bench"
    shutil.copytree(
        paths.shipped("bench"), bench
    )  # with its bytecode, which a container cannot keep
    frozen = Frozen()
    copies: dict[str, Inputs] = {}
    for workload in setup.workloads:
        key = content_key(workload.model_dump(exclude={"name", "metrics", "max_steps"}))
        if workload.builtin:
            code = sorted((bench / "workloads").glob("*.py"))
            frozen.hashes["built-in workloads"] = content_key(list(map(project.digest, code)))
            copies[key] = Inputs(bench=bench)
        elif key not in copies:
            copies[key] = frozen.of_project(setup, workload, bench, scratch / key)
        if needs_mnist(workload):
            frozen.hashes["MNIST"] = content_key(mnist.SHA256)
        frozen.inputs[workload.name] = copies[key]
    return frozen


def with_data(setup: Setup, inputs: dict[str, Inputs]) -> dict[str, Inputs]:
    readers = [workload.name for workload in setup.workloads if needs_mnist(workload)]
    if not readers:
        return inputs
    named = setup.settings.data
    data = mnist.fetch(setup.root / os.path.expanduser(named) if named else None)
    return {**inputs, **{name: inputs[name].but(data=data) for name in readers}}
