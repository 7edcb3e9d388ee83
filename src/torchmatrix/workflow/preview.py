"""Lists what `--from` would install, read and run. Someone else may have written its folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.basics import project
from torchmatrix.basics.hiding import REFERENCE
from torchmatrix.basics.secrets import HIDDEN
from torchmatrix.config.matrix import Workload
from torchmatrix.engines.base import Pins
from torchmatrix.install.indexes import VARIABLE
from torchmatrix.install.pins import entries, parse
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Run
from torchmatrix.workflow import ignored_data
from torchmatrix.workflow.setup import Setup


def _of_row(row: PlannedRow, pins: Pins, engine: str) -> Iterator[str]:
    if row.is_on_the_host or engine == "venv":
        own_python = row.interpreter or row.conda or "a uv environment"
        yield f"{row.name}, on this host and as you, with {own_python}:"
    else:
        yield f"{row.name}, in a container of {pins.pulled or row.image or row.base}:"
    shown = {"torch", "python", "index", "params", "packages", "constraints", "keep"}
    shown |= {"project", "commit", "upgrade", "locked", "own", "sources"}
    shown |= {"dockerfile", "context", "target", "build_args"}
    for key, value in row.model_dump(include=shown, exclude_defaults=True).items():
        yield f"  {key}: {value}"
    if row.resolver:
        yield f"  installer settings: {row.resolver.settings}"
    if sources := sorted({origin.source for origin in parse(pins.lock or "").values()} - {""}):
        yield f"  downloads from {', '.join(sources)}"
    own = {name: text for name, text in row.env.items() if text not in (None, HIDDEN)}
    yield from (f"  sets {name}={text}" for name, text in own.items())
    in_urls = VARIABLE.findall(
        " ".join([row.index or "", *row.packages, str(row.resolver), pins.lock or ""])
    )
    for name in dict.fromkeys([*(name for name in row.env if name not in own), *in_urls]):
        yield f"  passes on your {name}{'' if name in os.environ else ', which is not set'}"
    if locked := [re.sub(r"\s+--hash=\S+", "", line) for line in entries(pins.lock or "")]:
        yield f"  installs {', '.join(locked)}"


def _of_workload(workload: Workload, root: Path) -> Iterator[str]:
    keys = workload.model_dump(
        include={"args", "params", "mounts", "serve", "reader"}, exclude_defaults=True
    )
    words = " ".join(filter(None, [workload.kind, workload.target, str(keys or "")]))
    if workload.builtin:
        yield f"runs the {words}"
        return
    folder = Path(os.path.realpath(root / workload.project))
    yield f"runs the {words}, in a copy of {folder}"
    named = map(Path, [*workload.mounts, workload.target])
    for name in dict.fromkeys([*project.files(folder, workload.mounts), *named]):
        if not (real := Path(os.path.realpath(folder / name))).is_relative_to(folder):
            yield f"  gives it your {real}, through the link {name}"
    for holding in ignored_data.find(folder, workload).holdings:
        yield f"  gives it a copy of your {os.path.normpath(folder / holding.name)}"
    yield "  lets it read your caches of models"


def _lines(setup: Setup, stored: Run) -> Iterator[str]:
    """The stored rows and workloads name the variables whose values `setup` holds."""
    runnable = {row.name for row in setup.plan.runnable}
    for row in (row for row in stored.plan.rows if row.name in runnable):
        yield from _of_row(row, setup.pins.get(row.name, Pins()), setup.plan.engine)
    for workload in stored.workloads:
        yield from _of_workload(workload, setup.root)
    if setup.settings.slurm:
        yield f"submits Slurm jobs with {setup.settings.slurm.model_dump(exclude_defaults=True)}"


def what_will_run(setup: Setup, stored: Run) -> Iterator[str]:
    """Lists what will run. Control characters are escaped, as removing them would hide a part."""
    for line in _lines(setup, stored):
        yield "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
        yield from (f"  passes on your {name}" for name in dict.fromkeys(REFERENCE.findall(line)))
