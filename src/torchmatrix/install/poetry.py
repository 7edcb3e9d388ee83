"""Works out what `poetry install` would install. Poetry's library reads constraints and markers."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from poetry.core.constraints.version import Version, parse_constraint
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency
from poetry.core.version.markers import parse_marker

from torchmatrix.basics import toml
from torchmatrix.basics.errors import RowError
from torchmatrix.config.matrix import Origin, Resolver
from torchmatrix.install.indexes import PYPI
from torchmatrix.install.pins import Packages
from torchmatrix.install.selection import Selection


def allows(constraint: str, python: str) -> bool:
    return parse_constraint(constraint).allows(Version.parse(python))


def _pin(package: dict[str, Any], folder: Path) -> tuple[str, Origin]:
    name, source = package["name"], package.get("source", {})
    kind, url = source.get("type", "legacy"), source.get("url", PYPI)
    hashes = [file["hash"] for file in package.get("files", [])]
    if kind == "legacy":
        origin = Origin(version=package["version"], source=url, hashes=hashes)
        return f"{name}=={origin.version}", origin
    if kind in ("directory", "file"):
        url = (folder / url).resolve().as_uri()
    elif kind == "git":
        url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", url)
        url = f"git+{url}@{source['resolved_reference']}"
    inner = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    return f"{name} @ {url}{inner}", Origin(hashes=hashes)


class PoetryProject:
    def __init__(self, folder: Path, selection: Selection) -> None:
        self.folder, self.selection = folder, selection
        self.table = toml.read(folder / "pyproject.toml").get("tool", {}).get("poetry", {})

    def _holds(self, marker: Any, extras: list[str]) -> bool:
        return bool(marker.validate({**self.selection.environment, "extra": set(extras)}))

    @cached_property
    def _wanted(self) -> list[Dependency]:
        """Lists the direct dependencies, with the chosen extras and groups."""
        try:
            package = Factory().create_poetry(self.folder).package
        except RuntimeError as error:
            raise RowError(" ".join(str(error).split())) from None
        names = {*package.dependency_group_names(), *self.selection.groups}
        groups = [
            package.dependency_group(n) for n in sorted(names) if package.has_dependency_group(n)
        ]
        return [
            dependency
            for group in groups
            for dependency in group.dependencies_for_locking
            if self._holds(dependency.marker, self.selection.extras)
            and (not dependency.is_optional() or {*dependency.in_extras} & {*self.selection.extras})
        ]

    def requirements(self) -> list[str]:
        return [dependency.base_pep_508_name for dependency in self._wanted]

    def resolver(self) -> Resolver:
        sources = [{"url": PYPI, "priority": "primary", **s} for s in self.table.get("source", [])]
        first = [s for s in sources if s["priority"] in ("primary", "default")]
        last = [s for s in sources if s["priority"] in ("supplemental", "secondary")]
        searched = [*(first or [{"name": "PyPI", "url": PYPI}]), *last]
        index = [
            {"name": re.sub(r"\W", "-", s["name"]), "url": s["url"]}
            | {"default": s is searched[-1], "explicit": s not in searched}
            for s in [*searched, *(s for s in sources if s not in searched)]
        ]
        urls = {"pypi": PYPI} | {source["name"].lower(): source["url"] for source in sources}
        strategy = "unsafe-first-match" if last else "unsafe-best-match"
        return Resolver(
            settings={"index": index, "index-strategy": strategy},
            explicit={d.name: urls[d.source_name.lower()] for d in self._wanted if d.source_name},
        )

    def _is_for_here(self, package: dict[str, Any]) -> bool:
        """From Poetry 2 on, a lock says where each package applies, perhaps by group."""
        markers = package.get("markers", "")
        if isinstance(markers, dict):
            markers = [markers.get(group, "") for group in package["groups"]]
        markers = markers if isinstance(markers, list) else [markers]
        return any(self._holds(parse_marker(text), self.selection.extras) for text in markers)

    def _needs(self, package: dict[str, Any], extras: list[str]) -> Iterator[Dependency]:
        lines = (line for extra in extras for line in package.get("extras", {}).get(extra, []))
        optional = {Dependency(re.split(r"[^\w.-]", line)[0], "*").name for line in lines}
        for name, specs in package.get("dependencies", {}).items():
            for spec in specs if isinstance(specs, list) else [specs]:
                # The lock has the package itself, wherever its path starts.
                spec = spec if isinstance(spec, dict) else {"version": spec}
                keys = {k: spec[k] for k in ("version", "markers", "extras") if k in spec}
                need = Factory.create_dependency(name, {"version": "*", **keys})
                is_asked_for = not spec.get("optional") or need.name in optional
                if is_asked_for and self._holds(need.marker, extras):
                    yield need

    def locked(self, file: Path) -> Packages:
        """Follows the dependencies through the lock, as an older lock does not name the groups."""
        lock = toml.read(file)
        old_files = lock["metadata"].get("files", {})
        listed = [{"files": old_files.get(p["name"], []), **p} for p in lock.get("package", [])]
        listed = [package for package in listed if self._is_for_here(package)]
        listed.sort(key=lambda package: Version.parse(package["version"]), reverse=True)
        chosen: dict[str, dict[str, Any]] = {}
        seen, queue = set(), list(self._wanted)
        for need in queue:
            fitting = (
                package
                for package in listed
                if Dependency(package["name"], "*").name == need.name
                and need.constraint.allows(Version.parse(package["version"]))
                and (need.source_name or "").lower()
                in ("", package.get("source", {}).get("reference", "pypi").lower())
            )
            if not (package := chosen.get(need.name) or next(fitting, None)):
                raise RowError(f"it has no {need.base_pep_508_name}. Run `poetry lock`")
            chosen[need.name] = package
            if (need.name, need.extras) not in seen:
                seen.add((need.name, need.extras))
                queue += self._needs(package, sorted(need.extras))
        return dict(_pin(chosen[name], self.folder) for name in sorted(chosen))
