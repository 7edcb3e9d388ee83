"""Works out what a project's own tool would install. uv gets a copy, since it writes there."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torchmatrix.basics import locking, paths, project, toml
from torchmatrix.basics.data import map_leaves
from torchmatrix.basics.errors import RowError, UsageError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.protocol import PROJECT
from torchmatrix.basics.text import decode, listed
from torchmatrix.config.matrix import Resolver, Row
from torchmatrix.config.requirements import INDEX_OPTIONS, Requirements, name_of
from torchmatrix.facts import host
from torchmatrix.install import floors, indexes, locks, pins, poetry, projects, pylock, selection
from torchmatrix.install.credentials import Credentials
from torchmatrix.install.invocation import SETTINGS
from torchmatrix.install.pdm import PdmProject
from torchmatrix.install.pins import Packages
from torchmatrix.install.poetry import PoetryProject
from torchmatrix.install.projects import Declared
from torchmatrix.install.selection import Selection
from torchmatrix.install.uv import find_python, uv

_PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.9", "3.14", "3.8")


@dataclass(frozen=True)
class Reader:
    folder: Path
    """This is the project's folder, or that of its uv workspace."""
    file: Path
    row: Row
    root: Path
    """The row's paths start here."""
    for_tests: bool
    member: Path | None = None
    """This is the project's folder, if `folder` is that of its uv workspace."""

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return toml.read((self.member or self.folder) / "pyproject.toml")

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials.of(self.row, self.root)

    @cached_property
    def tool(self) -> str:
        """This names the installer whose rules apply: `uv`, `poetry`, `pdm` or `pip`."""
        if self.file.suffix == ".lock":
            facts = toml.read(self.file).get("metadata", {})
            return (
                "poetry" if "content-hash" in facts else "pdm" if "content_hash" in facts else "uv"
            )
        tools = self.pyproject.get("tool", {}) if self.file.suffix == ".toml" else {}
        is_others = "poetry" in tools or tools.get("pdm", {}).keys() - {"version", "build"}
        if self.file.name == "pyproject.toml" and "uv" not in tools and is_others:
            return "poetry" if "poetry" in tools else "pdm"
        has_settings = self.file.suffix == ".toml" and (self.folder / "uv.toml").exists()
        return "uv" if "uv" in tools or has_settings else "pip"

    @cached_property
    def python(self) -> str:
        chosen = self.folder / ".python-version"
        named = (
            re.findall(r"(?m)^\D*(3\.\d+)", decode(chosen.read_bytes())) if chosen.is_file() else []
        )
        of_poetry = self.pyproject.get("tool", {}).get("poetry", {}).get("dependencies", {})
        limits = [self.pyproject.get("project", {}).get("requires-python"), of_poetry.get("python")]
        fitting = [
            minor
            for minor in _PYTHONS
            for patch in range(30)
            if all(poetry.allows(limit, f"{minor}.{patch}") for limit in limits if limit)
        ]
        return self.row.python or [*named, *fitting, _PYTHONS[0]][0]

    def _uv(self, copy: Path, *args: str | Path, variables: dict[str, str]) -> None:
        variables = self.credentials.revealed_in(variables)
        files = [copy / name for name in ("pyproject.toml", "uv.toml")] + [*copy.rglob("*.txt")]
        texts = [decode(f.read_bytes()) for f in files if f.is_file() and f.stat().st_size < 1e6]
        options = self.credentials.options([*map(indexes.expanded, texts), *variables.values()])
        options += ["--quiet", "--no-header", "--python", str(find_python(self.python))]
        uv(*args, *options, "--directory", copy, variables=variables)

    def _export(self, copy: Path, chosen: Selection, row: Row, notes: list[str]) -> Packages:
        output = copy / "pylock.exported.toml"
        export: list[str | Path] = ["export", "-o", output, *_options(chosen)]
        export += ["--package", self.pyproject["project"]["name"]] if self.member else []
        variables = indexes.network_variables()

        def attempt(*options: str) -> Packages:
            (copy / "uv.lock").write_text(self.credentials.restored(self.file.read_text()))
            self._uv(copy, *export, *options, variables=variables)
            return pylock.read(output, chosen)

        if self.file != self.folder / "uv.lock":
            return attempt("--frozen")
        with contextlib.suppress(RowError):
            return attempt("--locked", "--offline")
        # Only a lock that has to change needs an index, which pip's settings alone may name.
        if mirror := indexes.uv_variables(row, self.folder, None).get("UV_DEFAULT_INDEX"):
            variables["UV_DEFAULT_INDEX"] = mirror
        try:
            fresh = attempt()
        except RowError as error:
            notes.append(
                f"uv.lock is used as it is. uv could not check that it is current: {error}"
            )
            return attempt("--frozen")
        locked = {(p["name"], p.get("version")) for p in toml.read(self.file).get("package", [])}
        versions = ((line, origin.version) for line, origin in fresh.items() if origin.version)
        if moved := [line for line, version in versions if (name_of(line), version) not in locked]:
            notes.append(f"uv.lock is behind pyproject.toml, so these were taken: {listed(moved)}.")
        return fresh

    def _requirement_files(self) -> list[Path]:
        return projects.requirement_files(self.folder, self.file, self.for_tests)

    @cached_property
    def requirements(self) -> Requirements:
        """uv does not pass on the options, hashes and constraints of requirements files."""
        flat = Requirements(self.folder)
        for file in self._requirement_files() if self.file.suffix in (".txt", ".in") else []:
            with contextlib.suppress(UsageError):  # uv gives the error, if it is one
                flat.read(file, flat.packages)
        return flat

    def _in_copy(self, file: Path) -> Path:
        return file.relative_to(self.folder) if file.is_relative_to(self.folder) else file

    def _index_variables(self, row: Row) -> dict[str, str]:
        strategy = {} if self.tool == "uv" else {"UV_INDEX_STRATEGY": indexes.pip_strategy()}
        return indexes.uv_variables(row, self.folder, None) | strategy

    def _floors(
        self, copy: Path, row: Row, notes: list[str], *declaration: str | Path
    ) -> list[str]:
        """What only its tests need stays at its newest, as does what its dependencies require."""

        def resolve(options: list[str]) -> list[dict[str, Any]]:
            (output := copy.with_name("pylock.floors.toml")).unlink(missing_ok=True)
            command = ["pip", "compile", *declaration, *options, "-o", output]
            self._uv(copy, *command, variables=self._index_variables(row))
            return list(toml.read(output).get("packages", []))

        return floors.lowest(resolve, notes) if row.resolution == "lowest" else []

    def _compile(self, copy: Path, chosen: Selection, row: Row, notes: list[str]) -> Packages:
        is_a_list = self.file.suffix in (".txt", ".in")
        files = [*map(self._in_copy, self._requirement_files() if is_a_list else [self.file])]
        extras = (f"--extra={name}" for name in row.extras if not is_a_list)
        (limits := copy.with_suffix(".limits")).write_text(
            "\n".join(self._floors(copy, row, notes, files[0], *extras))
        )
        if self.tool == "uv":
            known = selection.groups_of(self.pyproject)
            usual = self.pyproject.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
            groups = [name for name in known if usual == "all" or name in [*usual, *chosen.groups]]
            chosen = replace(chosen, groups=groups)
        output = copy.with_suffix(".txt")
        command: list[str | Path] = ["pip", "compile", *files, "-o", output, "--no-annotate"]
        command += ["--emit-index-annotation", *([] if is_a_list else _options(chosen))]
        command += ["--constraint", limits] * (row.resolution == "lowest")
        variables = self._index_variables(row)
        try:
            self._uv(copy, *command, variables=variables)
        except RowError:
            if not self.row.torch:
                raise
            # Its own pin of torch cannot be met here, and the row replaces it anyway.
            (free := copy.with_suffix(".in")).write_text("torch\ntorchvision\ntorchaudio\n")
            self._uv(copy, *command, "--override", free, variables=variables)
        return locks.with_origins(pins.parse(output.read_text()), self.requirements.packages, {})

    def _uv_resolver(self) -> Resolver:
        def absolute(url: str) -> str:
            is_path = "://" not in url and not url.startswith("$")
            return (self.folder / url).resolve().as_uri() if is_path else url

        table = toml.read(self.folder / "pyproject.toml").get("tool", {}).get("uv", {})
        given = {**table, **toml.read(self.folder / "uv.toml")}
        settings = json.loads(
            json.dumps({k: given[k] for k in SETTINGS if k in given}, default=str)
        )
        own = self.pyproject.get("tool", {}).get("uv", {})
        extra = [{**i, "explicit": True} for i in own.get("index", [])] if self.member else []
        index = {i.get("name", i["url"]): i for i in [*extra, *settings.get("index", [])]}
        settings["index"] = [{**entry, "url": absolute(entry["url"])} for entry in index.values()]
        settings["find-links"] = [*map(absolute, settings.get("find-links", []))]
        if self.tool == "pip":
            settings["index-strategy"] = "unsafe-best-match"
            settings["constraint-dependencies"] = [
                line.split(" --hash")[0] for line in self.requirements.constraints if name_of(line)
            ]
        explicit = {
            name_of(name): absolute(index[source["index"]]["url"])
            for name, sources in {**table.get("sources", {}), **own.get("sources", {})}.items()
            for source in (sources if isinstance(sources, list) else [sources])
            if source.get("index") in index
        }
        is_pip = self.tool == "pip"
        return Resolver(settings=settings, explicit={} if is_pip else explicit, is_pip=is_pip)

    def _packages(
        self, copy: Path, chosen: Selection, notes: list[str]
    ) -> tuple[Packages, Resolver]:
        if self.tool in ("poetry", "pdm"):
            tool = (PoetryProject if self.tool == "poetry" else PdmProject)(self.folder, chosen)
            resolver = tool.resolver()
            if self.file.suffix == ".lock":
                return tool.locked(self.file), resolver
            row = self.row.but(resolver=resolver)
            copy.mkdir(parents=True, exist_ok=True)
            (wanted := copy.with_suffix(".in")).write_text("\n".join(tool.requirements()))
            row = row.but(constraints=[*row.constraints, *self._floors(copy, row, notes, wanted)])
            target = locks.Target(find_python(self.python))
            return locks.resolve(row, self.root, target, tool.requirements()), resolver
        resolver = self._uv_resolver()
        row = self.row.but(resolver=resolver, packages=[*self.row.packages, *self._index_options()])
        if self.file.suffix == ".lock":
            return self._export(copy, chosen, row, notes), resolver
        if self.file.name.startswith("pylock"):
            usual = toml.read(self.file).get("default-groups", [])
            chosen = replace(chosen, groups=[*chosen.groups, *usual])
            return pylock.read(self.file, chosen), resolver
        return self._compile(copy, chosen, row, notes), resolver

    def _index_options(self) -> Iterator[str]:
        for line in self.requirements.packages:
            option, _, value = line.partition(" ")
            if option in INDEX_OPTIONS:
                yield f"{option} {self.folder / value}" if value.startswith(".") else line

    def _choose(self, copy: Path, notes: list[str]) -> tuple[Packages, Resolver]:
        """Adds the extra with the build of torch that suits the device, unless one is named."""
        chosen = Selection.of(self.row, self.pyproject, self.python, self.for_tests)
        builds = self._device_extras
        if not builds:
            return self._packages(copy, chosen, notes)
        machine = host.detect()
        for name in selection.fitting_extras(builds, self.row, machine):
            said: list[str] = []
            found = self._packages(copy, replace(chosen, extras=[*chosen.extras, name]), said)
            torch = pins.by_name(found[0]).get("torch")
            if not torch or selection.runs_on_card(torch.version, self.row, machine):
                notes += said
                notes.append(f"The extra `{name}` is installed for torch. --extra names another.")
                return found
        raise RowError(
            f"none of its extras with torch ({listed(builds)}) suits this GPU and its driver. "
            "Name one with --extra, or pass `--device cpu`"
        )

    @cached_property
    def _device_extras(self) -> dict[str, str]:
        """These are the extras to choose from. There are none if the row has chosen."""
        has_extras = self.file.suffix == ".lock" or self.file.name == "pyproject.toml"
        builds = selection.device_extras(self.pyproject) if has_extras else {}
        if self.tool == "pdm" and self.file.suffix == ".lock":  # it has those that were locked
            locked = toml.read(self.file)["metadata"].get("groups", [])
            builds = {name: build for name, build in builds.items() if name in locked}
        named = {*map(name_of, self.row.extras)}
        with_torch = {*builds, *selection.torch_extras(self.pyproject)}
        return {} if named & with_torch else builds

    def _read(self, source: Path) -> str:
        notes: list[str] = []
        with tempfile.TemporaryDirectory(prefix="torchmatrix-") as private:
            top = Path(private).resolve()
            if self.tool in ("uv", "pip"):
                cached = source.parents[len(Path(PROJECT).parts) - 1]
                shutil.copytree(cached, top, dirs_exist_ok=True)
                self.credentials.restore(top)
            packages, resolver = self._choose(copy := top / PROJECT, notes)
        text = pins.render(packages)
        originals = (self.folder, *self.folder.parents)
        for ours, theirs in zip((copy, *copy.parents[:2]), originals, strict=False):
            text = text.replace(ours.as_uri(), theirs.as_uri())
        packages = pins.parse(text)
        folders = {line: projects.folder_in(line, self.folder) for line in packages}
        own = [*folders.values(), *filter(projects.is_a_package, [self.member or self.folder])]
        packages = {
            (self.folder / line).as_uri() if line[0] == "." else line: origin.but(
                source=indexes.source_of(origin.source)
            )
            for line, origin in packages.items()
            if not folders[line]
        }
        origins = pins.by_name(packages)
        if "torch" not in origins and (extras := selection.torch_extras(self.pyproject)):
            notes.append(f"torch is left out. It is in the extras: pass `--extra {extras[0]}`.")
        explicit = {
            name: origins[name].source or url if name in origins else url
            for name, url in resolver.explicit.items()
        }
        declared = Declared(
            python=self.python,
            pins=list(packages),
            own=list(dict.fromkeys(filter(None, own))),
            options=list(dict.fromkeys(self._index_options())),
            resolver=resolver.but(origins=origins, explicit=explicit),
            notes=notes,
        )
        hide, data = self.credentials.hide, declared.model_dump(mode="json")
        return json.dumps(map_leaves(lambda v: hide(v) if isinstance(v, str) else v, data))

    def declared(self) -> Declared:
        """The answer is kept, so that sides agree, and a later check needs no network."""
        source = projects.cached_copy(self.folder)
        machine = host.detect() if self._device_extras else None
        device = machine and (self.row.device, machine.driver, [gpu.sm for gpu in machine.gpus])
        choices = (self.python, self.row.extras, self.row.groups, self.for_tests, device)
        where = (self.folder, self.member, source, self.file, project.digest(self.file))
        variables = sorted(
            (k, v) for k, v in os.environ.items() if re.match("(UV|PDM)_.*(INDEX$|URL|NEWER)", k)
        )
        key = content_key(where, choices, indexes.default_index(), variables, self.row.resolution)
        kept = paths.cache("facts") / f"{key}.side"
        with locking.hold(source.with_suffix(".lock"), None):
            if self.row.resolution or not kept.exists():  # the newest changes with each release
                try:
                    paths.write_whole(kept, self._read(source))
                except RowError as error:
                    raise RowError(self.credentials.hide(str(error))) from None
        return Declared.model_validate_json(kept.read_text())


def _options(chosen: Selection) -> list[str]:
    return [*(f"--extra={n}" for n in chosen.extras), *(f"--group={n}" for n in chosen.groups)]
