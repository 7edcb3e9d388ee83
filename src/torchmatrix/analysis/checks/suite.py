"""Judges a test suite, test by test. A test is run again before it is blamed."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torchmatrix.analysis import probes
from torchmatrix.analysis.pair import SIDES, Check, Pair, Remark, RunRequest, Statement, Untested
from torchmatrix.analysis.summary import Finding, Size, Suite
from torchmatrix.basics.text import listed, one_line, opening_words
from torchmatrix.records.samples import PYTEST_ITSELF, CaseOutcome
from torchmatrix.records.series import Series

MAX_RESTARTS = 3
RERUNS_ALONE = 3
# A test that fails only at times, and never in the baseline, is run until one of these is reached.
FAILURES_TO_BLAME, PASSES_TO_CLEAR = 5, 4
WHOLE = "whole suite again"
SLOWER_TIMES, SLOWER_S = 2, 0.5
_RED = ("failed", "crashed")

Outcomes = dict[str, CaseOutcome]


def _runs(series: Series, purpose: str) -> list[Outcomes]:
    return [sample.tests for name, sample in series.watches.items() if name.startswith(purpose)]


def _first_run(series: Series) -> Outcomes:
    """A test that kills the process ends a run, and later runs take the rest."""
    found = dict(series.pilot.tests) if series.pilot else {}
    for rest in _runs(series, "rest"):
        found.update({name: test for name, test in rest.items() if name in found})
    return found


def _named(tests: Outcomes, *outcomes: str) -> list[str]:
    return [name for name, test in tests.items() if test.outcome in outcomes]


def _holders(name: str) -> list[str]:
    """A file or folder that cannot be collected has an outcome, which stands for its tests'."""
    file = name.partition("::")[0]
    return [file, *itertools.accumulate(file.split("/")[:-1], lambda a, b: f"{a}/{b}")]


def outcome_of(tests: Outcomes, name: str) -> str | None:
    if own := next((tests[place] for place in (name, *_holders(name)) if place in tests), None):
        return own.outcome
    if "::" in name:
        return None
    within = {test.outcome for other, test in tests.items() if name in _holders(other)}
    return "passed" if "passed" in within else next(iter(within), None)


def _reds(runs: list[Outcomes], name: str) -> set[bool]:
    outcomes = (outcome_of(tests, name) for tests in runs)
    return {outcome in _RED for outcome in outcomes if outcome not in (None, "not run")}


@dataclass
class Suites:
    pair: Pair

    def __post_init__(self) -> None:
        self.sides = (self.pair.baseline, self.pair.candidate)
        self.old, self.new = map(_first_run, self.sides)
        self.old_alone, self.new_alone = (_runs(series, "alone") for series in self.sides)

    @cached_property
    def suspects(self) -> list[str]:
        return [name for name in _named(self.new, *_RED) if outcome_of(self.old, name) not in _RED]

    def _needs_company(self, name: str) -> bool:
        """Tells whether running the test alone says nothing, because it depends on other tests."""
        return _reds(self.new_alone, name) == {False} or _reds(self.old_alone, name) == {True}

    def _varies_alone(self, name: str) -> bool:
        return any(len(_reds(runs, name)) > 1 for runs in (self.old_alone, self.new_alone))

    def failures_alone(self, name: str) -> int:
        return sum(outcome_of(tests, name) in _RED for tests in self.new_alone)

    def _needs_a_rerun(self, name: str) -> bool:
        if not self._varies_alone(name):
            return len(self.new_alone) < RERUNS_ALONE
        failures = self.failures_alone(name)
        is_open = failures < FAILURES_TO_BLAME and len(self.new_alone) - failures < PASSES_TO_CLEAR
        return is_open and True not in _reds(self.old_alone, name)

    def is_flaky(self, name: str) -> bool:
        if self._varies_alone(name):
            is_rare = self.failures_alone(name) < FAILURES_TO_BLAME
            return is_rare or True in _reds(self.old_alone, name)
        old, new = (_reds(_runs(series, WHOLE), name) for series in self.sides)
        return self._needs_company(name) and (True in old or False in new)

    def stages(self) -> Iterator[list[RunRequest]]:
        for side, series, tests in zip(SIDES, self.sides, (self.old, self.new), strict=True):
            rest, restarts = _named(tests, "not run"), len(_runs(series, "rest"))
            if rest and _named(tests, "crashed") and restarts < MAX_RESTARTS:
                yield [RunRequest(side, f"rest {restarts + 1}", {"tests": rest})]
        if not self.pair.run.request.repeats_failures:
            return
        # The baseline's runs may serve several rows, so each names its row.
        if doubted := list(filter(self._needs_a_rerun, self.suspects)):
            number = len(self.new_alone) + 1
            purpose = f"alone {number}, for {self.pair.row.name}"
            yield [
                RunRequest(side, purpose, {"tests": doubted}, round=1 + number) for side in SIDES
            ]
        if any(self._needs_company(n) and not self._varies_alone(n) for n in self.suspects):
            yield [RunRequest(side, WHOLE, {"tests": None}, round=2) for side in SIDES]

    def requests(self) -> list[RunRequest]:
        missing = (
            [w for w in one if w.purpose not in self.pair.of(w.side).watches]
            for one in self.stages()
        )
        return next(filter(None, missing), [])

    def _is_slower(self, name: str) -> bool:
        before, after = (tests[name].seconds for tests in (self.old, self.new))
        return bool(before) and after > max(SLOWER_TIMES * before, before + SLOWER_S)

    def sorted(self) -> Suite:
        flaky = list(filter(self.is_flaky, self.suspects))
        later = {name: outcome_of(self.new, name) for name in _named(self.old, "passed")}
        passing = [name for name in later if later[name] == "passed" and name in self.new]
        return Suite(
            passing=len(passing),
            newly_failing=[name for name in self.suspects if name not in flaky],
            already_failing=[n for n in _named(self.new, *_RED) if n not in self.suspects],
            fixed=[n for n in _named(self.old, *_RED) if outcome_of(self.new, n) == "passed"],
            vanished=[name for name in later if later[name] is None],
            newly_skipped=[name for name in later if later[name] == "skipped"],
            flaky=flaky,
            slower=list(filter(self._is_slower, passing)),
        )


