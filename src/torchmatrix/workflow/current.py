"""Candidates that differ from an existing environment in torch, and in as little else as can be."""

import json

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError, UsageError
from torchmatrix.basics.text import one_line
from torchmatrix.config.matrix import Matrix, Row
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.engines.venv import find_interpreter
from torchmatrix.facts import catalog
from torchmatrix.install.tools import run


def _inventory(baseline: Row, matrix: Matrix) -> tuple[str, list[str]]:
    try:
        python = find_interpreter(baseline.interpreter or "", matrix.root)
    except RowError as error:
        raise UsageError(f"--from: {error}.") from None
    status, output = run([python, str(paths.shipped("bench")), "inventory"])
    if status:
        raise UsageError(
            f"--from: {python} is not a working Python 3.8+: {one_line(output[-200:])}"
        )
    found = json.loads(output.strip().splitlines()[-1])
    if not found["torch"]:
        raise UsageError(
            f"--from: {python} has no torch. Activate the environment that you work in, "
            "or name it or a version with --from."
        )
    return found["python"], found["packages"]


def with_current_packages(matrix: Matrix) -> Matrix:
    baseline, *others = matrix.rows
    python, packages = _inventory(baseline, matrix)
    rows = [baseline]
    for row in others:
        release = catalog.load().releases.get(row.torch or "")
        own = {"torchmatrix", *map(name_of, row.packages)}
        keep = [
            line
            for line in packages
            if name_of(line) == "torchaudio" or not (comes_with_torch(line) or name_of(line) in own)
        ]
        nearest = release.nearest_python(python) if release else catalog.minor(python)
        rows.append(row if row.ready_made else row.but(keep=keep, python=row.python or nearest))
    return matrix.but(rows=rows)
