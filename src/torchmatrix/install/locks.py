"""Locks a row's exact packages, with their hashes. A lock is then reused without the network."""

import contextlib
import datetime
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote

from torchmatrix.basics import paths, project
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import redact_urls
from torchmatrix.config.matrix import Origin, Row
from torchmatrix.config.requirements import INDEX_OPTIONS, comes_with_torch, name_of
from torchmatrix.config.rows import is_overridden
from torchmatrix.facts import catalog
from torchmatrix.install import indexes, pins
from torchmatrix.install.invocation import Invocation
from torchmatrix.install.pins import Packages
from torchmatrix.install.pins import entries as entries
from torchmatrix.plan.rows import DEFAULT_INDEX, PlannedRow

_TORCH_BUILDS = ("torch", "torchvision", "torchaudio")
_BLAMED = r"(?:you require |(?:build|download) `)([\w.-]+)"
_LACKING = r"(?:no versions? of|only(?: the following versions of)?) ([\w.-]+)"


@dataclass(frozen=True)
class Target:
    """Says what to resolve for: this machine's `python`, on another platform if one is named."""

    python: Path
    platform: str | None = None
    refresh: bool = False
    """If so, uv asks the indexes again, and not its cache of their answers."""

    @property
    def options(self) -> list[str]:
        platform = ["--python-platform", self.platform] if self.platform else []
        return ["--python", str(self.python), *platform]


def _build_index(row: Row, lines: list[str]) -> str | None:
    """Finds the index of the build of torch that `lines` name, if it answers."""
    local = re.search(r"(?m)^torch==[^\s+]+\+(\w+)", "\n".join(lines))
    build = local and local[1]
    if row.torch == "nightly":
        build = row.wheel or "cpu"
    index = indexes.torch_index(row, build or "") if build or row.index else None
    return index if index and (row.index or indexes.reachable(index)) else None


def installing(row: Row, root: Path, lock: str, lines: list[str]) -> Invocation:
    """Sets uv up to take these lines of a lock from the sources that the lock names."""
    origins = pins.by_name(pins.parse(lock))
    sources = {n: origins[n].source for n in map(name_of, lines) if n and origins[n].source}
    is_placed = "torch" in origins and origins["torch"].source
    return Invocation(row, root, sources, None if is_placed else _build_index(row, entries(lock)))


def local_sources(lines: list[str]) -> dict[str, str]:
    """Returns a key that follows the code, for each package that is built from this disk."""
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
    """Lists the sets of pins to try for one build, in order."""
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
        return line
    path, bracket, extras = line.partition("[")
    return (root / path).resolve().as_uri() + bracket + extras


def _prerelease_options(row: Row) -> list[str]:
    if "--pre" in row.packages:
        return ["--prerelease=allow"]
    early = re.search("nightly|dev|rc", row.torch or "")
    return [f"--prerelease-package={name}=allow" for name in ("torch", "torchvision") if early]


def with_origins(found: Packages, lines: list[str], known: dict[str, Origin]) -> Packages:
    """Gives each package that has not moved the hashes in `lines`, or its `known` origin."""
    given = pins.by_name(pins.parse("\n".join(line for line in lines if "--hash" in line)))
    result = {}
    for line, origin in found.items():
        for other in filter(None, (given.get(name_of(line)), known.get(name_of(line)))):
            if other.version == origin.version:
                source, hashes = other.source or origin.source, other.hashes or origin.hashes
                origin = origin.but(source=source, hashes=hashes)
        result[line] = origin.but(source=indexes.source_of(origin.source))
    return result


def _explicit(row: Row, names: Iterable[str]) -> dict[str, str]:
    """Maps those of the packages that the project ties to one source to it."""
    rules = row.resolver.explicit if row.resolver else {}
    return {n: url for n in names for glob, url in rules.items() if n and fnmatch(n, glob)}


