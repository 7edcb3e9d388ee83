"""Ties a failure to a line of the project, the call made there, and the packages to suspect."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torchmatrix.analysis import ideas
from torchmatrix.analysis.summary import Finding
from torchmatrix.basics.protocol import Reading
from torchmatrix.basics.text import size
from torchmatrix.compare.expressions import Divergence, Followed, Moment, Site, distance
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.records.causes import Cause, Idea, LineCost
from torchmatrix.records.run import Probe
from torchmatrix.records.samples import Notice

MAX_COSTS = 10
OF_COSTS = {"speed": 1, "memory": 2}
OF_VALUES = ("crash", "test", "numbers", "metric", "random-stream", "not-learning")


@dataclass(frozen=True)
class Upgrade:
    old: Probe
    new: Probe

    @cached_property
    def moved(self) -> list[str]:
        """Torch stands for the libraries that come with it."""
        old, new = self.old.packages, self.new.packages
        names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
        follows = (n for n in names if comes_with_torch(n) and not n.startswith("torch"))
        return sorted({*names} - ({*follows} if "torch" in names else set()))

    def of(self, name: str) -> str:
        old, new = (probe.packages.get(name, "none") for probe in (self.old, self.new))
        return f"{name} {old} -> {new}"

    def suspects(self, *packages: str) -> list[str]:
        """Lists those of these packages that moved, and then those that they require."""
        found = list(dict.fromkeys(filter(None, packages)))
        for name in found:
            lines = (line for p in (self.new, self.old) for line in p.requires.get(name, []))
            found += [other for other in dict.fromkeys(map(name_of, lines)) if other not in found]
        return [name for name in found if name in self.moved] or self.moved * (len(self.moved) == 1)


def is_an_operators(finding: Finding) -> bool:
    return finding.key.startswith("operator ")


def test_of(finding: Finding) -> str:
    is_named = finding.kind == "test" or finding.key.startswith("values ")
    return finding.key.removeprefix("values ") if is_named else ""


def _effect(old: Reading, new: Reading) -> str:
    if old.layout != new.layout or old.shown != new.shown:
        before, after = (f"{r.layout} {r.shown}".strip() for r in (old, new))
        return f"gives {after}, and gave {before}"
    apart = distance(old, new)
    return (
        f"gives other values, {apart:.2g} apart"
        if apart < 10
        else f"gives other {'text' if old.layout == 'text' else 'values'}"
    )


@dataclass
class Origins:
    upgrade: Upgrade
    old: Followed
    again: Followed
    new: Followed

    def _cause(self, site: Site, effect: str, others: list[str], *packages: str) -> Cause:
        now = self.new.sites.get(site.key)
        return Cause(
            file=site.file,
            line=(now or site).span[0],
            code=site.code,
            call=site.call,
            package=site.package,
            suspects=self.upgrade.suspects(site.package, *packages),
            effect=effect,
            defaults=site.changed_defaults(now),
            others=others,
        )

    def _around(self, moment: Moment) -> Iterator[Site]:
        """Yields the calls that this step was made within, the innermost first."""
        for where in self.old.steps[moment].callers[1:]:
            own = (s for s in self.old.sites.values() if s.kind == "Call" and s.covers(where))
            yield from own

    def _is_remade(self, maker: Site) -> bool:
        """Tells whether it has another default now, or makes another class."""
        steps = (
            (s, self.new.steps.get(m, s)) for m, s in self.old.steps.items() if m.site == maker.key
        )
        is_other = any(old.type != new.type for old, new in steps)
        return is_other or bool(maker.changed_defaults(self.new.sites.get(maker.key)))

    def blamed(self, moment: Moment) -> Site:
        """Chooses between the expression, what made its object, and the calls around it."""
        site = self.old.sites[moment.site]
        maker = self.old.sites.get(self.old.steps[moment].maker)
        first = [maker] if maker and self._is_remade(maker) else []
        sites = [*first, site, *filter(None, [maker]), *self._around(moment)]
        return next((one for one in sites if one.package in self.upgrade.moved), site)

    def _of_a_step(self, moment: Moment, effect: str) -> Cause:
        site, blamed = self.old.sites[moment.site], self.blamed(moment)
        maker = self.old.sites.get(self.old.steps[moment].maker)
        if blamed is not site:
            shows = f"It shows at {site.where}, where `{site.code}` {effect}."
            return self._cause(blamed, "", [shows], site.package)
        made = [f"Its object comes from `{maker.code}`, at {maker.where}."] if maker else []
        return self._cause(site, effect, made, *(one.package for one in self._around(moment)))

    def _is_owned(self, moment: Moment) -> bool:
        package = self.blamed(moment).package
        return bool(package and self.upgrade.suspects(package))

    def _first(self, runs: Divergence) -> Moment | None:
        """An expression that no package accounts for passes on what its function was given."""
        moment = runs.first(self._is_owned)
        if not moment or self._is_owned(moment):
            return moment
        given = filter(None, (runs.first_feeding(call.key) for call in self._around(moment)))
        return min([moment, *given], key=runs.differing.index)

    def start_of(self, finding: Finding) -> tuple[Moment | None, bool]:
        """Returns the step at which it starts, and whether that raised."""
        runs = Divergence(self.old, self.again, self.new, test_of(finding))
        if not (raised := next(iter(runs.unfinished(finding.where or "")), None)):
            return self._first(runs), False
        earlier = runs.first_feeding(raised.site)
        if not (earlier or self.old.sites[raised.site].package):
            earlier = self._first(runs)
        return earlier or raised, not earlier

    def of_values(self, finding: Finding) -> Cause | None:
        moment, has_raised = self.start_of(finding)
        if not moment:
            return None
        if has_raised:
            site = self.old.sites[moment.site]
            return self._cause(site, "raises", [], *(s.package for s in self._around(moment)))
        old, new = (run.steps[moment].reading for run in (self.old, self.new))
        return self._of_a_step(moment, _effect(old, new) if old and new else "")

    def _evidence(self, site: Site, finding: Finding, notices: list[Notice]) -> ideas.Evidence:
        new = self.new.sites.get(site.key, site)
        near = (n for n in notices if site.covers(n.where or "") or new.covers(n.where or ""))
        words = [name for name in site.names[-1:] if site.kind != "Call" and len(name) > 2]
        about = (n for n in notices if any(re.search(rf"\b{w}\b", n.message) for w in words))
        said = [finding.symptom, *(n.message for n in (*near, *about))]
        thing = (site.kind, site.call, site.names * (site.kind != "Call"))
        reached = (s for run in (self.old, self.new) for s in run.sites.values() if s.call)
        alike = [s for s in reached if (s.kind, s.call, s.names * (s.kind != "Call")) == thing]
        return ideas.Evidence(site, new, said, alike)

    def ideas_for(self, finding: Finding, notices: list[Notice]) -> list[Idea]:
        moment, has_raised = self.start_of(finding)
        if not moment:
            return []
        site, step = self.old.sites[moment.site], self.old.steps[moment]
        seen, found = self._evidence(site, finding, notices), list[Idea]()
        if has_raised:
            found += ideas.of_keywords(seen) if site.kind == "Call" else ideas.of_names(seen)
        elif step.reading and (now := self.new.steps[moment].reading):
            found += ideas.of_dtypes(seen, step.reading, now)
        sites = [self.blamed(moment), site, self.old.sites.get(step.maker)]
        calls = (one for one in sites if one and one.kind == "Call")
        defaults = [
            i for c in calls for i in ideas.of_defaults(self._evidence(c, finding, notices))
        ]
        is_named = has_raised and "TypeError" in finding.message
        return ideas.ranked([*found, *defaults] if is_named else [*defaults, *found])

    def _growth(self, key: str, measure: int) -> float:
        return self.new.costs[key][measure] - self.old.costs.get(key, [0] * 3)[measure]

    def _by_growth(self, measure: int) -> list[str]:
        known = (key for key in self.new.costs if key in self.new.sites)
        return sorted(known, key=lambda key: -self._growth(key, measure))

    def of_costs(self, finding: Finding) -> Cause | None:
        keys = self._by_growth(measure := OF_COSTS[finding.kind])
        # Neither the steps nor the whole have libraries' imports in them, and nothing has torch's.
        imports = (site for site in self.new.sites.values() if site.kind.startswith("Import"))
        is_steps, is_whole = finding.key == "steady steps", not finding.key
        unjudged = {
            s.key for s in imports if is_steps or s.package == "torch" or (is_whole and s.package)
        }
        keys = [key for key in keys if key not in unjudged]
        if not keys or self._growth(keys[0], measure) <= 0:
            return None
        old, new = (run.costs.get(keys[0], [0] * 3)[measure] for run in (self.old, self.new))
        effect = f"takes {new:.2f} s, and took {old:.2f} s"
        if finding.kind == "memory":
            effect = f"raises the peak by {size(new)}, against {size(old)}"
        return self._cause(self.new.sites[keys[0]], effect, [])

    def costs(self) -> list[LineCost]:
        keys = sorted(self._by_growth(1), key=lambda key: -abs(self._growth(key, 1)))
        return [
            LineCost(
                where=(site := self.new.sites[key]).where,
                code=site.code,
                call=site.call,
                baseline_calls=int((old := self.old.costs.get(key, [0.0] * 3))[0]),
                calls=int((new := self.new.costs[key])[0]),
                baseline_s=old[1],
                seconds=new[1],
            )
            for key in keys[:MAX_COSTS]
        ]
