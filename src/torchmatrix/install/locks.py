"""A row's exact packages, with their hashes. Once made, a lock is reused without the network."""

import datetime
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from torchmatrix.basics import paths, project
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import redact_urls
from torchmatrix.config.requirements import INDEX_OPTIONS, name_of
from torchmatrix.facts import catalog
from torchmatrix.install import indexes
from torchmatrix.install.uv import uv
from torchmatrix.plan.rows import DEFAULT_INDEX, PlannedRow


@dataclass(frozen=True)
class Target:
    """What to resolve for: this machine's `python`, on another platform if one is named."""

    python: Path
    platform: str | None = None
    refresh: bool = False
    """Ask the indexes again, and not uv's cache of their answers."""

    @property
    def options(self) -> list[str]:
        platform = ["--python-platform", self.platform] if self.platform else []
        return ["--python", str(self.python), *platform]


def entries(lock: str) -> list[str]:
    """Splits a lock into one line for each package, without its comments."""
    lines = re.sub(r"\s*\\\n\s*", " ", lock).splitlines()
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


def source_options(row: PlannedRow, root: Path, lock: str) -> tuple[list[str], dict[str, str]]:
    """uv's options and variables for the indexes that hold a lock's packages."""
    local = re.search(r"(?m)^torch==[^\s+]+\+(\w+)", lock)
    build = local and local[1]
    if row.torch == "nightly":
        build = row.wheel or "cpu"
    index = indexes.torch_index(row, build or "") if build or row.index else None
    usable = index if index and (row.index or indexes.reachable(index)) else None
    options = ["--no-index"] if "--no-index" in row.packages else []
    return options, indexes.uv_variables(row, root, usable)


def local_sources(lines: list[str]) -> dict[str, str]:
    """For each package that is built from this disk, a key that follows its code."""
    keys = {}
    for line in lines:
        if (match := re.search(r"file://([^\s\[#]+)", line)) and not line.startswith("-"):
            path = Path(unquote(match[1]))
            if path.is_relative_to(paths.cache("projects")):  # its name follows its code
                continue
            files = [path / file for file in project.files(path)] if path.is_dir() else [path]
            code = [
                file
                for file in files
                if file.is_file()
                and (file == path or file.suffix in (".py", ".toml", ".cfg", ".c", ".cpp", ".cu"))
                and not file.is_relative_to(path / "build")
            ]
            keys[name_of(line) or line] = content_key([project.digest(file) for file in code])
    return keys


def torch_pins(row: PlannedRow, build: str) -> list[list[str]]:
    """The sets of pins to try for one build, in order."""
    release = catalog.load().releases.get(row.torch or "")
    # A bare `==2.6.0` would also match `2.6.0+cpu`, or any other build on any index.
    exact = "==" if build != DEFAULT_INDEX or row.index else "==="
    local = "" if build == DEFAULT_INDEX else f"+{build}"
    torch = "torch" if row.torch == "nightly" else f"torch{exact}{row.torch}{local}"
    # torch.compile needs setuptools, and up to 2.6 does not say so.
    others = [release.numpy if release else "numpy", "setuptools"]
    vision = f"torchvision{exact}{release.torchvision}{local}" if release else "torchvision>=0.15"

    def wanted(*lines: str) -> list[str]:
        names = map(name_of, lines) if row.companions is None else row.companions
        usual = set(names) - set(map(name_of, row.upgrade))
        return [torch, *(line for line in lines if name_of(line) in usual)]

    return [wanted(vision, *others)] + ([wanted(*others)] if row.index or not release else [])


def _absolute(line: str, root: Path) -> str:
    if not line.startswith((".", "/")):
        return indexes.expanded(line)
    path, bracket, extras = line.partition("[")
    return (root / path).resolve().as_uri() + bracket + extras


def _prerelease_options(row: PlannedRow) -> list[str]:
    if "--pre" in row.packages:
        return ["--prerelease=allow"]
    early = re.search("nightly|dev|rc", row.torch or "")
    return [f"--prerelease-package={name}=allow" for name in ("torch", "torchvision") if early]