def resolve(
    row: Row,
    root: Path,
    target: Target,
    lines: list[str],
    keep: Sequence[str] = (),
    torch_source: str | None = None,
) -> Packages:
    """Resolves `lines` and the packages in `keep`, which stay at their versions where they can."""
    origins = row.resolver.origins if row.resolver else {}
    origins = {name: origin for name, origin in origins.items() if not is_overridden(row, name)}
    names = [*filter(None, (name_of(line) for line in (*lines, *keep) if "://" not in line))]
    sources = {n: origins[n].source for n in names if n in origins and origins[n].source}
    sources |= _explicit(row, names)
    if torch_source:
        follows = [n for n in names if n in _TORCH_BUILDS or (comes_with_torch(n) and n in sources)]
        sources |= dict.fromkeys(follows, torch_source)
    is_placed = "torch" in sources and not row.torch
    is_placed |= torch_source == _own_torch(row).source
    index = None if is_placed else _build_index(row, lines)
    options = _prerelease_options(row) + (["--refresh"] if target.refresh else [])
    # A project's lock is whole, and may override what its packages require.
    options += ["--no-deps"] if lines == row.locked and not keep else []
    options += ["--emit-index-annotation"] if row.resolver else []
    options += ["--generate-hashes", "--no-header", "--no-annotate", "--quiet", *target.options]
    wanted = [pins.exact(line) if line in row.locked else line for line in lines]
    files = {
        "in.txt": "\n".join(wanted + [line.partition("==")[0] for line in keep]),
        "limits.txt": "\n".join(row.constraints),
        # uv holds on to the versions that it finds in its output file, where it can.
        "lock.txt": "\n".join(line for line in keep if "==" in line),
    }
    command = ["compile", "in.txt", "pyproject.toml", "-c", "limits.txt", "-o", "lock.txt"]
    text = Invocation(row, root, sources, index).run(*command, *options, files=files)["lock.txt"]
    found = pins.parse(text)
    # uv only ties a direct dependency to its source.
    if strays := _explicit(row, {name_of(line) for line in found if "==" in line} - {*sources}):
        return resolve(row, root, target, [*lines, *strays], keep, torch_source)
    return with_origins(found, lines, origins)


def _resolve_keeping(
    row: PlannedRow, root: Path, target: Target, lines: list[str], torch_source: str | None
) -> Packages:
    """Resolves with the row's `keep` packages, and frees one at a time those that uv blames.

    A package whose index lacks the release that is needed may come from the project's others.
    """
    keep = list(row.keep)
    with contextlib.suppress(RowError):  # only a pin keeps a release that was withdrawn since
        if keep:
            return resolve(row, root, target, [*lines, *keep], (), torch_source)
    while True:
        try:
            return resolve(row, root, target, lines, keep, torch_source)
        except RowError as error:
            origins = row.resolver.origins if row.resolver else {}
            lacking = {*re.findall(_LACKING, error.output)} & {*map(name_of, keep)} & {*origins}
            if row.resolver and lacking:
                origins = {name: origin for name, origin in origins.items() if name not in lacking}
                row = row.but(resolver=row.resolver.but(origins=origins))
                continue
            blamed = re.findall(_BLAMED, error.output)
            # Once dropped, a package with its own source could come back from any index.
            free = (line for line in keep if not _explicit(row, [name_of(line)]))
            if not (culprit := next((line for line in free if name_of(line) in blamed), None)):
                raise
            keep.remove(culprit)


def _require_on_index(row: PlannedRow, root: Path, target: Target) -> None:
    """Fails unless the row's `index` has its torch. uv would silently take PyPI's wheel."""
    index = indexes.torch_index(row, "")
    options = ["--no-deps", *_prerelease_options(row), *target.options]
    files = {"in.txt": torch_pins(row, DEFAULT_INDEX)[0][0]}
    try:
        only = Invocation(row.but(resolver=None), root, {"torch": index})
        only.run("compile", "in.txt", "pyproject.toml", *options, files=files)
    except RowError as error:
        raise RowError(f"{index} has no torch {row.torch} for this Python", error.output) from None


