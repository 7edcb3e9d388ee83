"""Finds torchmatrix's own files and its cache, and writes files safely."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from torchmatrix.basics.errors import RowError
from torchmatrix.basics.text import size


def shipped(name: str) -> Path:
    """Finds `bench`, `images` or `matrix.yaml` in the wheel, or else at the top of the checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "shipped" / name
    return in_wheel if in_wheel.exists() else package.parents[1] / name


def cache(part: str) -> Path:
    """Returns a folder of the cache. `clean` knows each of them by name."""
    assert part in CACHE_PARTS
    root = os.environ.get("TORCHMATRIX_CACHE") or platformdirs.user_cache_dir("torchmatrix")
    folder = Path(root).absolute() / f"tm-{part}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


CACHE_PARTS = {
    "environments": "installed environments",
    "wheels": "downloaded wheels",
    "conda": "downloaded conda packages",
    "pythons": "downloaded Pythons",
    "images": "Apptainer images",
    "facts": "locks and probes",
    "baselines": "results of baselines",
    "projects": "copies of projects and commits",
    "homes": "workloads' download and compile caches",
    "data": "data sets",
    "scratch": "scratch copies",
    "jobs": "files of unfinished Slurm runs",
}


def require_space(folder: Path, needed: float) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise RowError(
            f"low disk: about {size(needed)} is needed and {folder} has {size(free)} free. "
            "Free some with `torchmatrix clean`, or move that folder to a larger disk: "
            "TORCHMATRIX_CACHE names the cache's, and `data-root` Docker's."
        )


def write_whole(path: Path, text: str) -> None:
    """Writes a file atomically."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Deletes what a killed `write_whole` left. Nothing else may be writing in `folder`."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


@contextlib.contextmanager
def scratch(parent: Path | None = None) -> Iterator[str]:
    """Yields a temporary folder. Python's exit leaves it, as a thread may still be filling it."""
    folder = tempfile.mkdtemp(dir=parent or cache("scratch"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def appearing(folder: Path) -> Iterator[Path]:
    """Yields where to make `folder`. Only a whole one gets the name."""
    with scratch() as parent:
        yield (new := Path(parent, "new"))
        if not folder.exists():
            new.rename(folder)
