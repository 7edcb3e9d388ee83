"""Installs a conda environment.yml with micromamba."""

import json
import os
import re
import shutil
from pathlib import Path

from torchmatrix.basics import locking, paths, progress
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import decode, one_line
from torchmatrix.config.matrix import Row
from torchmatrix.install import projects
from torchmatrix.install.tools import run

_OF_THE_PROJECT = re.compile(r"""(?m)^\s*-\s*["']?(-[erc]|--(editable|requirement)|\.|file:)""")
_PRINT_VARIABLES = "import json, os; print(); print(json.dumps(dict(os.environ)))"


def _micromamba(*args: str | Path, cwd: Path | None = None) -> str:
    if not (program := shutil.which("micromamba")):
        raise RowError("`micromamba` is not on PATH. Install it, or name an existing environment")
    # Beside the environments, so that installing is hard-linking.
    env = {**os.environ, "MAMBA_ROOT_PREFIX": str(paths.cache("conda")), "PYTHONNOUSERSITE": "1"}
    with locking.hold(paths.cache("conda") / "in-use.lock", None):  # it would refuse a second
        status, output = run([program, *map(str, args)], env, cwd=cwd)
    if status:
        start = re.search(r"(?mi)^\s*(error|critical)\b( libmamba|:)?", output)
        cause = re.sub("[├└│─]+", "", output[start.end() :] if start else output[-400:])
        raise RowError(f"micromamba failed: {one_line(cause, 400)}", output)
    return output


def _activation(folder: Path) -> dict[str, str]:
    """Returns the variables that the environment's own scripts and settings set."""
    if not (python := folder / "bin/python").exists():
        raise RowError("the environment has no Python. Add `python` to its dependencies")
    output = _micromamba("run", "--prefix", folder, python, "-c", _PRINT_VARIABLES)
    found: dict[str, str] = json.loads(output.strip().splitlines()[-1])
    own = found.keys() - {"PATH", "PWD", "OLDPWD", "SHLVL", "_", "MAMBA_ROOT_PREFIX"}
    return {name: found[name] for name in sorted(own) if found[name] != os.environ.get(name)}


def install(row: Row, root: Path) -> tuple[Path, dict[str, str]]:
    """Returns the environment's folder and its variables. The same file is only solved once."""
    code = projects.code_of(row, root)
    file = Path(os.path.normpath(code / (row.conda or "")))
    text = decode(file.read_bytes())
    if is_local := _OF_THE_PROJECT.search(text) and file.is_relative_to(code):
        file = projects.cached_copy(code) / file.relative_to(code)  # pip builds in that folder
    folder = paths.cache("environments") / f"conda-{content_key(text, is_local and file)}"
    done = folder / "conda-meta/installed-whole"  # a conda environment cannot be moved into place
    with locking.hold(folder.with_suffix(".lock"), None):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            with paths.scratch() as scratch, progress.task(f"{row.name}: installing {file.name}"):
                # micromamba writes beside the file, and reads only UTF-8.
                copy = (file.parent if is_local else Path(scratch)) / f"{folder.name}.yml"
                copy.write_text(text, "utf-8")
                _micromamba("create", "--yes", "--prefix", folder, "--file", copy, cwd=copy.parent)
            done.touch()
    return folder, _activation(folder)