def _own_torch(row: Row) -> Origin:
    return row.resolver.origins.get("torch", Origin()) if row.resolver else Origin()


def _torch_sources(row: PlannedRow) -> Iterator[tuple[str, str | None]]:
    """Lists the builds to try, each with the only source to take it from, if there is one."""
    if row.index:
        yield from ((b, indexes.torch_index(row, b) if row.resolver else None) for b in row.builds)
        return
    origin = _own_torch(row)
    own = origin.version.partition("+")[2] or DEFAULT_INDEX
    is_public = indexes.is_same(indexes.located(origin.source), indexes.located(indexes.PYPI))
    is_own = origin.source and not is_public and not origin.source.endswith(".whl")
    # The project's index comes first, unless the row is for another build than it has.
    if is_own and row.torch != "nightly" and (not row.wheel or own in row.builds):
        yield own, origin.source
    is_tied = is_own and _explicit(row, ["torch"])
    for build in row.builds:
        index = indexes.torch_index(row, build)
        parents = (url.rpartition("/")[0] for url in (index, origin.source.rstrip("/")))
        is_beside = indexes.is_same(*parents)
        if build == DEFAULT_INDEX and row.torch != "nightly":
            if not is_tied:
                yield build, indexes.PYPI if _explicit(row, ["torch"]) else None
        elif not is_tied or is_beside or build == row.wheel or row.torch == "nightly":
            is_needed = _explicit(row, _TORCH_BUILDS)
            nightly = indexes.torch_index(row, row.wheel or "cpu")
            yield build, (nightly if row.torch == "nightly" else index) if is_needed else None


def _lock(row: PlannedRow, root: Path, target: Target, lines: list[str]) -> Packages:
    origins = row.resolver.origins if row.resolver else {}
    whole = {line: origins.get(name_of(line), Origin()) for line in lines}
    is_locked = lines == row.locked and not (row.keep or row.builds)
    if is_locked and all(origin.hashes for origin in whole.values()):
        return whole  # as with `uv sync`, nothing is resolved
    if row.index and row.builds:
        _require_on_index(row, root, target)
    failures = []
    sources = list(dict.fromkeys(_torch_sources(row))) if row.builds else []
    attempts = [(wanted, source) for build, source in sources for wanted in torch_pins(row, build)]
    for wanted, source in attempts or [([], None)]:
        try:
            return _resolve_keeping(row, root, target, wanted + lines, source)
        except RowError as error:
            failures.append(error)
    cause = str(failures[-1])
    if any("exclude-newer" in failure.output for failure in failures):
        cause += ". The project's `exclude-newer` applies. UV_EXCLUDE_NEWER names a later date"
    elif sources and sources[0][1] == _own_torch(row).source:
        cause = (
            f"{failures[0]}. The project takes torch from {sources[0][1]}. --index names another"
        )
    elif row.builds and DEFAULT_INDEX not in row.builds:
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
    sources = {k: redact_urls(v) for k, v in variables.items() if indexes.INDEX_VARIABLE.search(k)}
    key = content_key(
        row.model_dump(include={"torch", "builds", "packages", "constraints", "keep", "index"}),
        row.resolver and (row.resolver.model_dump(), os.environ.get("UV_EXCLUDE_NEWER")),
        [torch_pins(row, build) for build in row.builds],
        [indexes.expanded(line) for line in lines],
        local_sources([indexes.expanded(line) for line in lines + row.keep]),
        target.options,
        sources,
        datetime.date.today() if row.torch == "nightly" else None,
    )
    file = paths.cache("facts") / f"{key}.lock"
    if target.refresh or not file.exists():
        paths.write_whole(file, pins.render(_lock(row, root, target, lines)))
    return file.read_text() + "".join(f"{line}\n" for line in row.own)
