"""Finds each package, release or commit behind a red check, and a set of packages that passes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchmatrix.analysis.summary import Culprit, Remedy, Summary
from torchmatrix.basics import project
from torchmatrix.basics.errors import Exit, TorchmatrixError, UsageError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import listed, one_line
from torchmatrix.config.requirements import comes_with_torch, name_of
from torchmatrix.install.projects import code_of
from torchmatrix.search import halving, releases, safe_patch
from torchmatrix.search.halving import Names
from torchmatrix.search.probes import Prober
from torchmatrix.search.releases import IN_WORDS
from torchmatrix.search.sides import Side, release, ties_between
from torchmatrix.search.symptom import Symptom
from torchmatrix.workflow.run import Outcome

PATCH = "safe.patch"
CONFIRMATIONS = 2
MAX_CULPRITS = 20
_DECLARES = re.compile(r"(requirements|constraints).*\.(txt|in)$|\.lock$|^pyproject\.toml$")


class UndecidedError(Exception):
    """The search cannot go on. The message says what is known."""


def _label(name: str, version: str | None) -> str:
    return f"no {name}" if not version else version if name == "torch" else f"{name}=={version}"


@dataclass
class Bisection:
    prober: Prober
    kind: str | None
    tell: Callable[[str], None]
    culprits: list[Culprit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    """These sentences name what was found. The last line of the output is one of them."""
    known: dict[str, bool | None] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    patch: bytes = b""

    def run(self) -> Summary:
        ends, status = self.prober.ends, Exit.OK
        try:
            self._search(ends)
        except UndecidedError as error:
            status, self.answers = Exit.INCONCLUSIVE, [*self.answers, str(error)]
        finally:
            self.prober.free(keeping=0)
        remedy = Remedy(conclusion="\n".join(self.answers), notes=self.notes)
        summary = ends.summary.but(command="bisect", culprits=self.culprits, exit_status=status)
        return self.prober.concluded(summary, remedy, PATCH, self.patch)

    def _search(self, ends: Outcome) -> None:
        first, last = (row.name for row in ends.setup.plan.rows)
        if not (symptom := Symptom.of(ends.summary, self.kind)):
            raise UndecidedError(
                f"{last} shows no {self.kind or 'finding'} against {first}: nothing to bisect."
                if ends.summary.verdict != "inconclusive"
                or not any(r.needs_rounds for r in ends.summary.candidates)
                else f"It is still unclear whether {last} differs from {first}. Raise --max-time."
            )
        self.old, self.new = Side.of(ends, first), Side.of(ends, last)
        self._follow(symptom)
        self._hold_back(symptom)
        if self._commits():
            self._find_the_commit(symptom)

    def _follow(self, symptom: Symptom) -> None:
        self.tell(f"Looking for this {symptom.finding.kind} finding:")
        self.tell(f"    {one_line(symptom.finding.message, 200)}")

    def _shows(self, symptom: Symptom, side: Side, label: str, trial: int = 0) -> bool | None:
        key = content_key(side.as_row(), symptom, trial)
        if key not in self.known:
            outcome = self.prober.check({label: side}, symptom, trial)
            self.known[key], result = symptom.shown_in(outcome), outcome.summary.candidates[0]
            other = next((f.message for f in result.findings if f.fails), "it stays unclear")
            why = f"stepped over: {one_line(result.reason or other, 200)}"
            word = why if (answer := self.known[key]) is None else IN_WORDS[answer]
            ratio = f" (time ratio {result.ratio:.2f})" if symptom.ratio and result.ratio else ""
            self.tell(f"  {'again, ' * bool(trial)}{label}: {word}{ratio}")
        return self.known[key]

    def _differs_beside_packages(self) -> str:
        def code(side: Side) -> object:
            top = code_of(side.row, self.prober.ends.setup.root)
            recipes = {
                Path(row.dockerfile or row.conda or "") for row in self.prober.ends.setup.plan.rows
            }
            files = (
                f for f in project.files(top) if not (_DECLARES.search(str(f)) or f in recipes)
            )
            return [(f, project.digest(top / f)) for f in files if (top / f).is_file()]

        sides, root = (self.old, self.new), self.prober.ends.setup.root
        has_code = len({code_of(side.row, root) for side in sides}) > 1
        has_code = has_code and code(self.old) != code(self.new)
        if (
            whole := "image"
            if self.new.row.image
            else "conda environment" * bool(self.new.row.conda)
        ):
            return f"{whole} or code" if has_code else whole
        if has_code:
            return "code"
        return "Python" if self.old.row.python != self.new.row.python else ""

    def _beside_packages(self) -> str:
        moved, row = self.old.differing(self.new), self.prober.ends.summary.environments[-1]
        others = [text for text in row.differences if text.split()[0] not in moved]
        return f": {listed(others, 8)}" if others else "."

    def _start_for(self, symptom: Symptom, bad: Side, is_doubted: bool) -> Side | None:
        """Returns the baseline's packages with code that works on them, if they are to blame."""
        other, moved = self._differs_beside_packages(), self.old.differing(bad)
        other = other or "settings" * is_doubted
        start = replace(bad.taking(moved, self.old), probe=self.old.probe)
        label = f"the new {other} with the old packages"
        answer = self._shows(symptom, start, label) if other and moved else not moved
        if answer is None:
            label = f"the old {other} with the new packages"
            if not self._shows(symptom, self.old.taking(moved, bad), label):
                self.answers.append(f"It needs the new {other}, which needs the new packages.")
                return None
            return self.old
        if answer and self.new.row.ready_made:
            rest = self._beside_packages()
            self.answers.append(f"The cause lies outside the Python packages, in the {other}{rest}")
        elif answer:
            self.answers.append(f"No package is to blame, but the {other or 'settings'}.")
        return None if answer else start

    def _hold_back(self, first: Symptom) -> None:
        """One culprit may hide the next, so it goes on until a whole check finds nothing more."""
        symptom: Symptom | None = first
        current, outcome, is_unchanged = self.new, self.prober.ends, False
        while symptom:
            if not (start := self._start_for(symptom, current, is_unchanged)):
                if is_unchanged:  # holding the package back did nothing, so it was no culprit
                    del self.culprits[-1], self.answers[-2]
                break
            if len(self.culprits) >= MAX_CULPRITS:
                raise UndecidedError(f"It still fails with {MAX_CULPRITS} packages held back.")
            safe = self._without(self._culprits(symptom, start, current), start, current)
            outcome = self.prober.check({"held-back": safe})
            for broken in outcome.summary.did_not_run:
                self.notes.append(f"There is no {PATCH}: {broken.reason}")
                return
            current = replace(Side.of(outcome, "held-back"), row=self.new.row)
            self.tell(f"  with {listed(self._holds())}: {outcome.summary.verdict}")
            is_unchanged = bool(symptom.shown_in(outcome))
            symptom = Symptom.of(outcome.summary, self.kind)
            if symptom := symptom if symptom and (symptom.finding.fails or self.kind) else None:
                self._follow(symptom)
        if self.culprits and outcome.summary.verdict == "pass":
            self._write_patch(current)
            if self.new.row.resolution:
                last = {
                    c.package: c.bound + c.good.partition("+")[0] for c in self.culprits if c.good
                }
                self.answers.append(f"The bound to publish is {listed(map(''.join, last.items()))}")
        elif self.culprits:
            self.notes.append(
                f"There is no {PATCH}, since no set passed. {outcome.summary.conclusion}"
            )

    def _holds(self) -> list[str]:
        last = {culprit.package: culprit.good for culprit in self.culprits}
        return [f"{name} at {good}" if good else f"no {name}" for name, good in last.items()]

    def _without(self, found: list[Culprit], start: Side, bad: Side) -> Side:
        ties = ties_between(start, bad)
        every = frozenset(ties.needs)
        for culprit in found:
            if culprit.good and release(culprit.good):
                self.held[culprit.package] = culprit.good.removesuffix("+cpu")
            else:
                bad = bad.taking(every - ties.without(every, frozenset([culprit.package])), start)
        return bad.at(dict(self.held), self.old, self.new) if self.held else bad

    def _culprits(self, symptom: Symptom, start: Side, bad: Side) -> list[Culprit]:
        ties = ties_between(start, bad)

        def shows(names: Names) -> bool | None:
            if not names or names == ties.needs.keys():
                return bool(names)
            own = sorted(name for name in names if name == "torch" or not comes_with_torch(name))
            return self._shows(
                symptom, start.taking(names, bad), f"moving {listed(own or names, 4)}"
            )

        moved, units = halving.needed(ties, symptom.suspects, shows)
        if not units:
            raise UndecidedError(
                f"It comes with {listed(sorted(moved), 20)}, which only run together."
            )
        found = []
        for unit in units:
            name = self._lead(unit, symptom, bad)
            rest = start.taking(ties.without(moved, unit), bad)
            good, first = self._releases(symptom, name, rest, start.taking(moved, bad))
            partners = sorted(n for n in moved - {name} if not comes_with_torch(n) or n == "torch")
            cause, ends = (
                symptom.finding.cause,
                [*filter(None, map(release, (good or "", first or "")))],
            )
            found.append(
                Culprit(
                    package=name,
                    good=good,
                    bad=first,
                    file=cause.file if cause else None,
                    line=cause.line if cause else None,
                    finding=one_line(symptom.finding.symptom),
                    together_with=partners,
                    bound=">=" if ends != sorted(ends) else "<=",
                )
            )
            self.culprits.append(found[-1])
            self.answers.append(f"The first release that shows it is {_label(name, first)}")
        return found

    def _lead(self, unit: Names, symptom: Symptom, bad: Side) -> str:
        """Of packages that only move together, it takes torch, the suspect or the one on top."""
        required = {name_of(wanted.name) for name in unit for wanted in bad.requirements(name)}
        names = ["torch", *symptom.suspects, *sorted(unit - required), *sorted(unit)]
        return next(name for name in names if name in unit)

    def _releases(
        self, symptom: Symptom, name: str, good: Side, bad: Side
    ) -> tuple[str | None, str | None]:
        """Returns its last good release and its first bad one, which has shown it again."""
        try:
            steps = releases.of_package(name, good, bad, self.prober.ends.setup.root)
        except UsageError as error:
            steps = [good.version(name), bad.version(name)]
            self.notes.append(f"No release of {name} between the two was tried: {error}")

        def shows(version: str | None, trial: int = 0) -> bool | None:
            side = (
                bad if version == steps[-1] else good.at({name: version or ""}, self.old, self.new)
            )
            return self._shows(symptom, side, _label(name, version), trial)

        last, firsts = halving.first_showing(steps, shows)
        if len(firsts) > 1:
            self.notes.append(f"{_label(name, last)} is the last release known to be without it.")
            labels = listed((_label(name, version) for version in firsts), 99)
            raise UndecidedError(f"The first release that shows it is one of {labels}")
        if not all(shows(firsts[0], trial + 1) for trial in range(CONFIRMATIONS)):
            raise UndecidedError(
                f"The finding is flaky: {_label(name, firsts[0])} showed it once, and not again. "
                "So no answer above proves anything."
            )
        if name == "torch" and self.new.row.device == "cpu":
            self.notes.append("It ran on the CPU, so CUDA is not the cause.")
        elif name == "torch":
            self.notes += filter(None, [releases.other_build(last or "", firsts[0] or "", shows)])
        return last, firsts[0]

    def _write_patch(self, safe: Side) -> None:
        def passes(side: Side) -> bool:
            return self.prober.check({"patched": side}).summary.verdict == "pass"

        setup = self.prober.ends.setup
        try:
            self.patch = safe_patch.made(setup, (self.old, self.new), safe, self.culprits, passes)
        except TorchmatrixError as error:
            self.notes.append(
                f"There is no {PATCH}: {error}. It passes with {listed(self._holds())}."
            )

    def _commits(self) -> list[str]:
        first, last = self.prober.ends.setup.plan.rows
        if not (first.commit and last.commit):
            return []
        found = releases.commits(self.prober.ends.setup.root, first.commit, last.commit)
        return found if len(found) > 1 else []

    def _find_the_commit(self, symptom: Symptom) -> None:
        def shows(commit: str) -> bool | None:
            outcome = self.prober.check_commit(commit, symptom)
            answer = symptom.shown_in(outcome) if outcome else None
            self.tell(f"  {commit}: {'stepped over' if answer is None else IN_WORDS[answer]}")
            return answer

        last, firsts = halving.first_showing(self._commits(), shows)
        if len(firsts) > 1:
            self.notes.append(f"{last} is the last commit known to be without it.")
            raise UndecidedError(f"The first commit that shows it is one of {listed(firsts, 99)}")
        self.answers.append(f"The first commit that shows it is {firsts[0]}")
