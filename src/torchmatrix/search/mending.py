"""Looks for the edits that make an upgrade pass. A guess is kept only if checks bear it out."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from torchmatrix.analysis import blame
from torchmatrix.analysis.summarise import is_settled
from torchmatrix.analysis.summary import Edit, Finding, Remedy, Summary
from torchmatrix.basics.errors import Exit, TorchmatrixError, UsageError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import counted, duration, listed, one_line
from torchmatrix.records.causes import Idea
from torchmatrix.records.series import series_of
from torchmatrix.search import draft, edits, halving, releases
from torchmatrix.search.draft import Draft, Files
from torchmatrix.search.halving import Names
from torchmatrix.search.probes import Prober
from torchmatrix.search.sides import Side, ties_between
from torchmatrix.workflow.run import Outcome

PATCH = "fix.patch"
USUAL_TIME_S = 900
MAX_ATTEMPTS = 60
NEW, OLD = "patched", "patched-baseline"


class Failure(NamedTuple):
    workload: str
    finding: Finding
    ideas: list[Idea]

    @property
    def error(self) -> object:
        """An error stays the same one, although its expression is edited."""
        where = self.finding.where
        return (self.workload, where, *self.finding.sizes) if where else self

    @property
    def place(self) -> tuple[str, ...]:
        cause = self.finding.cause
        where = (cause.file, cause.code) if cause and cause.code else (self.finding.key,)
        return self.workload, *where


@dataclass(frozen=True)
class State:
    """Holds some edits, and what a check has said of the code with them."""

    failures: list[Failure]
    changes: Files = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    mended: tuple[Finding, ...] = ()
    passes: bool = False
    has_a_stand_in: bool = False
    """An edit takes another module's function for the old one, so only a pass bears it out."""
    suits_the_baseline: bool | None = True

    @property
    def rank(self) -> tuple[bool, bool, int]:
        return self.passes, bool(self.suits_the_baseline) or not self.passes, len(self.mended)


def _failures(outcome: Outcome) -> list[Failure]:
    found, series = [], series_of(outcome.results)
    for result in outcome.summary.candidates:
        run = series[result.workload, result.environment].watches.get(blame.VALUES)
        for finding in (finding for finding in result.findings if finding.fails):
            ideas = run.ideas.get(blame.label(finding), []) if run else []
            found.append(Failure(result.workload, finding, ideas))
    return found


