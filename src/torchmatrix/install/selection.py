"""Chooses which parts of a project to install, and for which Python."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.markers import Marker, default_environment
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from torchmatrix.basics.errors import RowError
from torchmatrix.basics.text import suggestion
from torchmatrix.config.matrix import Row
from torchmatrix.config.requirements import name_of
from torchmatrix.facts import catalog
from torchmatrix.facts.host import Host

_FOR_TESTS = ("test", "tests", "testing")
_DEVICE = re.compile(r"(?:^|-)(?:(cpu)|(?:cu|cuda|gpu)-?(?:(\d\d)-?(\d)?)?)(?:-?only)?$")


def _names(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(canonicalize_name, names)))


def extras_of(pyproject: dict[str, Any]) -> dict[str, list[str]]:
    poetry = pyproject.get("tool", {}).get("poetry", {}).get("extras", {})
    extras = pyproject.get("project", {}).get("optional-dependencies", poetry)
    return {canonicalize_name(name): lines for name, lines in extras.items()}


def groups_of(pyproject: dict[str, Any]) -> list[str]:
    tools = pyproject.get("tool", {})
    names = [*pyproject.get("dependency-groups", {}), *tools.get("poetry", {}).get("group", {})]
    names += tools.get("pdm", {}).get("dev-dependencies", {})
    has_dev = any("dev-dependencies" in tools.get(tool, {}) for tool in ("uv", "poetry"))
    return _names(names + ["dev"] * has_dev)


@dataclass(frozen=True)
class Selection:
    python: str
    extras: list[str]
    groups: list[str]
    """These come on top of the groups that the project's tool installs by default."""

    @classmethod
    def of(cls, row: Row, pyproject: dict[str, Any], python: str, tests: bool) -> "Selection":
        extras, groups = extras_of(pyproject), groups_of(pyproject)
        has_all = "optional-dependencies" not in pyproject.get("project", {}).get("dynamic", [])
        checked = [("extra", row.extras, [*extras])] if extras and has_all else []
        for kind, wanted, known in [*checked, ("group", row.groups, groups)]:
            for name in (name for name in _names(wanted) if name not in known):
                raise RowError(
                    f"there is no {kind} `{name}`. {suggestion(name, known)}".rstrip(".")
                )
        usual = [*_FOR_TESTS] if tests else []
        usual += ["dev"] if usual and not {*usual} & {*extras, *groups} else []
        return cls(
            python,
            _names([*row.extras, *filter(extras.__contains__, usual)]),
            _names([*row.groups, *filter(groups.__contains__, usual)]),
        )

    @property
    def environment(self) -> dict[str, Any]:
        full = self.python if self.python.count(".") > 1 else f"{self.python}.99"
        python = {"python_version": catalog.minor(self.python), "python_full_version": full}
        return {**default_environment(), **python}

    def best_wheel(self, urls: Iterable[str]) -> tuple[Version, str] | None:
        """Finds the newest wheel that runs here, and among those the most specific."""
        python = [int(part) for part in self.python.split(".")[:2]]
        interpreter = f"cp{python[0]}{python[1]}"
        order = [*tags.cpython_tags(python), *tags.compatible_tags(python, interpreter)]
        found = []
        for url in urls:
            if (name := unquote(urlsplit(url).path.rpartition("/")[2])).endswith(".whl"):
                _, version, _, own = parse_wheel_filename(name)
                found += [(version, -order.index(tag), url) for tag in own if tag in order]
        return (max(found)[0], max(found)[2]) if found else None

    def applies(self, marker: str) -> bool:
        chosen = {"extras": {*self.extras}, "dependency_groups": {*self.groups, "default"}}
        return not marker or Marker(marker).evaluate({**self.environment, **chosen})


def torch_extras(pyproject: dict[str, Any]) -> list[str]:
    extras = extras_of(pyproject)
    return [name for name in extras if {"torch", "torchvision"} & {*map(name_of, extras[name])}]


def device_extras(pyproject: dict[str, Any]) -> dict[str, str]:
    """Maps each extra that chooses a build of torch to it: `cpu`, `cu126`, `cu12` or `cu`."""
    sources = pyproject.get("tool", {}).get("uv", {})
    urls = {index.get("name"): index["url"].rstrip("/") for index in sources.get("index", [])}
    pinned = sources.get("sources", {}).get("torch", [])
    pinned = pinned if isinstance(pinned, list) else [pinned]
    builds: dict[str, str] = {
        canonicalize_name(source.get("extra", "")): urls.get(source.get("index"), "").split("/")[-1]
        for source in pinned
    }
    found = {}
    for name in torch_extras(pyproject):
        if match := _DEVICE.search(builds.get(name, "")) or _DEVICE.search(name):
            found[name] = match[1] or f"cu{match[2] or ''}{match[3] or ''}"
    return found


def fitting_extras(builds: dict[str, str], row: Row, host: Host) -> list[str]:
    """Lists the extras that suit the row's device, the best first."""
    by_age = sorted((name for name in builds if builds[name] != "cpu"), key=builds.__getitem__)
    if row.device == "cpu" or not host.gpus:
        return [*(name for name in builds if builds[name] == "cpu"), *reversed(by_age)]
    drivers = catalog.load().drivers
    return [
        name
        for name in reversed(by_age)
        if not host.driver or Version(host.driver) >= Version(drivers.get(builds[name][2:4], "0"))
    ]


def runs_on_card(torch: str, row: Row, host: Host) -> bool:
    """Tells whether that version of torch has code for the row's GPU, as far as is known."""
    version, _, build = torch.partition("+")
    gpu = host.gpu_for("cuda" if row.device == "auto" else row.device)
    code = catalog.load().gpu_code(host.arch).get(f"{catalog.minor(version)}+{build}")
    return not (gpu and gpu.sm and code) or code.runs_on(gpu.sm)
