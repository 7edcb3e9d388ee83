"""Fills in the rows that take their packages from a project, a commit or an existing environment.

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
from torchmatrix.config.matrix import Matrix, Resolver, Row
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.config.rows import is_overridden
from torchmatrix.engines.venv import find_interpreter
from torchmatrix.facts import catalog
from torchmatrix.install import projects
from torchmatrix.install.invocation import INDEX_SETTINGS
from torchmatrix.install.pins import version_of
from torchmatrix.install.projects import Declared, code_of
from torchmatrix.install.reader import Reader
from torchmatrix.install.tools import run
from torchmatrix.workflow import definitions

_COMPANIONS = ("torchvision", "numpy", "setuptools")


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
    lines = [line for line in found["packages"] if name_of(line) != "torchmatrix"]
    folders = {line: projects.folder_in(line, root) for line in lines}
    return Declared(
        python=catalog.minor(found["python"]),
        pins=[line for line, folder in folders.items() if not folder],
        own=list(filter(None, folders.values())),
    )


def with_commit(row: Row, root: Path) -> Row:
    if row.ref and not (commit := git.commit_of(root, row.ref)):
        raise UsageError(f"{row.origin}: git knows no `{row.ref}` in {root}. Fetch it first.")
    return row.but(commit=commit) if row.ref else row


def declaring_file(row: Row, root: Path) -> Path | None:
    code = code_of(row, root)
    named = (code if row.ref else root.resolve()) / os.path.expanduser(row.project or "")
    if not named.exists():
        raise UsageError(f"{row.origin}: there is no {row.project}. Paths start at {root}.")
    named = Path(os.path.normpath(named))
    if row.resolution and (named.is_dir() or named == projects.dependency_file(named.parent)):
        return projects.range_file(named if named.is_dir() else named.parent)
    file = projects.dependency_file(named) if named.is_dir() else named
    if named.name == "pyproject.toml":  # Poetry and PDM install from the lock beside it
        locks = (named.with_name(name) for name in ("poetry.lock", "pdm.lock"))
        file = next(filter(Path.is_file, locks), file)
    return file


def of_project(row: Row, root: Path, for_tests: bool) -> Declared:
    code, file = code_of(row, root), declaring_file(row, root)
    if not file and (row.packages or row.torch):
        return Declared(python=row.python or "", pins=[])
    if not file:
        raise UsageError(
            f"{row.ref or row.project} has no uv.lock, pylock.toml, pyproject.toml or "
            "requirements.txt that names its packages. Name them with --with or -r."
        )
    usual = projects.range_file if row.resolution else projects.dependency_file
    is_a_projects = file.is_relative_to(code) and file == usual(file.parent)
    folder = file.parent if is_a_projects else code
    reader = Reader(folder, file, row, root, for_tests)
    top = project.workspace_of(folder) if is_a_projects and not row.resolution else None
    if top and top.is_relative_to(code):
        reader = Reader(top, top / "uv.lock", row, root, for_tests, member=folder)
    try:
        return reader.declared()
    except (RowError, ValueError, KeyError, TypeError, AttributeError) as error:
        name = f"{row.ref}:{file.relative_to(code)}" if row.ref else os.path.relpath(file)
        raise UsageError(f"{name}: its packages cannot be read: {error}. Correct it.") from None


def _with_sources(installed: Declared, row: Row, root: Path, for_tests: bool) -> Declared:
    """An environment does not record where its packages came from, so its project is asked."""
    if row.torch and not installed.has_torch:
        raise UsageError(
            f"--from: {find_interpreter(row.like or '', root)} has no torch. Activate the "
            "environment that you work in, or name it or a version with --from."
        )
    if not projects.dependency_file(root):
        return installed
    try:
        declared = of_project(row.but(project=None, python=installed.python), root, for_tests)
    except UsageError:
        return installed
    resolver = declared.resolver or Resolver()
    versions = {name_of(pin): version_of(pin) for pin in installed.pins}
    origins = {n: o for n, o in resolver.origins.items() if o.version == versions.get(n)}
    resolver = resolver.but(
        settings={key: value for key, value in resolver.settings.items() if key in INDEX_SETTINGS},
        explicit={
            n: url
            for n, url in resolver.explicit.items()
            if n in origins or not comes_with_torch(n)
        },
        origins=origins,
        is_pip=True,
    )
    return installed.but(options=declared.options, resolver=resolver)


def _resolver_for(row: Row, resolver: Resolver) -> Resolver:
    """Drops the project's limits on what is under test, which the row overrides like its pins."""
    settings = dict(resolver.settings)
    for key in settings.keys() & {"override-dependencies", "constraint-dependencies"}:
        kept = [x for x in settings[key] if not (isinstance(x, str) and is_overridden(row, x))]
        # What the project forced on other packages' requirements stays forced, at the new version.
        forced = {name_of(x) for x in settings[key] if x not in kept and "override" in key}
        moved = [*row.upgrade, *([] if row.torch in (None, "nightly") else [f"torch=={row.torch}"])]
        settings[key] = kept + [spec for spec in moved if name_of(spec) in forced]
    given = {name_of(line) for line in row.packages if name_of(line) != line}
    origins = {name: origin for name, origin in resolver.origins.items() if name not in given}
    return resolver.but(settings=settings, origins=origins)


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
        tied = declared.resolver.explicit if declared.resolver else {}
        followers = {"torchaudio", *filter(comes_with_torch, tied)} - {"torch", "torchvision"}
        row = row.but(keep=pins + sorted(followers & names))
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
        resolver=declared.resolver and _resolver_for(row, declared.resolver),
        own=list(_own_lines(declared, code)),
        sources=_import_roots(declared, code),
        python=row.python or python or None,
    )


