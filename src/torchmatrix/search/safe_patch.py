"""Writes the patch that gives the candidate's files a set of packages that has passed."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.summary import Culprit
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.basics.text import listed
from torchmatrix.config.matrix import Origin
from torchmatrix.config.requirements import name_of
from torchmatrix.install import pins, projects
from torchmatrix.install.projects import code_of
from torchmatrix.search import draft
from torchmatrix.search.declarations import Declarations
from torchmatrix.search.sides import Side, pins_of
from torchmatrix.workflow.setup import Setup
from torchmatrix.workflow.sides import declaring_file, of_project


def _file(setup: Setup, new: Side) -> Path:
    """Finds the file that names the candidate's packages, from the top of its code."""
    given = setup.request.overrides.get("defaults", {}).get("requirements", [])
    code, file = code_of(new.row, setup.root), declaring_file(new.row, setup.root)
    file = code / given[0] if given and not (file and new.row.project) else file
    if not (found := Path(os.path.normpath(file or code / "requirements.txt"))).is_relative_to(
        code
    ):
        raise TorchmatrixError(f"{found} lies outside the project")
    return found.relative_to(code)


def _public(side: Side, name: str) -> str:
    return (side.version(name) or "").partition("+")[0]


def made(
    setup: Setup,
    ends: tuple[Side, Side],
    safe: Side,
    culprits: list[Culprit],
    passes: Callable[[Side], bool],
) -> bytes:
    """Raises TorchmatrixError if the patched files would install a set that does not pass."""
    (old, new), candidate = ends, setup.plan.rows[-1]
    if new.row.ready_made:
        raise TorchmatrixError(f"{candidate.name} installs its packages in its own way")
    held: dict[str, str] = {culprit.package: culprit.bound for culprit in culprits}
    is_declared = not (candidate.upgrade or candidate.torch or candidate.interpreter)
    asked = {*map(name_of, candidate.upgrade), *["torch"] * bool(candidate.torch)}
    asked = {*old.differing(safe)} if candidate.interpreter else asked
    changed = {*safe.differing(new if is_declared else old), *held, *asked}
    wanted = {name: safe.packages.get(name) for name in sorted(changed)}
    for_tests = any(workload.traits.is_suite for workload in setup.workloads)
    with draft.of(new, setup) as copy:
        file = copy.folder / _file(setup, new)
        Declarations(copy, wanted, held, new.row.python or "", {*held, *asked}).write(
            file, for_tests
        )
        named = file.parent if file == projects.dependency_file(file.parent) else file
        row = new.row.but(project=str(named), ref=None, commit=None, interpreter=None)
        declared = of_project(row, setup.root, for_tests)
        origins = declared.resolver.origins if declared.resolver else {}
        own = pins_of(
            {
                line: origins.get(name_of(line), Origin(version=pins.version_of(line)))
                for line in declared.pins
            }
        )
        installed = replace(safe, packages={**safe.packages, **own})
        moved = {n for n in installed.differing(safe) if _public(installed, n) != _public(safe, n)}
        if loose := sorted(
            name for name in held if name in moved or (wanted[name] and name not in own)
        ):
            raise TorchmatrixError(f"{file.name} could not be made to hold {listed(loose)}")
        # Files that pin nothing leave the other packages free, as they did before.
        if moved and (is_declared or file.name in projects.LOCKS) and not passes(installed):
            raise TorchmatrixError("the patched files install other versions, which fail")
        return copy.patch()
