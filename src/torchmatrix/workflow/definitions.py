"""The files that define a project's environment, and which of them two commits differ in."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from torchmatrix.basics import project, toml
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import decode
from torchmatrix.config.matrix import Row
from torchmatrix.config.rows import is_overridden
from torchmatrix.install.projects import LOCKS, code_of, dependency_file

DOCKERFILE = re.compile(
    r"(?i)(.*[-_.])?(docker|container)file([-_.](?!.*dockerignore$|md$|py$).*)?"
)
CONDA_FILE = re.compile(r"(?i)(.*[-_.])?(environment|env|conda)([-_.].*)?\.ya?ml")
_LIST = re.compile(r"(.*/)?(requirements/.*|[^/]*(requirements|constraints)[^/]*)\.(txt|in)")
# These hold the environments of other programs than the one that is checked.
_ELSEWHERE = re.compile(r"(?i)(\..*|docs?|examples?|tests?|benchmarks?|binder)")


def _is_a_project(folder: Path) -> bool:
    return bool(dependency_file(folder)) or (folder / ".dockerignore").exists()


def _has_own_code(folder: Path) -> bool:
    return _is_a_project(folder) and any(folder.rglob("*.py"))


def with_context(row: Row, root: Path) -> Row:
    """Refuses a file that is missing. A Dockerfile is built in the nearest project around it."""
    code, name = code_of(row, root), row.dockerfile or row.conda or ""
    for path, exists in ((name, os.path.isfile), (row.context or "", os.path.isdir)):
        if not exists(code / path):
            raise UsageError(f"{row.origin}: {row.ref or root} has no {path}. Check that path.")
    if row.conda or row.context:
        return row
    file = Path(os.path.normpath(code / name))
    folders = [folder for folder in file.parents if folder.is_relative_to(code)] or [file.parent]
    return row.but(context=os.path.relpath(next(filter(_is_a_project, folders), folders[-1]), code))


def _lines(file: Path) -> list[str]:
    text = decode(file.read_bytes()) if file.is_file() else ""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]


def _requirements(file: Path) -> Iterator[str]:
    """Yields each package that a list or a lock names, with its versions."""
    if file.name == "Pipfile.lock" and file.is_file():
        for name, entry in json.loads(file.read_bytes()).get("default", {}).items():
            yield name + entry.get("version", "")
    elif file.name in LOCKS:
        entries = (settings := toml.read(file)).get("package") or settings.get("packages", [])
        yield from (f"{one['name']}=={one['version']}" for one in entries if "version" in one)
    else:
        for line in _lines(file):
            try:
                wanted = Requirement(line.partition(" --")[0].rstrip(" \\"))
            except InvalidRequirement:
                continue
            yield f"{wanted.name}{wanted.specifier}"


def _is_a_recipe(name: str, lines: list[str]) -> bool:
    is_of_conda = CONDA_FILE.fullmatch(name) and "dependencies:" in lines
    return bool(
        DOCKERFILE.fullmatch(name) or is_of_conda or name in ("pixi.lock", "conda-lock.yml")
    )


def changed(base: Row, row: Row, root: Path) -> dict[str, list[str]]:
    """Returns the row's `redefined`. A change to comments alone is none."""
    if not (base.commit and (old := code_of(base, root)) != (new := code_of(row, root))):
        return {}
    own, found = Path(row.context or row.project or ""), {}
    for file in project.files(new) if project.can_be_copied(new) else []:
        is_a_list = bool(_LIST.fullmatch(str(file))) or file.name in (*LOCKS, "Pipfile.lock")
        if not (
            is_a_list or file.suffix in (".yml", ".yaml", ".lock") or _is_a_recipe(file.name, [])
        ):
            continue
        around = (folder for folder in file.parents if not own.is_relative_to(folder))
        if any(_ELSEWHERE.fullmatch(f.name) or _has_own_code(new / f) for f in around):
            continue
        if (lines := _lines(new / file)) == _lines(old / file):
            continue
        if is_a_list:
            try:
                added = {*_requirements(new / file)} - {*_requirements(old / file)}
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise UsageError(f"{file} cannot be read: {error}. Correct it.") from None
            if wanted := sorted(line for line in added if not is_overridden(row, line)):
                found[str(file)] = wanted
        elif _is_a_recipe(file.name, lines):
            found[str(file)] = []
    return found