def _with_companions(row: Row, declared: Declared) -> Row:
    """torchvision and the like come only if the source has them."""
    names = [name for name in map(name_of, declared.pins) if name in _COMPANIONS]
    return row.but(companions=names) if row.like or declared.resolver else row


def as_installed(row: Row, root: Path) -> Row:
    """Turns the row of an existing environment into one that installs the same packages."""
    installed, row = (
        installed_in(row.interpreter or "", root),
        row.but(interpreter=None, torch=None),
    )
    return _taking_over(row, _with_sources(installed, row, root, False), code_of(row, root), False)


def with_pins(row: Row, pins: list[str]) -> Row:
    """Gives a row whose code is settled these packages, under its `torch` and `upgrade`."""
    declared = Declared(python=row.python or "", pins=pins, resolver=row.resolver)
    names = [name for name in map(name_of, pins) if name in _COMPANIONS]
    taken = _taking_over(row, declared, Path(), False)
    return taken.but(own=row.own, sources=row.sources, companions=names)


def _following_its_torch(row: Row, declared: Declared) -> Row:
    """The build of torch stays of the project's kind."""
    torch = next((pin for pin in declared.pins if pin.startswith("torch==")), None)
    if row.like or not torch:
        return row
    build = torch.partition("+")[2]
    device = "cpu" if build == "cpu" and row.device == "auto" and not row.wheel else row.device
    return row.but(usual_build=build, device=device)


def _notes(row: Row, declared: Declared, root: Path) -> Iterator[str]:
    yield from declared.notes
    under_test = {*map(name_of, row.upgrade), *(["torch"] if row.torch else [])}
    pins = [pin for pin in declared.pins if name_of(pin) in under_test]
    pins = [pin for pin in pins if pin not in (*row.upgrade, f"torch=={row.torch}")]
    if pins and (declared.own or not row.like):
        yield f"{row.name} overrides the {listed(pins)} that the project would install."
    if row.commit and row.commit == git.commit_of(root, "HEAD") and git.has_edits(root):
        yield f"{row.ref} is checked as it was committed. The side `.` has your edits too."


def _from_its_source(row: Row, declared: Declared, matrix: Matrix, for_tests: bool) -> Row:
    are_versions = all(other.torch for other in matrix.rows)
    has_builtins = any(workload.builtin for workload in matrix.workloads)
    row = _taking_over(row, declared, code_of(row, matrix.root), for_tests)
    row = row if are_versions else _following_its_torch(row, declared)
    # The built-ins may import all three companions.
    return (
        row if are_versions and has_builtins and not row.like else _with_companions(row, declared)
    )


def with_sides(matrix: Matrix) -> Matrix:
    root, for_tests = matrix.root, any(w.traits.is_suite for w in matrix.workloads)
    inventory = cache(lambda interpreter: installed_in(interpreter, root))
    rows, notes = [], list(matrix.notes)
    for row in (with_commit(row, root) for row in matrix.rows):
        if row.dockerfile or row.conda:
            row = definitions.with_context(row, root)
        elif row.interpreter and any(other.like == row.interpreter for other in matrix.rows):
            row = row.but(sources=_import_roots(inventory(row.interpreter), code_of(row, root)))
        elif row.like or row.project or row.ref or row.resolution:
            try:
                if row.like:
                    declared = _with_sources(inventory(row.like), row, root, for_tests)
                else:
                    declared = of_project(row, root, for_tests)
            except UsageError as error:
                if row.resolution and declaring_file(row, root):  # the other ends still count
                    rows.append(row.but(unresolved=str(error)))
                    continue
                if row.like or not all(other.torch for other in matrix.rows):
                    raise
                declared = Declared(python="", pins=[], notes=[f"The project is left out. {error}"])
            notes += _notes(row, declared, root)
            row = _from_its_source(row, declared, matrix, for_tests)
        elif for_tests and not row.ready_made:
            row = row.but(packages=[*row.packages, "pytest"])
        rows.append(row)
    base = next(row for row in rows if row.name == matrix.baseline)
    rows = [row.but(redefined=definitions.changed(base, row, root)) for row in rows]
    return matrix.but(rows=rows, notes=list(dict.fromkeys(notes)))