@dataclass
class Mending:
    prober: Prober
    tell: Callable[[str], None]
    may_trust: bool = False
    applies: bool = False
    tried: list[str] = field(default_factory=list)
    attempts: int = 0

    def run(self) -> Summary:
        ends = self.prober.ends
        summary = ends.summary.but(command="fix", exit_status=Exit.GATE_FAILED)
        if ends.summary.verdict != "fail":
            status = Exit.OK if ends.summary.verdict == "pass" else Exit.GATE_FAILED
            remedy = Remedy(conclusion=f"There is nothing to mend. {ends.summary.conclusion}")
            return self.prober.concluded(summary.but(exit_status=status), remedy, PATCH, b"")
        self.old, self.new = (Side.of(ends, row.name) for row in ends.setup.plan.rows)
        self.limit_s = ends.setup.settings.max_time or USUAL_TIME_S
        self.prober.deadline = time.monotonic() + self.limit_s
        with draft.of(self.new, ends.setup) as self.draft:
            start = State(_failures(ends))
            self.first_places = {failure.place for failure in start.failures}
            best = self._best_from(start)
            self.draft.reset(best.changes)
            notes = [] if best is start else self._of_a_patch(best)
            notes += [] if best.passes else self._of_the_rest(best)
            patch = b""
            try:
                patch = self.draft.patch()
            except TorchmatrixError as error:
                notes.append(f"There is no {PATCH}: {error}. --apply makes the edits.")
        self.prober.free(keeping=0)
        remedy = Remedy(conclusion=self._conclusion(best), notes=notes, edits=[*best.edits])
        summary = summary.but(exit_status=Exit.OK) if best.passes else summary
        summary = self.prober.concluded(summary, remedy, PATCH, patch)  # also if applying fails
        if not (self.applies and best.changes):
            return summary
        folder = ends.setup.root if self.new.row.commit else self.draft.source
        _apply(self.draft, best.changes, folder)
        changed = f"Changed: {listed(os.path.relpath(folder / name) for name in best.changes)}"
        remedy = remedy.but(is_applied=True, notes=[*notes, changed])
        return self.prober.concluded(summary, remedy, PATCH, patch)

    @property
    def _is_over(self) -> bool:
        return self.attempts >= MAX_ATTEMPTS or time.monotonic() > (self.prober.deadline or 0)

    def _check(self, sides: dict[str, Side], is_whole: bool) -> Outcome:
        """An attempt leaves out speed and memory, and does not run a failing test again."""
        setup = self.prober.setup_for(sides)
        # The environments of the two ends serve, and only the code is another.
        rows = {NEW: self.prober.ends.setup.plan.rows[1], OLD: setup.plan.baseline_row}
        planned = [
            rows.get(row.name, row).but(name=row.name, project=str(self.draft.folder), commit=None)
            for row in setup.plan.rows[1:]
        ]
        setup = replace(setup, plan=setup.plan.but(rows=[setup.plan.baseline_row, *planned]))
        if not is_whole:
            request = setup.request.but(repeats_failures=False)
            setup = replace(setup.without(["speed", "memory"]), request=request)
        return self.prober.ask(setup, is_settled, content_key(self.draft.changes()), is_whole)

    def _passes(self, sides: dict[str, Side]) -> bool | None:
        verdict = self._check(sides, is_whole=False).summary.verdict
        return None if verdict == "inconclusive" else verdict == "pass"

    def _attempt(self, state: State, failure: Failure, idea: Idea) -> State | None:
        """Returns what comes of an idea, if the failure is gone with it."""
        self.draft.reset(state.changes)
        why_not = edits.objection(idea, self.may_trust)
        if why_not or not (made := edits.apply(self.draft, idea)):
            why = why_not or "it does not fit there, or would change an assertion or a seed"
            self.tried.append(f"Not tried: {idea.reason} But {why}.")
            return None
        self.attempts += 1
        outcome = self._check({NEW: self.new}, is_whole=False)
        failures = _failures(outcome)
        passes, left = outcome.summary.verdict == "pass", {one.place for one in failures}
        left |= {failure.place for one in failures if one.place[1:] == (failure.finding.key,)}
        left |= {failure.place for one in failures if one.error == failure.error}
        is_gone = passes or (failures and failure.place not in left)
        word = "passes" if passes else "that failure is gone" if is_gone else "does not help"
        self.tell(f"  {made[0].file}:{made[0].line}: {idea.reason} ... {word}")
        self.tried.append(f"Tried at {made[0].file}:{made[0].line}: {idea.reason}")
        if not is_gone:
            return None
        mended = (*state.mended, failure.finding)
        home, _, name = idea.new.rpartition(".")
        is_other = idea.action == "rename" and bool(home) and "{}" not in home and name != idea.old
        changes, has_a_stand_in = self.draft.changes(), state.has_a_stand_in or is_other
        return State(failures, changes, (*state.edits, *made), mended, passes, has_a_stand_in)

    def _confirmed(self, state: State) -> State | None:
        """Returns it if the runs bear its edits out. A wrong one may only trade failures.

        So a failure that is new counts as hidden only if it raises, and the edits leave the
        baseline's results as they were.
        """
        self.draft.reset(state.changes)
        new = [f.finding.cause for f in state.failures if f.place not in self.first_places]
        if not all(
            cause and cause.effect == "raises" and not state.has_a_stand_in for cause in new
        ):
            return None
        if not (suits := self._passes({OLD: self.old})) and new:
            return None
        if state.passes and (whole := self._check({NEW: self.new}, True)).summary.verdict != "pass":
            self.tried.append(f"With speed and memory: {whole.summary.conclusion}")
            failures = _failures(whole)
            state = replace(state, passes=False, failures=failures)
        return replace(state, suits_the_baseline=suits)

    def _best_from(self, state: State) -> State:
        """Tries each idea in turn, and goes on from it to the failure that was hidden behind."""
        best = state if not state.edits else None
        for failure in state.failures:
            self.tell(f"Mending: {one_line(failure.finding.message, 200)}")
            for idea in failure.ideas:
                if self._is_over or not (later := self._attempt(state, failure, idea)):
                    continue
                found = self._best_from(later) if later.failures else later
                if found is later:
                    found = self._confirmed(later) or state
                if found is not state and (not best or found.rank > best.rank):
                    best = found
                if best and best.passes and best.suits_the_baseline:
                    return best
            if best and best is not state:
                return best  # the other failures were tried from there
        return best or state

    def _of_a_patch(self, best: State) -> list[str]:
        notes = [f"Mended: {one_line(finding.message, 200)}" for finding in best.mended]
        if best.suits_the_baseline:
            return [*notes, "The patched code still gives the same results on the baseline."]
        if best.suits_the_baseline is None:
            return [*notes, "Whether the patched code works on the baseline could not be told."]
        bounds = listed(self._lower_bounds(best)) or "the candidate's packages"
        return [*notes, f"No edit was found that works on both sides. The patch needs {bounds}."]

    def _lower_bounds(self, best: State) -> Iterator[str]:
        """Searches as for a culprit, but for the releases from which the patch passes."""
        ties = ties_between(self.old, self.new)
        start = self.new.taking(frozenset(ties.needs), self.old)

        def passes(side: Side) -> bool | None:
            return None if self._is_over or not best.passes else self._passes({"bound": side})

        def with_moved(names: Names) -> bool | None:
            is_an_end = not names or names == ties.needs.keys()
            return bool(names) if is_an_end else passes(start.taking(names, self.new))

        suspects = [name for f in best.mended if f.cause for name in f.cause.suspects]
        moved, units = halving.needed(ties, suspects, with_moved)
        for unit in units:
            name = next(n for n in ["torch", *suspects, *sorted(unit)] if n in unit)
            rest, steps = (
                start.taking(ties.without(moved, unit), self.new),
                [None, self.new.version(name)],
            )
            with contextlib.suppress(UsageError):
                steps = releases.of_package(name, self.old, self.new, self.prober.ends.setup.root)
            sides = {text: rest.at({name: text or ""}, self.old, self.new) for text in steps}
            first = halving.first_showing([*sides.values()], passes)[1][-1]
            yield f"{name}>={first.releases[name]}"

    def _of_the_rest(self, best: State) -> list[str]:
        notes = [f"Left: {one_line(failure.finding.message, 300)}" for failure in best.failures]
        notes += dict.fromkeys(self.tried) or ["Neither environment suggested an edit."]
        if self._is_over:
            notes.append(
                f"It stopped after {self.attempts} attempts, within {duration(self.limit_s)}."
            )
        causes = (failure.finding.cause for failure in best.failures if failure.finding.cause)
        for name in dict.fromkeys(name for cause in causes for name in cause.suspects[:1]):
            notes.append(
                f"Hold back the suspect {name} at {self.old.version(name)}. `torchmatrix bisect` "
                "proves it, and finds the last good release."
            )
        return notes

    def _conclusion(self, best: State) -> str:
        if not best.edits:
            return "Nothing could be mended."
        done = f"{counted(len(best.edits), 'edit')} for {counted(len(best.mended), 'failure')}"
        return f"With {done}, the check {'passes' if best.passes else 'still fails'}."


def _apply(made: Draft, changes: Files, root: Path) -> None:
    """It changes all files or none."""
    for name in changes:
        if not (root / name).is_file() or (root / name).read_bytes() != made.originals[name]:
            raise TorchmatrixError(
                f"{name} is not as the candidate has it, so nothing was changed. Check out the "
                f"candidate, and apply {PATCH} there."
            )
    for name, data in changes.items():
        (root / name).write_bytes(data)