def _compile(row: PlannedRow, root: Path, target: Target, lines: list[str], keep: list[str]) -> str:
    options, variables = source_options(row, root, "\n".join(lines))
    with paths.scratch() as scratch:
        wanted, limits, lock = (
            Path(scratch, name) for name in ("in.txt", "limits.txt", "lock.txt")
        )
        wanted.write_text("\n".join(lines + [line.partition("==")[0] for line in keep]))
        limits.write_text("\n".join(row.constraints))
        # uv holds on to the versions that it finds in its output file, where it can.
        lock.write_text("\n".join(line for line in keep if "==" in line))
        options += _prerelease_options(row) + (["--refresh"] if target.refresh else [])
        # A project's lock is whole, and may override what its packages require.
        options += ["--no-deps"] if lines == row.locked and not keep else []
        options += ["--generate-hashes", "--no-header", "--no-annotate", "--quiet", *target.options]
        uv("pip", "compile", wanted, "-c", limits, "-o", lock, *options, variables=variables)
        return lock.read_text()


def _compile_keeping(row: PlannedRow, root: Path, target: Target, lines: list[str]) -> str:
    """Resolves with the row's `keep` packages, dropping one at a time those that uv blames."""
    keep = list(row.keep)
    while True:
        try:
            return _compile(row, root, target, lines, keep)
        except RowError as error:
            blamed = re.findall(r"(?:you require |(?:build|download) `)([\w.-]+)", error.output)
            culprit = next((line for line in keep if name_of(line) in blamed), None)
            if not culprit:
                raise
            keep.remove(culprit)


def _require_on_index(row: PlannedRow, target: Target) -> None:
    """Fails unless the row's `index` has its torch. uv would silently take PyPI's wheel."""
    index = indexes.torch_index(row, "")
    only = {"UV_DEFAULT_INDEX": index, "UV_INDEX": "", "UV_FIND_LINKS": ""}
    options = ["--no-deps", "--no-config", *_prerelease_options(row), *target.options]
    with paths.scratch() as scratch:
        wanted = Path(scratch, "in.txt")
        wanted.write_text(torch_pins(row, DEFAULT_INDEX)[0][0])
        try:
            uv("pip", "compile", wanted, *options, variables=indexes.network_variables() | only)
        except RowError as error:
            raise RowError(
                f"{index} has no torch {row.torch} for this Python", error.output
            ) from None


def _resolve(row: PlannedRow, root: Path, target: Target, lines: list[str]) -> str:
    if row.index and row.builds:
        _require_on_index(row, target)
    failures = []
    for pins in [pins for build in row.builds for pins in torch_pins(row, build)] or [[]]:
        try:
            return _compile_keeping(row, root, target, pins + lines)
        except RowError as error:
            failures.append(error)
    cause = str(failures[-1])
    if row.builds and DEFAULT_INDEX not in row.builds:
        index = indexes.torch_index(row, row.builds[0])
        if not indexes.reachable(index):
            cause = (
                f"torch {row.torch}+{row.builds[0]} is only on {index}, which is out of reach. "
                "Name a mirror as `index:` or in TORCHMATRIX_TORCH_INDEX"
            )
    raise RowError(cause, "\n".join(failure.output for failure in failures))


def lock_for(row: PlannedRow, root: Path, target: Target) -> str:
    own = [line for line in row.packages if not line.startswith((*INDEX_OPTIONS, "--pre"))]
    lines = [_absolute(line, root) for line in [*row.locked, *own, *row.upgrade]]
    variables = indexes.uv_variables(row, root, indexes.torch_index(row, ""))
    sources = {k: redact_urls(v) for k, v in variables.items() if re.search("INDEX|LINKS", k)}
    key = content_key(
        row.model_dump(include={"torch", "builds", "packages", "constraints", "keep", "index"}),
        [torch_pins(row, build) for build in row.builds],
        lines,
        local_sources(lines + row.keep),
        target.options,
        sources,
        datetime.date.today() if row.torch == "nightly" else None,
    )
    file = paths.cache("facts") / f"{key}.lock"
    if target.refresh or not file.exists():
        paths.write_whole(file, _resolve(row, root, target, lines))
    return file.read_text() + "".join(f"{line}\n" for line in row.own)
