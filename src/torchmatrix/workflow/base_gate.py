"""Between two commits, the base's settings and workloads judge the branch."""

import contextlib
from pathlib import Path

from torchmatrix.basics import git, project, toml
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import listed
from torchmatrix.config import accepted, pyproject
from torchmatrix.config.load import DEFAULT_FILES, load, spec_of
from torchmatrix.config.matrix import Matrix, Row, Workload
from torchmatrix.config.naming import numbered
from torchmatrix.config.schema import MatrixSpec
from torchmatrix.config.settings import Acceptance
from torchmatrix.config.workloads import workloads_of
from torchmatrix.install.projects import code_of
from torchmatrix.records.run import Branch, Request
from torchmatrix.workflow.requests import NO_WORKLOAD
from torchmatrix.workflow.sides import with_commit

_JUDGING = ("gate", "margin", "repeats", "max_time", "timeout", "quick", "seed", "schedule")
_OF_PYTEST = ("conftest.py", "pytest.toml", ".ini", "setup.cfg")


def _declared(request: Request, matrix: Matrix, row: Row) -> tuple[MatrixSpec, list[Workload]]:
    """Reads the settings and workloads in this row's code, under the command line's options."""
    code, names = code_of(row, matrix.root), [request.file or ""]
    if "environments" in request.overrides:
        names = [pyproject.FILE]
    elif request.file in (usual := [*DEFAULT_FILES, pyproject.FILE]):  # the branch may move them
        names += usual
    file = next((code / name for name in names if (code / name).is_file()), None)
    try:
        spec, document = spec_of(file, {**request.overrides, "environments": {}})
        if "workloads" not in spec.model_fields_set:
            return spec, []
        with contextlib.suppress(UsageError):  # only the working folder has what git ignores
            return spec, workloads_of(spec, document, matrix.root, matrix.rows, [])
        return spec, workloads_of(spec, document, code, matrix.rows, [])
    except UsageError as error:
        raise UsageError(str(error).replace(f"{code}/", f"{row.ref}:" if row.ref else "")) from None


def _differing(old: Model, new: Model, prefix: str = "") -> list[str]:
    """Names the keys alone, since a value may be a secret."""
    return [f"{prefix}{key}" for key, value in new if value != getattr(old, key)]


def _joined(old: list[Workload], new: list[Workload]) -> tuple[list[Workload], dict[str, str]]:
    """Returns the base's workloads and the added ones, and what the branch did to the former."""
    lost = [w for w in old if not any(w == other.but(name=w.name) for other in new)]
    fresh = {w.name: w for w in new if not any(w == other.but(name=w.name) for other in old)}
    narrowed = {w.name: "drops it" for w in lost}
    for workload in (w for w in lost if w.name in fresh):
        keys = _differing(workload, fresh.pop(workload.name))
        narrowed[workload.name] = f"changes its {listed(keys)}"
    names = numbered([w.name for w in [*old, *fresh.values()]])
    return [w.but(name=n) for w, n in zip([*old, *fresh.values()], names, strict=True)], narrowed


def _pytest_settings(code: Path, workloads: list[Workload]) -> set[tuple[str, str]]:
    found = set()
    for file in project.files(code, [mount for w in workloads for mount in w.mounts]):
        with contextlib.suppress(UsageError, OSError, KeyError, TypeError):
            if file.name == pyproject.FILE:
                found.add((str(file), str(toml.read(code / file)["tool"]["pytest"])))
            elif file.name.endswith(_OF_PYTEST):
                found.add((str(file), (code / file).read_text(errors="replace")))
    return found


def _newly_accepted(base: Path, *folders: Path) -> list[Acceptance]:
    known = []
    with contextlib.suppress(UsageError):  # the branch may be mending that file
        known = [entry.but(origin="") for entry in accepted.read(base)]
    entries = accepted.latest(entry for folder in folders for entry in accepted.read(folder))
    return [entry for entry in entries if entry.but(origin="") not in known]


def judged_by_base(request: Request, file: Path | None, root: Path) -> tuple[Matrix, Branch | None]:
    """Loads the matrix. If its baseline is a commit, whatever decides a verdict is taken there."""
    names_sides = "environments" in request.overrides
    matrix = load(None if names_sides else file, root, request.overrides)
    base = next(with_commit(row, root) for row in matrix.rows if row.name == matrix.baseline)
    others = [with_commit(row, root) for row in matrix.rows if base.ref and row.ref != base.ref]
    if not others:
        return load(file, root, request.overrides), None
    # The working folder stands for the branch, unless that is one that is not checked out.
    tip = others[0] if names_sides and len(others) == 1 and others[0].commit else Row()
    if git.ask(root, "merge-base", "--is-ancestor", tip.commit or "HEAD", "HEAD") is not None:
        tip = Row()
    (old, theirs), (new, own) = (_declared(request, matrix, row) for row in (base, tip))
    # In a file with rows, what `defaults` installs is a part of those.
    running = {key: getattr(old.defaults, key) for key in ("env", "params", "device", "threads")}
    fixed = {key: getattr(old, key) for key in _JUDGING}
    fixed["defaults"] = old.defaults if names_sides else new.defaults.but(**running)
    matrix = load(file, root, request.overrides, **fixed)
    workloads, narrowed = _joined(theirs, own)
    if names_sides and not workloads:
        raise UsageError(NO_WORKLOAD)
    unused = [key for key in _differing(old, new) if key in _JUDGING and key != "gate"]
    unused += _differing(old.gate, new.gate, "gate.")
    unused += _differing(fixed["defaults"], new.defaults, "defaults.")
    suites = any(workload.in_a_check().traits.is_suite for workload in workloads)
    found = [_pytest_settings(code_of(row, root), workloads) for row in [base, *others] * suites]
    return matrix.but(workloads=workloads or matrix.workloads), Branch(
        base=base.ref or "",
        unused_settings=unused,
        narrowed=narrowed,
        accepted=_newly_accepted(code_of(base, root), root, code_of(tip, root)),
        added=[workload.name for workload in workloads[len(theirs) :]],
        pytest_settings=sorted({name for one in found for name, _ in one ^ found[0]}),
    )
