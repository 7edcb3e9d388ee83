"""What a project asks to have installed. uv reads its files in a copy, since it writes there."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from torchmatrix.basics import git, locking, paths, project, toml
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import Model, content_key
from torchmatrix.basics.protocol import PROJECT
from torchmatrix.basics.text import decode, listed, suggestion
from torchmatrix.config.matrix import Row
from torchmatrix.config.requirements import name_of
from torchmatrix.install import indexes
from torchmatrix.install.locks import entries
from torchmatrix.install.uv import find_python, uv

_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.9", "3.14", "3.8")
_FOR_TESTS = ("test", "tests", "testing")
_OTHER_LOCKS = ("poetry.lock", "pdm.lock")
_BESIDE = re.compile(r"(?<![\w./])(?:\.\./){1,2}\w[\w/-]*")
# The build adds files to such a package, so its sources cannot stand in for it.
_GENERATES = re.compile(r"Extension\(|maturin|scikit.build|mesonpy|version.file|write_to")


class Declared(Model):
    python: str
    pins: list[str]
    own: list[Path] = []
    """The folders of its own packages."""
    options: list[str] = []
    """Its indexes, as a requirements file names them."""
    notes: list[str] = []


def _is_a_package(folder: Path) -> bool:
    settings = toml.read(folder / "pyproject.toml")
    is_named = "project" in settings or "poetry" in settings.get("tool", {})
    return (folder / "setup.py").is_file() or (is_named and "build-system" in settings)


def dependency_file(folder: Path) -> Path | None:
    """The file that best says what the project in `folder` needs."""
    settings = toml.read(folder / "pyproject.toml")
    table = settings.get("project", {})
    declares = table.get("dependencies") or "dependencies" in table.get("dynamic", [])
    names = ["uv.lock"] if settings else []
    names += ["pylock.toml"]
    names += ["pyproject.toml"] if declares or "poetry" in settings.get("tool", {}) else []
    names += ["requirements.txt", "setup.py", *(["pyproject.toml"] if table else [])]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _files_to_build(folder: Path) -> list[Path]:
    """With those of the packages beside it that it names, as in `-e ../lib`."""
    if folder.is_relative_to(paths.cache("projects")):
        return [file.relative_to(folder) for file in sorted(folder.rglob("*"))]
    lists = [folder / "pyproject.toml", *folder.glob("*requirements*.txt")]
    texts = (decode(file.read_bytes()) for file in lists if file.is_file())
    names = {name for text in texts for name in _BESIDE.findall(text)}
    beside = [Path(name) for name in sorted(names) if _is_a_package(folder / name)]
    return [top / file for top in (Path(), *beside) for file in project.files(folder / top)]


def cached_copy(folder: Path) -> Path:
    """To build from. Its name follows its content."""
    files = [file for file in _files_to_build(folder) if (folder / file).is_file()]
    key = content_key([(file, project.digest(folder / file)) for file in files])
    if not (place := paths.cache("projects") / f"source-{key}").exists():
        with paths.appearing(place) as top:
            (new := top / PROJECT).mkdir(parents=True)
            for file in files:
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(folder / file, new / file)
            # Where the version comes from git's tags, the usual tools fall back on this file.
            tag = git.ask(folder, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*") or "0.0"
            (new / ".git_archival.txt").write_text(f"node: {'0' * 40}\ndescribe-name: {tag}\n")
    return place / PROJECT


def import_root(package: Path) -> Path | None:
    """The folder that an editable install of it would put on the path."""
    files = [package / name for name in ("setup.py", "pyproject.toml")]
    if any(_GENERATES.search(decode(file.read_bytes())) for file in files if file.is_file()):
        return None
    for folder in (package / name for name in ("src", "lib", "python")):
        if not (folder / "__init__.py").exists() and any(folder.rglob("*.py")):
            return folder
    return package


def folder_in(line: str, base: Path) -> Path | None:
    """The local folder that a requirement names, if it does."""
    place = line.removeprefix("-e ").rpartition(" @ ")[2].partition("[")[0].strip()
    if place.startswith("file://"):
        place = unquote(urlsplit(place).path)
    is_local = place.startswith((".", "/")) and (base / place).is_dir()
    return Path(os.path.normpath(base / place)) if is_local else None


def _pylock_lines(file: Path) -> Iterator[str]:
    """uv installs such a file, but does not convert it."""
    for package in toml.read(file).get("packages", []):
        name, vcs, archive = package["name"], package.get("vcs"), package.get("archive", {})
        if "directory" in package:
            line = f"./{package['directory']['path']}"
        elif vcs:
            line = f"{name} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}"
        elif archive:
            line = f"{name} @ {archive.get('url') or (file.parent / archive['path']).as_uri()}"
        else:
            line = f"{name}=={package['version']}"
        yield " ; ".join(filter(None, [line, package.get("marker")]))
        yield from [f"--extra-index-url {package['index']}"] if "index" in package else []


@dataclass(frozen=True)
class Reader:
    folder: Path
    """The project's."""
    file: Path
    row: Row
    for_tests: bool
    member: Path | None = None
    """The project's, if `folder` is that of its uv workspace."""

    @cached_property
    def settings(self) -> dict[str, Any]:
        return toml.read((self.member or self.folder) / "pyproject.toml")

    @cached_property
    def copy(self) -> Path:
        return cached_copy(self.folder)

    @cached_property
    def python(self) -> str:
        chosen = self.folder / ".python-version"
        named = (
            re.findall(r"(?m)^\D*(3\.\d+)", decode(chosen.read_bytes())) if chosen.is_file() else []
        )
        allowed = SpecifierSet(self.settings.get("project", {}).get("requires-python", ""))
        fitting = [minor for minor in _PYTHONS if f"{minor}.99" in allowed or minor in allowed]
        return self.row.python or [*named, *fitting, _PYTHONS[0]][0]

    def _parts(self) -> list[str]:
        """uv's options for the extras and groups, with those that tests need."""
        extras = self.settings.get("project", {}).get("optional-dependencies", {})
        groups = self.settings.get("dependency-groups", {})
        for name in (name for name in self.row.groups if name not in groups):
            raise RowError(f"there is no group `{name}`. {suggestion(name, groups)}".rstrip("."))
        usual = [*_FOR_TESTS] if self.for_tests else []
        usual += ["dev"] if usual and not {*usual} & {*extras, *groups} else []
        return [
            *(
                f"--extra={name}"
                for name in [*self.row.extras, *filter(extras.__contains__, usual)]
            ),
            *(
                f"--group={name}"
                for name in [*self.row.groups, *filter(groups.__contains__, usual)]
            ),
        ]

    def _uv(self, *args: str | Path, known: str = "") -> list[str]:
        """uv holds on to the `known` versions, where it can."""
        (output := self.copy.with_suffix(".txt")).write_text(known)
        usual = [
            "--quiet",
            "--no-header",
            "--no-annotate",
            "--python",
            str(find_python(self.python)),
        ]
        variables = indexes.uv_variables(self.row, self.folder, None)
        if args[0] == "export":  # other settings than it was made with would make any lock stale
            variables = {k: v for k, v in variables.items() if not re.search("LINKS|STRATEGY", k)}
        uv(*args, *usual, "--directory", self.copy, "-o", output, variables=variables)
        return entries(output.read_text())

    def _export(self, notes: list[str]) -> list[str]:
        export = ["export", "--no-hashes", *self._parts()]
        export += ["--package", self.settings["project"]["name"]] if self.member else []
        shutil.copyfile(self.file, self.copy / "uv.lock")
        if self.file != self.folder / "uv.lock":
            return self._uv(*export, "--frozen")
        try:
            fresh = self._uv(*export)
        except RowError as error:
            notes.append(
                f"uv.lock is used as it is. uv could not check that it is current: {error}"
            )
            return self._uv(*export, "--frozen")
        finally:
            shutil.copyfile(self.file, self.copy / "uv.lock")
        locked = {(p["name"], p.get("version")) for p in toml.read(self.file).get("package", [])}
        pins = (re.match(r"([\w.-]+)==(\S+)", line) for line in fresh)
        if moved := [pin[0] for pin in pins if pin and pin.groups() not in locked]:
            notes.append(f"uv.lock is behind pyproject.toml, so these were taken: {listed(moved)}.")
        return fresh

    def _compile(self) -> list[str]:
        others = (toml.read(self.folder / name).get("package", []) for name in _OTHER_LOCKS)
        known = "".join(f"{p['name']}=={p['version']}\n" for lock in others for p in lock)
        is_inside = self.file.is_relative_to(self.folder)
        files = [self.file.relative_to(self.folder) if is_inside else self.file]
        if self.file.suffix != ".txt":
            files += [Path(part) for part in self._parts()]
        elif self.for_tests:
            names = (
                p.relative_to(self.folder) for p in sorted(self.folder.glob("*requirements*.txt"))
            )
            files += [name for name in names if re.search("test|dev", name.name)][-1:]
        command = ["pip", "compile", *map(str, files), "--emit-index-url", "--emit-find-links"]
        try:
            return self._uv(*command, known=known)
        except RowError:
            if not self.row.torch:
                raise
        # Its own pin of torch cannot be met here, and the row replaces it anyway.
        (free := self.copy.with_suffix(".in")).write_text("torch\ntorchvision\ntorchaudio\n")
        return self._uv(*command, "--override", free, known=known)

    def _indexes(self) -> Iterator[str]:
        tools = toml.read(self.folder / "pyproject.toml").get("tool", {})
        settings = toml.read(self.folder / "uv.toml") or tools.get("uv", {})
        for index in settings.get("index", []):
            option = "--index-url" if index.get("default") else "--extra-index-url"
            url = index["url"] if "://" in index["url"] else self.folder / index["url"]
            yield f"{'--find-links' if index.get('format') == 'flat' else option} {url}"
        yield from (f"--extra-index-url {url}" for url in settings.get("extra-index-url", []))
        yield from [f"--index-url {settings['index-url']}"] if "index-url" in settings else []

    def _applies(self, marker: str) -> bool:
        python = {"python_version": self.python, "python_full_version": f"{self.python}.99"}
        chosen = {"extras": {*self.row.extras}, "dependency_groups": {*self.row.groups, "default"}}
        return not marker or Marker(marker).evaluate({**python, **chosen})

    def _read(self) -> Declared:
        notes: list[str] = []
        if self.file.suffix == ".lock":
            lines = self._export(notes)
        elif self.file.name.startswith("pylock"):
            lines = list(_pylock_lines(self.file))
        else:
            lines = self._compile()
        split = (line.partition(" ; ") for line in lines)
        lines = [line.strip() for line, _, marker in split if self._applies(marker)]
        for ours, theirs in zip(
            (self.copy, *self.copy.parents[:2]), (self.folder, *self.folder.parents), strict=False
        ):
            lines = [line.replace(ours.as_uri(), theirs.as_uri()) for line in lines]
        options = [line for line in lines if line[:2] == "--" and indexes.is_the_projects(line)]
        folders = {line: folder_in(line, self.folder) for line in lines if line[:2] != "--"}
        own = [
            *filter(None, folders.values()),
            *filter(_is_a_package, [self.member or self.folder]),
        ]
        pins = [line for line, folder in folders.items() if not folder]
        return Declared(
            python=self.python,
            pins=[
                (self.folder / pin).as_uri() if not name_of(pin) and pin[0] == "." else pin
                for pin in pins
            ],
            own=list(dict.fromkeys(own)),
            options=list(dict.fromkeys([*options, *self._indexes()])),
            notes=notes,
        )

    def declared(self) -> Declared:
        """Kept, so that the sides of a check agree, and a later check needs no network."""
        choices = (self.python, self.row.extras, self.row.groups, self.for_tests)
        where = (self.folder, self.member, self.copy, self.file, project.digest(self.file))
        kept = paths.cache("facts") / f"{content_key(where, choices, indexes.default_index())}.side"
        with locking.hold(self.copy.with_suffix(".lock"), None):
            if not kept.exists():
                paths.write_whole(kept, self._read().model_dump_json())
        return Declared.model_validate_json(kept.read_text())