def _failure(seen: Suites, name: str) -> Finding:
    test, before = seen.new[name], outcome_of(seen.old, name)
    what = "newly fails" if before == "passed" else "is new, and fails" if not before else "fails"
    what = "newly fails" if name == PYTEST_ITSELF else what
    where = f" at {test.where}" if test.where else ""
    details = []
    if needs_suite := _reds(seen.new_alone, name) == {False}:
        details.append("It passes alone, and fails in each run of the whole suite.")
    elif False in _reds(seen.new_alone, name):
        details.append(f"It failed in {FAILURES_TO_BLAME} further runs, but not in all of them.")
    return Finding(
        kind="test",
        key=name,
        message=f"{name} {what}{where}: {one_line(test.message, 400)}",
        fails=True,
        details=details,
        sizes={opening_words(test.message): Size()},
        where=test.where,
        error=test.error,
        needs_suite=needs_suite,
    )


def _findings(seen: Suites, suite: Suite) -> Iterator[Finding]:
    yield from (_failure(seen, name) for name in suite.newly_failing)
    # A branch that loses tests while it configures pytest otherwise has narrowed its workload.
    narrows = bool((branch := seen.pair.run.branch) and branch.pytest_settings)
    for name in suite.vanished:
        yield Finding(kind="lost-test", key=name, message=f"{name} has vanished", fails=narrows)
    for name in suite.newly_skipped:
        test = next(seen.new[place] for place in (name, *_holders(name)) if place in seen.new)
        message = f"{name} is newly skipped: {one_line(test.message, 200)}"
        yield Finding(kind="lost-test", key=name, message=message, fails=narrows)
    for name in suite.slower:
        before, after = (tests[name].seconds for tests in (seen.old, seen.new))
        message = f"{name} took {after:.2f} s against {before:.2f} s, in one run each"
        yield Finding(kind="speed", key=name, message=message)


def _of_the_ends(seen: Suites, suite: Suite) -> Iterator[Statement]:
    """At an end of the declared range, a failure is not excused by being the baseline's too."""
    pair, base = seen.pair, seen.pair.run.plan.baseline_row
    if not (base.resolution or pair.row.resolution):
        return
    runs = [*map(_first_run, pair.others)]
    for row, tests, names in (
        (base, seen.old, suite.fixed),
        (pair.row, seen.new, suite.already_failing),
    ):
        for name in names if row.resolution else []:
            if any(outcome_of(run, name) == "passed" for run in runs):
                cause = one_line(tests[name].message, 400)
                message = f"{name} fails in {row.name}, which the project allows: {cause}"
                other = row.name if row is base else None
                finding = Finding(kind="test", key=name, message=message, fails=True)
                yield finding.but(environment=other, error=tests[name].error)
    known = probes.probes_of(pair.run)
    is_alike = known[base.name].packages == known[pair.row.name].packages
    if pair.row.resolution and suite.already_failing and is_alike:
        text = "whether its packages break the failing tests: the baseline has the same ones"
        yield Untested(f"{text}. Name one that works with --from", blocks=True, is_unseen=True)


def _compare(pair: Pair) -> Iterator[Statement]:
    seen = Suites(pair)
    if not pair.run.is_gated:
        return
    if not pair.candidate.pilot or seen.requests():
        yield Untested("its tests: they were not all run, or run again", blocks=True)
        return
    yield (suite := seen.sorted())
    yield from _findings(seen, suite)
    yield from _of_the_ends(seen, suite)
    for names, what in (
        (suite.already_failing, "Already failing in the baseline"),
        ([] if pair.run.plan.baseline_row.resolution else suite.fixed, "Fixed"),
        (suite.flaky, "Flaky, since running them again gave another outcome"),
    ):
        yield from [Remark(f"{what}: {listed(names)}.")] if names else []
    if count := len({*_named(seen.old, "not run"), *_named(seen.new, "not run")}):
        yield Untested(f"{count} of the tests, which pytest did not get to", blocks=True)
    if lost := len(suite.vanished + suite.newly_skipped):
        yield Untested(f"{lost} of the baseline's passing tests, which no longer run")
    if not (suite.passing or suite.newly_failing):
        yield Untested("anything: no test passes on both sides", blocks=True)
    yield Untested("its memory, and what its tests print or write")


CHECK = Check(
    {"test": "fails tests", "lost-test": "no longer runs some tests"},
    _compare,
    severity=6,
    judges=("suites",),
    requests=lambda pair: Suites(pair).requests(),
)
