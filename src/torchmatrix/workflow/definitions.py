"""Finds the files that define a project's environment, and those that two commits differ in."""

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
from torchmatrix.install.projects import LOCKS, code_of, dependency_file, requirement_files

DOCKERFILE = re.compile(
    r"(?i)(.*[-_.])?(docker|container)file([-_.](?!.*dockerignore$|md$|py$).*)?"
)
CONDA_FILE = re.compile(r"(?i)(.*[-_.])?(environment|env|conda)([-_.].*)?\.ya?ml")
_LIST = re.compile(r"(.*/)?(requirements/.*|[^/]*(requirements|constraints)[^/]*)\.(txt|in)")
_ALL_LOCKS, _OTHER_LOCKS = (*LOCKS, "Pipfile.lock"), ("pixi.lock", "conda-lock.yml")
# These hold the environments of other programs than the one that is checked.
_ELSEWHERE = re.compile(
    r"(?i)(\.(git.*|devcontainer|circleci|binder)|docs?|examples?|tests?|benchmarks?|binder)"
)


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
    if DOCKERFILE.fullmatch(name):
        return any(re.match(r"(?i)(?!.*\simport\s)FROM\s", line) for line in lines)
    is_of_conda = CONDA_FILE.fullmatch(name) and "dependencies:" in lines
    return bool(is_of_conda or name in _OTHER_LOCKS)


def _sources(lines: list[str]) -> set[str]:
    """No version tells whether these lines were followed."""
    return {line for line in lines if "://" in line}


def _candidates(code: Path, row: Row) -> Iterator[Path]:
    own = Path(row.context or row.project or "")
    for file in project.files(code) if project.can_be_copied(code) else []:
        is_named = any(form.fullmatch(file.name) for form in (DOCKERFILE, CONDA_FILE))
        if is_named or _LIST.fullmatch(str(file)) or file.name in (*_ALL_LOCKS, *_OTHER_LOCKS):
            around = (folder for folder in file.parents if not own.is_relative_to(folder))
            if not any(_ELSEWHERE.fullmatch(f.name) or _has_own_code(code / f) for f in around):
                yield file


def _mentions(code: Path, row: Row) -> str:
    """Returns the text that says which files the row reads: its recipe, or its own lists."""
    if recipe := row.dockerfile or row.conda:
        return " ".join([os.path.normpath(recipe), *_lines(code / recipe)])
    file = named if (named := code / (row.project or "")).is_file() else dependency_file(named)
    files = requirement_files(file.parent, file, for_tests=True) if file else []
    includes = (line for own in files for line in _lines(own) if line.startswith("-"))
    return " ".join([*(own.name for own in files), *includes])


def changed(base: Row, row: Row, root: Path) -> dict[str, list[str]]:
    """Returns the row's `redefined`. A change to comments alone is none."""
    if not (base.commit and (old := code_of(base, root)) != (new := code_of(row, root))):
        return {}
    found: dict[str, list[str]] = {}
    for file in _candidates(new, row):
        if (lines := _lines(new / file)) == (before := _lines(old / file)):
            continue
        is_read = re.search(rf"(?<![\w.-]){re.escape(file.name)}(?![\w.-])", _mentions(new, row))
        is_a_list = _LIST.fullmatch(str(file))
        if _is_a_recipe(file.name, lines) or (is_a_list and _sources(lines) != _sources(before)):
            is_a_namesake = row.dockerfile and DOCKERFILE.fullmatch(file.name)
            if is_a_namesake or not is_read:
                found[str(file)] = []
        elif is_a_list or file.name in _ALL_LOCKS:
            try:
                added = {*_requirements(new / file)} - {*_requirements(old / file)}
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise UsageError(f"{file} cannot be read: {error}. Correct it.") from None
            if wanted := sorted(line for line in added if not is_overridden(row, line)):
                found[str(file)] = wanted
    return found
