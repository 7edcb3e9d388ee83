"""Finds the file that names a project's packages, and makes the copies to build from."""

import os
import re
import shutil
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from torchmatrix.basics import git, paths, project, toml
from torchmatrix.basics.model import Model, content_key
from torchmatrix.basics.protocol import PROJECT
from torchmatrix.basics.text import decode
from torchmatrix.config.matrix import Resolver, Row
from torchmatrix.config.requirements import name_of
from torchmatrix.install import credentials

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_BESIDE = re.compile(r"(?<![\w./])(?:\.\./){1,2}\w[\w/-]*")
# The build adds files to such a package, so its sources cannot stand in for it.
_GENERATES = re.compile(r"Extension\(|maturin|scikit.build|mesonpy|version.file|write_to")


class Declared(Model):
    python: str
    pins: list[str]
    own: list[Path] = []
    """These are the folders of its own packages."""
    options: list[str] = []
    """These are its indexes, as a requirements file names them."""
    resolver: Resolver | None = None
    notes: list[str] = []

    @property
    def has_torch(self) -> bool:
        return "torch" in map(name_of, self.pins)


def is_a_package(folder: Path) -> bool:
    settings = toml.read(folder / "pyproject.toml")
    tools = settings.get("tool", {})
    switches = (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution"))
    if said := [tools[tool][key] for tool, key in switches if key in tools.get(tool, {})]:
        return bool(said[0])
    is_named = "project" in settings or "poetry" in tools
    return (folder / "setup.py").is_file() or (is_named and "build-system" in settings)


def _has_dependencies(settings: dict[str, Any]) -> bool:
    table = settings.get("project", {})
    is_dynamic = "dependencies" in table.get("dynamic", [])
    return bool(table.get("dependencies") or is_dynamic or "poetry" in settings.get("tool", {}))


def dependency_file(folder: Path) -> Path | None:
    """Finds the file that best says what the project in `folder` needs."""
    settings = toml.read(folder / "pyproject.toml")
    names = [*LOCKS] if settings else ["pylock.toml"]
    names += ["pyproject.toml"] * _has_dependencies(settings)
    names += ["requirements.txt", "setup.py", *["pyproject.toml"] * bool(settings.get("project"))]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def range_file(folder: Path) -> Path | None:
    """Finds the file with the versions that the project allows, as against those that it locks."""
    settings = toml.read(folder / "pyproject.toml")
    declares = _has_dependencies(settings)
    scripts = (file for name in ("setup.py", "setup.cfg") if (file := folder / name).is_file())
    requires = any("install_requires" in decode(file.read_bytes()) for file in scripts)
    names = ["pyproject.toml"] * declares + ["setup.py"] * requires
    names += ["requirements.in", "requirements.txt", "pyproject.toml", "setup.py"]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def requirement_files(folder: Path, file: Path, for_tests: bool) -> list[Path]:
    others = sorted(folder.glob("*requirements*.txt")) if for_tests else []
    return [file, *[other for other in others if re.search("test|dev", other.name)][-1:]]


def files_beside(folder: Path) -> list[Path]:
    """Lists the files of the packages beside it that it names, as in `-e ../lib`."""
    lists = [folder / "pyproject.toml", *folder.glob("*requirements*.txt")]
    texts = (decode(file.read_bytes()) for file in lists if file.is_file())
    names = {name for text in texts for name in _BESIDE.findall(text)}
    beside = [Path(name) for name in sorted(names) if is_a_package(folder / name)]
    return [top / file for top in beside for file in project.files(folder / top)]


def _files_to_build(folder: Path) -> list[Path]:
    if folder.is_relative_to(paths.cache("projects")):
        return [file.relative_to(folder) for file in sorted(folder.rglob("*"))]
    return [*project.files(folder), *files_beside(folder)]


def cached_copy(folder: Path) -> Path:
    """Returns a copy to build from. Its name follows its content."""
    files = [file for file in _files_to_build(folder) if (folder / file).is_file()]
    key = content_key("scrubbed", [(file, project.digest(folder / file)) for file in files])
    if not (place := paths.cache("projects") / f"source-{key}").exists():
        with paths.appearing(place) as top:
            (new := top / PROJECT).mkdir(parents=True)
            for file in files:
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(folder / file, new / file)
            credentials.scrub(top)
            # Where the version comes from git's tags, the usual tools fall back on this file.
            tag = git.ask(folder, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*") or "0.0"
            (new / ".git_archival.txt").write_text(f"node: {'0' * 40}\ndescribe-name: {tag}\n")
    return place / PROJECT


@lru_cache(maxsize=16)
def _scrubbed(folder: Path) -> Path:
    credentials.scrub(folder)
    return folder


def checkout(root: Path, commit: str) -> Path:
    """Gives that commit's files in the cache, without the credentials for packages."""
    return _scrubbed(git.checkout(root, commit))


def code_of(row: Row, root: Path) -> Path:
    """Returns the folder that stands in for the matrix's folder in this row."""
    if row.commit:
        return checkout(root, row.commit)
    folder = root / os.path.expanduser(row.project or "")
    return folder.resolve() if folder.is_dir() else root.resolve()


def import_root(package: Path) -> Path | None:
    """Returns the folder that an editable install of it would put on the path."""
    files = [package / name for name in ("setup.py", "pyproject.toml")]
    if any(_GENERATES.search(decode(file.read_bytes())) for file in files if file.is_file()):
        return None
    for folder in (package / name for name in ("src", "lib", "python")):
        if not (folder / "__init__.py").exists() and any(folder.rglob("*.py")):
            return folder
    return package


def folder_in(line: str, base: Path) -> Path | None:
    """Returns the local folder that a requirement names, if it does."""
    place = line.removeprefix("-e ").rpartition(" @ ")[2].partition("[")[0].strip()
    if place.startswith("file://"):
        place = unquote(urlsplit(place).path)
    is_local = place.startswith((".", "/")) and (base / place).is_dir()
    return Path(os.path.normpath(base / place)) if is_local else None
