"""Finds the first of the project's expressions whose difference reaches a result."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from torchmatrix.basics.model import Model
from torchmatrix.basics.protocol import Reading

MIN_DISTANCE = 1e-4
EPSILONS = 4


class Site(Model):
    """Describes one expression. bench/sites.py says what the fields are."""

    key: str
    file: str
    span: list[int]
    code: str
    mark: str
    kind: str
    names: list[str]
    positional: int
    feeds: list[str]
    call: str = ""
    package: str = ""
    parameters: list[tuple[str, str, str]] = []
    hints: dict[str, Any] = {}

    @property
    def where(self) -> str:
        return f"{self.file}:{self.span[0]}"

    def covers(self, where: str) -> bool:
        file, _, line = where.rpartition(":")
        return file == self.file and line.isdigit() and self.span[0] <= int(line) <= self.span[2]

    @property
    def left_out(self) -> list[str]:
        """Lists the parameters that the call does not give."""
        ordered = [name for name, kind, _ in self.parameters if kind.startswith("POSITIONAL")]
        given = {*ordered[: self.positional], *self.names}
        return [
            name for name, kind, _ in self.parameters if name not in given and "VAR" not in kind
        ]

    @property
    def defaults(self) -> dict[str, str]:
        """Maps those to their defaults, where these are plain values."""
        return {
            name: value for name, _, value in self.parameters if value and name in self.left_out
        }

    def changed_defaults(self, later: "Site | None") -> dict[str, tuple[str, str]]:
        now = later.defaults if later else {}
        return {k: (was, now[k]) for k, was in self.defaults.items() if now.get(k, was) != was}


class Moment(NamedTuple):
    process: str
    test: str
    site: str
    number: int


class Step(NamedTuple):
    type: str
    reading: Reading | None
    maker: str
    """This site made the object that the expression uses."""
    callers: list[str]
    """These are the project's lines on the stack, the innermost first."""
    seen_at: str
    """This site, with its count, gave the very same object before."""


@dataclass
class Followed:
    """Holds what one run noted of the project's expressions."""

    sites: dict[str, Site] = field(default_factory=dict)
    steps: dict[Moment, Step] = field(default_factory=dict)
    costs: dict[str, list[float]] = field(default_factory=dict)
    """These are each site's count, seconds, and growth in bytes."""
    raised: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """These sites were begun and not finished, by process and test. A killed one has no entry."""

    @classmethod
    def of(cls, entries: Iterable[dict[str, Any]]) -> "Followed":
        found = cls()
        for entry in entries:
            if site := entry.get("site"):
                found.sites[site["key"]] = Site(**site)
            elif step := entry.get("step"):
                kind, reading, *rest = step[4:]
                own = Step(kind, reading and Reading(*reading), *rest)
                found.steps.setdefault(Moment(*step[:4]), own)
            elif raised := entry.get("raised"):
                found.raised.setdefault((raised[0], raised[1]), []).extend(raised[2])
            for key, cost in entry.get("costs", {}).items():
                found.costs[key] = [
                    *map(sum, zip(cost, found.costs.get(key, [0] * 3), strict=True))
                ]
        return found


def distance(old: Reading | None, new: Reading | None) -> float:
    if not (old and new):
        return 0
    if (old.layout, old.checksum, len(old.marks)) != (new.layout, new.checksum, len(new.marks)):
        return math.inf
    size = max(math.hypot(*old.marks), math.hypot(*new.marks))
    return math.dist(old.marks, new.marks) / size if 0 < size < math.inf else 0


@dataclass
class Divergence:
    """Compares two runs. What differs in a repeat of the baseline is left out."""

    old: Followed
    again: Followed
    new: Followed
    test: str = ""

    @cached_property
    def moments(self) -> list[Moment]:
        """A test's own steps count, and those of the collection before it."""
        own = (m for m in self.old.steps if m.site in self.old.sites)
        return [moment for moment in own if not self.test or moment.test in ("", self.test)]

    def _distances(self, other: Followed) -> Iterator[tuple[Moment, float]]:
        for moment in (moment for moment in self.moments if moment in other.steps):
            old, new = self.old.steps[moment].reading, other.steps[moment].reading
            if old and (apart := distance(old, new)):
                yield moment, apart / max(MIN_DISTANCE, EPSILONS * old.epsilon)

    @cached_property
    def differing(self) -> list[Moment]:
        """Lists the steps that differ by more than rounding, or else all that differ."""
        noise: dict[str, float] = {}
        for moment, apart in self._distances(self.again):
            noise[moment.site] = max(apart, noise.get(moment.site, 0))
        found = {m: d for m, d in self._distances(self.new) if d > 10 * noise.get(m.site, 0)}
        return [moment for moment, apart in found.items() if apart > 1] or list(found)

    @cached_property
    def _differs(self) -> set[str]:
        return {moment.site for moment in self.differing}

    @cached_property
    def _types(self) -> dict[str, str]:
        """Maps each site whose value could not be compared to its type."""
        steps = ((m, self.old.steps[m]) for m in self.moments)
        return {m.site: s.type for m, s in steps if not s.reading or m not in self.new.steps}

    @cached_property
    def _mended(self) -> set[str]:
        """These sites gave an object that no longer differs later, as when it gets its weights."""
        differing = {*self.differing}
        steps = ((m, self.old.steps[m]) for m in self.moments if m in self.new.steps)
        return {s.seen_at for m, s in steps if s.reading and m not in differing}

    def reach(self, key: str) -> set[str]:
        """Collects the sites that a difference at this one gets to, and `*` for what follows."""
        found, waiting = {key}, [key]
        while waiting:
            for user in {*self.old.sites[waiting.pop()].feeds} - found:
                is_followed = user in self._differs
                found |= {user} if is_followed or user == "*" or user in self._types else set()
                waiting += [user] * is_followed
        return found

    def _weight(self, moment: Moment) -> int:
        """A value that gets nowhere counts for nothing, and text that is only shown for little."""
        reached = self.reach(moment.site)
        if (
            not (ends := reached - self._differs)
            or f"{moment.site} {moment.number}" in self._mended
        ):
            return 0
        readings = (self.old.steps[m].reading for m in self._firsts if m.site in reached)
        is_text = all(reading and reading.layout == "text" for reading in readings)
        return 1 if is_text and all(self._types.get(end) == "NoneType" for end in ends) else 2

    @cached_property
    def _firsts(self) -> list[Moment]:
        firsts = {moment.site: moment for moment in reversed(self.differing)}
        return [moment for moment in self.differing if firsts[moment.site] == moment]

    def first(self, is_owned: Callable[[Moment], bool]) -> Moment | None:
        """Prefers a difference that gets to a result, and then one that a package accounts for."""
        return max(self._firsts, key=lambda m: (self._weight(m), is_owned(m)), default=None)

    def first_feeding(self, key: str) -> Moment | None:
        return next((m for m in self._firsts if key in self.reach(m.site) - {m.site}), None)

    def unfinished(self, where: str) -> list[Moment]:
        """Lists the steps at this line that the candidate began, and only the baseline finished."""
        there = {key for key, site in self.new.sites.items() if site.covers(where)}
        lacking = (m for m in self.moments if m.site in there and m not in self.new.steps)
        return [m for m in lacking if m.site in self.new.raised.get((m.process, m.test), there)]
