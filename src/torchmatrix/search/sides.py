"""Defines a side that a search asks about: some code, with exact packages or a few moved."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from torchmatrix.config.matrix import Origin, Row
from torchmatrix.config.requirements import INDEX_OPTIONS, comes_with_torch, name_of
from torchmatrix.facts import catalog
from torchmatrix.install import pins
from torchmatrix.records.run import Probe, RowRecord
from torchmatrix.search.halving import Names, Ties
from torchmatrix.workflow import sides
from torchmatrix.workflow.run import Outcome


class Pin(NamedTuple):
    line: str
    origin: Origin

    @property
    def version(self) -> str:
        """For a package from a URL, that stands in its place."""
        return self.origin.version or self.line.partition("@")[2].strip()


def pins_of(packages: pins.Packages) -> dict[str, Pin]:
    return {name_of(line): Pin(line, origin) for line, origin in packages.items() if name_of(line)}


def release(text: str) -> Version | None:
    with contextlib.suppress(InvalidVersion):
        return Version(text)
    return None


@dataclass(frozen=True)
class Side:
    row: Row
    """This has its code, Python, indexes and variables, and none of its packages.

    A ready-made row has its own in `keep`.
    """
    packages: dict[str, Pin]
    probe: Probe
    releases: dict[str, str] = field(default_factory=dict)
    """These packages are at these releases instead, and the others follow where they must."""

    @classmethod
    def of(cls, outcome: Outcome, name: str) -> "Side":
        run = outcome.results.run
        planned = next(row for row in outcome.setup.plan.rows if row.name == name)
        row, record = (
            Row(**{k: getattr(planned, k) for k in Row.model_fields}),
            run.environments[name],
        )
        assert record.probe
        row = row.but(redefined={})  # a search sets the packages itself
        if row.has_an_image or row.conda:
            return cls._of_a_whole(row, record, record.probe)
        if record.lock:
            lock = outcome.folder.read(record.lock)
        else:
            row = sides.as_installed(row, outcome.setup.root)
            lock = "\n".join(row.locked)
        packages = pins_of({k: v for k, v in pins.parse(lock).items() if k not in row.own})
        torch = packages.get("torch")
        row = row.but(
            torch=None,
            wheel=None,
            cuda=None,
            like=None,
            packages=[line for line in row.packages if line.startswith((*INDEX_OPTIONS, "--pre"))],
            constraints=[],
            upgrade=[],
            keep=[],
            locked=[],
            python=catalog.minor(record.probe.python),
            usual_build=torch.version.partition("+")[2] if torch else None,
        )
        return cls(row, packages, record.probe)

    @classmethod
    def _of_a_whole(cls, row: Row, record: RowRecord, probe: Probe) -> "Side":
        """An image or a conda environment stays as it is, and other packages go over its own."""
        lines = [f"{name}=={v}" for name, v in probe.packages.items() if name not in probe.local]
        row = row.but(image=record.image, dockerfile=None, torch=None, cuda=None, wheel=None)
        row = row.but(python=catalog.minor(probe.python), keep=lines)
        return cls(row, pins_of(pins.parse("\n".join(lines))), probe)

    def version(self, name: str) -> str | None:
        return self.packages[name].version if name in self.packages else None

    def differing(self, other: "Side") -> Names:
        names = {*self.packages, *other.packages}
        return frozenset(name for name in names if self.version(name) != other.version(name))

    def taking(self, names: Names, other: "Side") -> "Side":
        """Returns this side with these packages as the other has them."""
        own = {name: pin for name, pin in self.packages.items() if name not in names}
        taken = {name: pin for name, pin in other.packages.items() if name in names}
        return replace(self, packages=dict(sorted({**own, **taken}.items())))

    def at(self, releases: dict[str, str], old: "Side", new: "Side") -> "Side":
        """A package that has to follow goes no further than the two ends have it."""
        limits = []
        for name in sorted(old.differing(new) - {*releases}):
            known = [*filter(None, (release(end.version(name) or "") for end in (old, new)))]
            if known and not comes_with_torch(name):
                limits.append(f"{name}<={max(known).public}")
        return replace(self, releases=releases, row=self.row.but(constraints=limits))

    def as_row(self) -> tuple[Row, str | None]:
        """Returns its row, and its lock if there is nothing to resolve."""
        if self.row.ready_made:
            versions = {name: pin.version for name, pin in self.packages.items()} | self.releases
            lines = [f"{name}=={version}" for name, version in versions.items()]
            locked = [line for line in lines if line not in self.row.keep]
            return self.row.but(locked=locked, keep=[]), "".join(f"{line}\n" for line in locked)
        torch, _, build = self.releases.get("torch", "").partition("+")
        upgrade = [f"{name}=={text}" for name, text in self.releases.items() if name != "torch"]
        row = self.row.but(torch=torch or None, wheel=build or None, upgrade=upgrade)
        row = sides.with_pins(row, [pin.line for pin in self.packages.values()])
        lock = pins.render(dict(self.packages.values())) + "".join(f"{s}\n" for s in row.own)
        return row, None if self.releases else lock

    def requirements(self, name: str) -> Iterator[Requirement]:
        python = {"python_version": self.row.python or "", "python_full_version": self.probe.python}
        for line in self.probe.requires.get(name, []):
            with contextlib.suppress(InvalidRequirement):
                if not (marker := (found := Requirement(line)).marker) or marker.evaluate(python):
                    yield found

    def meets(self, requirement: Requirement) -> bool:
        version = release(self.probe.packages.get(name_of(requirement.name), ""))
        return bool(version and requirement.specifier.contains(version, prereleases=True))


def ties_between(old: Side, new: Side) -> Ties:
    """Reads from the packages' own requirements which of them cannot move alone."""
    moved = old.differing(new)
    needs: dict[str, set[str]] = {name: set() for name in moved}
    for name in moved:
        for wanted in new.requirements(name):
            if (other := name_of(wanted.name)) in moved and not old.meets(wanted):
                needs[name].add(other)
        for wanted in old.requirements(name):
            if (other := name_of(wanted.name)) in moved and not new.meets(wanted):
                needs[other].add(name)
    for name in filter(comes_with_torch, moved) if "torch" in moved else ():
        needs[name].add("torch")
        needs["torch"].add(name)
    return Ties(needs)
