"""Rows that take their packages from a project, a commit or an existing environment.

Such a row differs from its source in what is under test, and in as little else as can be.
"""

import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from torchmatrix.basics import git, paths, project
from torchmatrix.basics.errors import RowError, UsageError
from torchmatrix.basics.text import listed, one_line
from torchmatrix.config.matrix import Matrix, Row
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.config.rows import is_overridden
from torchmatrix.engines.venv import find_interpreter
from torchmatrix.facts import catalog
from torchmatrix.install import projects
from torchmatrix.install.projects import Declared
from torchmatrix.install.tools import run


def installed_in(interpreter: str, root: Path) -> Declared:
    try:
        python = find_interpreter(interpreter, root)
    except RowError as error:
        raise UsageError(f"--from: {error}.") from None
    status, output = run([python, "-B", str(paths.shipped("bench")), "inventory"])
    if status:
        cause = one_line(output[-200:])
        raise UsageError(f"--from: {python} is not a working Python 3.8+: {cause}")
    found = json.loads(output.strip().splitlines()[-1])
    if not found["torch"]:
        raise UsageError(
            f"--from: {python} has no torch. Activate the environment that you work in, "
            "or name it or a version with --from."
        )
    lines = [line for line in found["packages"] if name_of(line) != "torchmatrix"]
    folders = {line: projects.folder_in(line, root) for line in lines}
    return Declared(
        python=catalog.minor(found["python"]),
        pins=[line for line, folder in folders.items() if not folder],
        own=list(filter(None, folders.values())),
    )


def code_of(row: Row, root: Path) -> Path:
    """What stands in for the matrix's folder in this row."""
    if row.commit:
        return git.checkout(root, row.commit)
    folder = root / os.path.expanduser(row.project or "")
    return folder.resolve() if folder.is_dir() else root.resolve()


def _with_commit(row: Row, root: Path) -> Row:
    if row.ref and not (commit := git.commit_of(root, row.ref)):
        raise UsageError(f"{row.origin}: git knows no `{row.ref}` in {root}. Fetch it first.")
    return row.but(commit=commit) if row.ref else row


def _of_project(row: Row, root: Path, for_tests: bool) -> Declared:
    code = code_of(row, root)
    named = (code if row.ref else root.resolve()) / os.path.expanduser(row.project or "")
    if not named.exists():
        raise UsageError(f"{row.origin}: there is no {row.project}. Paths start at {root}.")
    named = Path(os.path.normpath(named))
    file = projects.dependency_file(named) if named.is_dir() else named
    if not file and (row.packages or row.torch):
        return Declared(python=row.python or "", pins=[])
    if not file:
        raise UsageError(
            f"{row.ref or row.project} has no uv.lock, pylock.toml, pyproject.toml or "
            "requirements.txt that names its packages. Name them with --with or -r."
        )
    is_a_projects = file.is_relative_to(code) and file == projects.dependency_file(file.parent)
    folder = file.parent if is_a_projects else code
    reader = projects.Reader(folder, file, row, for_tests)
    if is_a_projects and (top := project.workspace_of(folder)) and top.is_relative_to(code):
        reader = projects.Reader(top, top / "uv.lock", row, for_tests, member=folder)
    try:
        return reader.declared()
    except (RowError, ValueError, KeyError, TypeError, AttributeError) as error:
        name = f"{row.ref}:{file.relative_to(code)}" if row.ref else os.path.relpath(file)
        raise UsageError(f"{name}: its packages cannot be read: {error}. Correct it.") from None


def _import_roots(declared: Declared, code: Path) -> list[str]:
    roots = (projects.import_root(own) for own in declared.own if own.is_relative_to(code))
    return [str(root.relative_to(code)) for root in roots if root]


def _own_lines(declared: Declared, code: Path) -> Iterator[str]:
    for folder in declared.own:
        top = code if folder.is_relative_to(code) else folder
        yield (projects.cached_copy(top) / folder.relative_to(top)).as_uri()


def _taking_over(row: Row, declared: Declared, code: Path, for_tests: bool) -> Row:
    names = set(map(name_of, declared.pins))
    given = set(map(name_of, row.packages))
    pins = [
        pin for pin in declared.pins if not is_overridden(row, pin) and name_of(pin) not in given
    ]
    packages = [*row.packages, *declared.options]
    packages += ["pytest"] if for_tests and "pytest" not in names | given else []
    if not (row.torch or row.upgrade or row.like):
        row = row.but(locked=pins)
    elif row.torch:
        row = row.but(keep=pins + ["torchaudio"] * ("torchaudio" in names))
    else:
        is_free = any(map(comes_with_torch, row.upgrade))  # a torchvision decides its torch
        locked = [pin for pin in pins if comes_with_torch(pin)]
        row = row.but(locked=[] if is_free else locked, keep=[p for p in pins if p not in locked])
    release = catalog.load().releases.get(row.torch or "")
    python = declared.python and (
        release.nearest_python(declared.python) if release else declared.python
    )
    return row.but(
        packages=packages,
        own=list(_own_lines(declared, code)),
        sources=_import_roots(declared, code),
        python=row.python or python or None,
    )


def _following_its_torch(row: Row, declared: Declared) -> Row:
    """torchvision and the like come only if the source has them, and the build stays its kind."""
    names = [
        name
        for name in map(name_of, declared.pins)
        if name in ("torchvision", "numpy", "setuptools")
    ]
    torch = next((pin for pin in declared.pins if pin.startswith("torch==")), None)
    if row.like or not torch:
        return row.but(companions=names if row.like else None)
    build = torch.partition("+")[2]
    device = "cpu" if build == "cpu" and row.device == "auto" and not row.wheel else row.device
    return row.but(companions=names, usual_build=build, device=device)


def _notes(row: Row, declared: Declared, root: Path) -> Iterator[str]:
    yield from declared.notes
    under_test = {*map(name_of, row.upgrade), *(["torch"] if row.torch else [])}
    pins = [pin for pin in declared.pins if name_of(pin) in under_test]
    pins = [pin for pin in pins if pin not in (*row.upgrade, f"torch=={row.torch}")]
    if pins and (declared.own or not row.like):
        yield f"{row.name} overrides the {listed(pins)} that the project would install."
    if row.commit and row.commit == git.commit_of(root, "HEAD") and git.has_edits(root):
        yield f"{row.ref} is checked as it was committed. The side `.` has your edits too."


def with_sides(matrix: Matrix) -> Matrix:
    root, for_tests = matrix.root, any(w.traits.is_suite for w in matrix.workloads)
    inventory = cache(lambda interpreter: installed_in(interpreter, root))
    are_versions = all(row.torch for row in matrix.rows)
    rows, notes = [], list(matrix.notes)
    for row in (_with_commit(row, root) for row in matrix.rows):
        code = code_of(row, root)
        if row.interpreter and any(other.like == row.interpreter for other in matrix.rows):
            row = row.but(sources=_import_roots(inventory(row.interpreter), code))
        elif row.like or row.project or row.ref:
            try:
                declared = inventory(row.like) if row.like else _of_project(row, root, for_tests)
            except UsageError as error:
                if row.like or not are_versions:
                    raise
                declared = Declared(python="", pins=[], notes=[f"The project is left out. {error}"])
            notes += _notes(row, declared, root)
            row = _taking_over(row, declared, code, for_tests)
            row = row if are_versions and not row.like else _following_its_torch(row, declared)
        elif for_tests and not row.ready_made:
            row = row.but(packages=[*row.packages, "pytest"])
        rows.append(row)
    return matrix.but(rows=rows, notes=list(dict.fromkeys(notes)))
