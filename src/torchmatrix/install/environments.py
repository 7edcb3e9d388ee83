"""Installs locks in the cache. Every engine runs, mounts or copies these same folders.

An environment has layers, each a hard-linked copy of the last with more packages: torch and its
CUDA libraries as the core, the other downloads, and what is built from this disk. So the later
ones can change at little cost.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from torchmatrix.basics import locking, paths, progress
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import size
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.install import bytecode, indexes, locks, pins
from torchmatrix.install.downloads import CPU_BUILD_BYTES, CUDA_BUILD_BYTES
from torchmatrix.install.uv import uv
from torchmatrix.plan.rows import PlannedRow

MAX_HELD = 100  # each is an open file


@dataclass(frozen=True)
class Installed:
    lock: str
    folder: Path
    core: Path | None
    below: list[Path]

    @property
    def folders(self) -> list[Path]:
        return [self.folder, *self.below[::-1]]


def expected_bytes(lines: list[str]) -> float:
    names = {name_of(line) for line in lines}
    if "torch" not in names:
        return 5e7
    return CUDA_BUILD_BYTES if any(n.startswith("nvidia-") for n in names) else CPU_BUILD_BYTES


@contextlib.contextmanager
def _downloading(lines: list[str]) -> Iterator[None]:
    """Locks each wheel in `lines`, so that two uv processes do not both fetch it."""
    wheels = {content_key(line.split(" --hash")[0]) for line in lines}
    with contextlib.ExitStack() as held:
        for wheel in sorted(wheels)[:MAX_HELD]:
            held.enter_context(locking.hold(paths.cache("facts") / f"{wheel}.download", None))
        yield


def _link_or_copy(source: str, copy: str) -> None:
    try:
        os.link(source, copy)
    except OSError:
        shutil.copy2(source, copy)


def _point_at(folder: Path, python: str) -> None:
    """Makes the environment use a Python that exists only in a container."""
    (folder / "bin/python").unlink()
    (folder / "bin/python").symlink_to(python)
    (folder / "pyvenv.cfg").unlink()  # it is a hard link
    (folder / "pyvenv.cfg").write_text(
        f"home = {PurePosixPath(python).parent}\ninclude-system-site-packages = false\n"
    )


@dataclass(frozen=True)
class Installer:
    row: PlannedRow
    root: Path
    target: locks.Target
    lock: str

    def install(self, container_python: str | None = None) -> Installed:
        lines = pins.entries(self.lock)
        core_lines = [line for line in lines if comes_with_torch(line)]
        core = self._folder("core", core_lines) if core_lines else None
        layers = [(core, core_lines)] if core else []
        fetched = [line for line in lines if "file://" not in line]
        if fetched not in (lines, core_lines):
            layers.append((self._folder("env", fetched, None, {}), fetched))
        folder = self._folder("env", lines, container_python, locks.local_sources(lines))
        self._make([*layers, (folder, lines)], container_python)
        return Installed(self.lock, folder, core, [layer for layer, _ in layers])

    def _make(self, layers: list[tuple[Path, list[str]]], python: str | None = None) -> None:
        *below, (folder, lines) = layers
        with locking.hold(folder.with_suffix(".lock"), None):
            if folder.exists():
                return
            with paths.appearing(folder) as new:
                if below:
                    self._make(below)
                    shutil.copytree(below[-1][0], new, symlinks=True, copy_function=_link_or_copy)
                there = below[-1][1] if below else []
                self._fill(new, lines, [line for line in lines if line not in there])
                if python:
                    _point_at(new, python)

    def _folder(self, kind: str, lines: list[str], *more: object) -> Path:
        # Without hashes, only the source tells two packages of one version apart.
        origins = pins.by_name(pins.parse(self.lock)).items()
        unhashed = [origin.source for _, origin in origins if origin.source and not origin.hashes]
        content = ([indexes.expanded(line) for line in lines], *more, *unhashed)
        return paths.cache("environments") / f"{kind}-{content_key(self.target.options, content)}"

    def _fill(self, folder: Path, lines: list[str], added: list[str]) -> None:
        paths.require_space(folder.parent, expected_bytes(added))
        if not folder.exists():
            uv("venv", "--relocatable", "--no-project", "--python", self.target.python, folder)
        if not added:
            return
        call = locks.installing(self.row, self.root, self.lock, added)
        files = {"lock.txt": "\n".join(map(pins.exact, added))}
        options = ["install", "--no-deps", "-r", "lock.txt", "-r", "pyproject.toml"]
        options += [*self.target.options[2:], "--python", str(folder)]
        options += [f"--refresh-package={name}" for name in locks.local_sources(added)]
        options += ["--refresh"] if self.target.refresh else []
        what = "torch" if lines == added and comes_with_torch(lines[0]) else "packages"
        with progress.task(f"{self.row.name}: installing {what}", size) as update:
            there = bytecode.packages_in(folder)
            with _downloading(added):
                call.run(*options, files=files, update=update)
            call.credentials.scrub_environment(folder)
            bytecode.write(self.target.python, folder, bytecode.packages_in(folder) - there)


def install(
    row: PlannedRow, root: Path, target: locks.Target, pinned: str | None, python: str | None = None
) -> Installed:
    """Installs the `pinned` lock, or else the row's own. `python` is a container's."""
    if pinned is not None:
        return Installer(row, root, target, pinned).install(python)
    try:
        return Installer(row, root, target, locks.lock_for(row, root, target)).install(python)
    except RowError as error:
        if "Hash mismatch" not in error.output:
            raise
    # An index may serve a wrong hash once, and the cached lock would keep it for good.
    target = replace(target, refresh=True)
    return Installer(row, root, target, locks.lock_for(row, root, target)).install(python)


def remove(folder: Path) -> None:
    """Frees an environment, or a core with the large downloads that it links to."""
    names = [info.name.partition("-")[0] for info in folder.glob("lib/*/site-packages/*.dist-info")]
    large = [name for name in names if comes_with_torch(name) and folder.name.startswith("core")]
    with tempfile.TemporaryDirectory(dir=paths.cache("scratch")) as scratch:
        folder.rename(Path(scratch, "env"))  # a half-deleted one must not keep its name
    if large and not os.environ.get("UV_CACHE_DIR"):
        uv("cache", "clean", *large)
