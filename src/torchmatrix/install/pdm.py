"""Works out what `pdm sync` would install."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchmatrix.basics import toml
from torchmatrix.basics.errors import RowError
from torchmatrix.config.matrix import Origin, Resolver
from torchmatrix.config.requirements import name_of
from torchmatrix.install.credentials import pdm_sources
from torchmatrix.install.indexes import PYPI
from torchmatrix.install.pins import Packages
from torchmatrix.install.selection import Selection, device_extras, extras_of


class PdmProject:
    def __init__(self, folder: Path, selection: Selection) -> None:
        self.folder, self.selection = folder, selection
        self.pyproject = toml.read(folder / "pyproject.toml")
        self.table = self.pyproject.get("tool", {}).get("pdm", {})
        self.resolution = self.table.get("resolution", {})
        sources = pdm_sources(folder, self.pyproject)
        own = [source["name"] for source in self.table.get("source", [])]
        stored = [] if sources["pypi"].get("ignore_stored_index") else ["pypi", *sources]
        order = [*(name for name in stored[:1] if name not in own), *own, *stored]
        self.sources = [
            {**sources[name], "name": name, "url": self._located(sources[name].get("url", PYPI))}
            for name in dict.fromkeys(order)
            if name == "pypi" or "url" in sources[name]
        ]

    def _located(self, text: str) -> str:
        return re.sub(r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}", self.folder.as_uri(), text)

    def _sources_of(self, name: str) -> list[dict[str, Any]]:
        def matches(source: dict[str, Any], key: str) -> bool:
            return any(fnmatch(name, pattern) for pattern in source.get(key, []))

        included = [source for source in self.sources if matches(source, "include_packages")]
        return included or [s for s in self.sources if not matches(s, "exclude_packages")]

    def resolver(self) -> Resolver:
        searched = [s for s in self.sources if "*" not in s.get("exclude_packages", [])]
        index = [
            {"name": re.sub(r"\W", "-", s["name"]), "url": s["url"]}
            | {"default": [s] == searched[-1:], "explicit": s not in searched}
            | ({"format": "flat"} if s.get("type") == "find_links" else {})
            for s in self.sources
        ]
        overrides = [
            name + (" @ " if "://" in spec else "==" if spec[0].isdigit() else "") + spec
            for name, spec in self.resolution.get("overrides", {}).items()
        ]
        in_order = self.resolution.get("respect-source-order")
        settings = {
            "index": index,
            "index-strategy": "unsafe-first-match" if in_order else "unsafe-best-match",
            "override-dependencies": overrides,
            "exclude-dependencies": self.resolution.get("excludes"),
            "exclude-newer": self.resolution.get("exclude-newer"),
            "prerelease": "allow" if self.resolution.get("allow-prereleases") else None,
        }
        keys = ("include_packages", "exclude_packages")
        patterns = (pattern for key in keys for s in self.sources for pattern in s.get(key, []))
        places = {pattern: self._sources_of(pattern) for pattern in patterns if pattern != "*"}
        return Resolver(
            settings={key: value for key, value in settings.items() if value},
            explicit={name: found[0]["url"] for name, found in places.items() if len(found) == 1},
        )

    def _groups(self) -> dict[str, list[Any]]:
        older = self.table.get("dev-dependencies", {})
        groups = self.pyproject.get("dependency-groups", {}) | older
        return {canonicalize_name(name): lines for name, lines in groups.items()}

    def requirements(self, groups: list[str] | None = None) -> list[str]:
        project = self.pyproject.get("project", {})
        known = {"default": project.get("dependencies", [])} | extras_of(self.pyproject)
        known |= self._groups()
        names = groups or ["default", *self._groups(), *self.selection.extras]
        lines = []
        for line in (line for name in names for line in known.get(name, [])):
            if isinstance(line, dict):
                lines += self.requirements([canonicalize_name(line["include-group"])])
            elif name_of(line) == canonicalize_name(project.get("name", "-")):
                lines += self.requirements([*map(canonicalize_name, Requirement(line).extras)])
            else:
                lines.append(self._located(line))
        return lines

    def _pin(self, package: dict[str, Any]) -> tuple[str, Origin]:
        name, files = package["name"], package.get("files", [])
        hashes = [file["hash"] for file in files]
        inner = f"#subdirectory={package['subdirectory']}" if "subdirectory" in package else ""
        if "git" in package:
            return f"{name} @ git+{package['git']}@{package['revision']}{inner}", Origin()
        if "path" in package or "url" in package:
            url = package.get("url") or (self.folder / package["path"]).resolve().as_uri()
            return f"{name} @ {self._located(url)}{inner}", Origin(hashes=hashes)
        # The lock does not name the source. Where several may have it, the hashes decide.
        only, *others = self._sources_of(name_of(name)) or self.sources
        source = "" if others else only["url"]
        # Its version may lack the build, as in `+cpu`, which only the files then give.
        wheel = self.selection.best_wheel(file.get("file") or file["url"] for file in files)
        version = str(wheel[0]) if wheel else package["version"]
        origin = Origin(version=version, source=source, hashes=hashes)
        return f"{name}=={origin.version}", origin

    def _is_for_here(self, package: dict[str, Any]) -> bool:
        python = self.selection.environment["python_full_version"]
        # Old packages write `>=3.5.*`, which is no valid specifier.
        wanted = re.sub(r"([<>]=?[\d.]+)\.\*", r"\1", package.get("requires_python", ""))
        is_allowed = python in SpecifierSet(wanted)
        return is_allowed and self.selection.applies(package.get("marker", ""))

    def _reached(self, packages: list[dict[str, Any]], groups: list[str]) -> set[str]:
        """Follows the dependencies through a lock that does not name each package's groups."""
        seen: set[tuple[str, frozenset[str]]] = set()
        queue = [line for line in self.requirements(groups) if name_of(line)]
        for need in map(Requirement, queue):
            key = (name_of(need.name), frozenset(need.extras))
            if key not in seen and self.selection.applies(str(need.marker or "")):
                seen.add(key)
                for package in (p for p in packages if name_of(p["name"]) == key[0]):
                    if {*package.get("extras", [])} <= key[1]:
                        queue += package.get("dependencies", [])
        return {name for name, _ in seen}

    def locked(self, file: Path) -> Packages:
        lock = toml.read(file)
        groups = lock["metadata"].get("groups") or ["default", *self._groups()]
        groups = [*map(canonicalize_name, groups)]
        for name in (name for name in self.selection.extras if name not in groups):
            if name not in ("test", "tests", "testing", "dev"):
                raise RowError(f"the extra `{name}` is not locked. Run `pdm lock -G {name}`")
        rivals = {*device_extras(self.pyproject)}
        if chosen := rivals & {*self.selection.extras}:
            groups = [name for name in groups if name not in rivals - chosen]
        packages = [package for package in lock.get("package", []) if self._is_for_here(package)]
        if all("groups" in package for package in packages):
            packages = [p for p in packages if {*map(canonicalize_name, p["groups"])} & {*groups}]
        else:
            reached = self._reached(packages, groups)
            packages = [package for package in packages if name_of(package["name"]) in reached]
        # A package is listed again for each set of its extras, at times without its files.
        packages.sort(key=lambda package: (package["name"], bool(package.get("files"))))
        return dict(map(self._pin, packages))
