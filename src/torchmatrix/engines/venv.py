"""Runs uv environments, and Pythons that exist already, on this machine as they are."""

import os
import shutil
from pathlib import Path

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.engines import isolation
from torchmatrix.engines.base import Environment, Launch, Pins, Pipe
from torchmatrix.engines.process import ProcessPipe
from torchmatrix.install import conda
from torchmatrix.install.environments import install
from torchmatrix.install.locks import Target
from torchmatrix.install.uv import find_python
from torchmatrix.plan.rows import PlannedRow


def find_interpreter(name: str, root: Path) -> str:
    """Finds the Python that `name` means. Links are not followed, as they lead out of a venv."""
    if name == "current":
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        on_path = shutil.which("python") or shutil.which("python3") or "python"
        name = os.environ.get("TORCHMATRIX_CURRENT") or active or on_path
    path = root / os.path.expanduser(name)
    if (path / "bin/python").exists():
        path /= "bin/python"
    found = shutil.which(path) or shutil.which(name if os.sep not in name else path)
    if not found:
        raise RowError(
            f"there is no Python at {name}. Name an interpreter or a virtual environment"
        )
    return os.path.abspath(found)


class VenvEngine:
    name = "venv"

    def __init__(self, root: Path) -> None:
        self.root = root

    def prepare(self, row: PlannedRow, pins: Pins) -> Environment:
        notes = isolation.notes()
        if row.interpreter:
            python = find_interpreter(row.interpreter, self.root)
            return Environment(
                engine=self.name, key=content_key(python), python=python, mutable=True, notes=notes
            )
        if row.conda:
            return self._of_conda(row, pins).but(notes=notes)
        target = Target(find_python(row.python or ""))
        installed = install(row, self.root, target, pins.lock)
        return Environment(
            engine=self.name,
            key=installed.folder.name,
            python=f"{installed.folder}/bin/python",
            lock=installed.lock,
            folders=installed.folders,
            notes=notes,
        )

    def _of_conda(self, row: PlannedRow, pins: Pins) -> Environment:
        folder, variables = conda.install(row, self.root)
        own = Environment(
            engine=self.name, key=folder.name, python=f"{folder}/bin/python", variables=variables
        )
        if not row.locked:
            return own
        installed = install(row, self.root, Target(Path(own.python or "")), pins.lock)
        return own.but(
            key=content_key(own.key, installed.folder.name),
            overlay=f"{installed.folder}/lib/python{row.python}/site-packages",
            lock=installed.lock,
            folders=installed.folders,
        )

    def locate(self, name: str, path: Path) -> str:
        return str(path)

    def start(self, environment: Environment, launch: Launch) -> Pipe:
        home = paths.cache("homes") / environment.key
        env = {
            "USER": str(os.getuid()),
            "HOME": str(home),
            **{k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "PYTHONHOME")},
            **environment.variables,
            **isolation.variables(home, environment.mutable, launch),
        }
        argv = [environment.python or "", "-E", str(launch.inputs["bench"]), "supervisor"]
        return ProcessPipe(argv, env)

    def close(self) -> None:
        pass
