"""Applies what a team lets pass: kinds that are only reported, and accepted findings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchmatrix.analysis.pair import Pair, Statement, Untested
from torchmatrix.analysis.summary import USUAL_MARGIN, Finding, Result
from torchmatrix.basics.hiding import without_marks
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import UNREADABLE, listed, one_line
from torchmatrix.config.settings import Acceptance, Gate, Settings
from torchmatrix.records.run import Run

ROOM_TO_GROW = 1.05
# These are notes unless their kind is set to `fail`. Other notes tell of harmless things.
_NOTED_BY_DEFAULT = ("lost-test", "random-stream", "rollback")


def as_written(name: str, most: int = 500) -> str:
    """Returns a key or the name of a size as the file of accepted findings can hold it."""
    return one_line(without_marks(name), most).replace(UNREADABLE, "?")


def lasting_key(kind: str, key: str) -> str:
    """A crash stays the same one when its line moves."""
    return as_written(re.sub(r":?\d+| None$", "", key) if kind == "crash" else key)


def id_of(workload: str, kind: str, key: str) -> str:
    return content_key(workload, kind, lasting_key(kind, key))[:6]


def acceptance(pair: Pair, kind: str, key: str) -> Acceptance | None:
    wanted, entries = id_of(pair.workload.name, kind, key), pair.run.settings.gate.accepted
    return next((e for e in entries if id_of(e.workload, e.kind, e.key) == wanted), None)


def _against(finding: Finding, entry: Acceptance) -> Iterator[Statement]:
    sizes = {as_written(name): size for name, size in finding.sizes.items()}
    limits = {name: ROOM_TO_GROW * entry.sizes.get(name, 0) for name in sizes}
    grown = [
        f"{name} is {size.value:.4g}, and was {entry.sizes[name]:.4g}"
        if name in entry.sizes
        else "other words differ than before"
        if re.fullmatch(r"(words|bytes) [\da-f]{1,8}", name)
        else f"`{name}` is new"
        for name, size in sizes.items()
        if size.low > limits[name]
    ]
    if grown:
        news = f"It has grown since it was accepted ({entry.origin}): {listed(grown, 4)}."
        yield finding.but(details=[news, *finding.details])
        return
    yield finding.but(fails=False, waived=True, accepted=entry.reason)
    if any(size.high > limits[name] for name, size in sizes.items()):
        text = f"whether the accepted {finding.kind} finding has grown"
        yield Untested(text, blocks=True, needs_rounds=True)


def _mode(pair: Pair, kind: str) -> str | None:
    modes = pair.run.settings.gate.modes
    follows_numbers = kind == "random-stream" and modes.get("numbers") == "report"
    return modes.get(kind, "report" if follows_numbers else None)


def _of_finding(pair: Pair, finding: Finding) -> Iterable[Statement]:
    mode = _mode(pair, finding.kind)
    fails = finding.fails or (mode == "fail" and finding.kind in _NOTED_BY_DEFAULT)
    finding = finding.but(id=id_of(pair.workload.name, finding.kind, finding.key), fails=fails)
    entry = acceptance(pair, finding.kind, finding.key) if fails else None
    return [] if mode == "off" else _against(finding, entry) if entry else [finding]


def applied(pair: Pair, kind: str, said: Iterable[Statement]) -> Iterator[Statement]:
    """Applies the gate's settings to what a check of this kind said."""
    for statement in said:
        for one in _of_finding(pair, statement) if isinstance(statement, Finding) else [statement]:
            if isinstance(one, Finding) and one.fails and _mode(pair, one.kind) == "report":
                one = one.but(fails=False, waived=True)
            elif isinstance(one, Untested) and one.blocks:
                is_waived = one.is_unseen and _mode(pair, "unseen") in ("report", "off")
                if is_waived or _mode(pair, kind) == "report":
                    one = replace(one, blocks=False, needs_rounds=False)
            yield one


def loosened(settings: Settings) -> Iterator[str]:
    gate, usual = settings.gate, Gate()
    modes = {**gate.modes, "warning": gate.warnings.replace("ignore", "off").replace("report", "")}
    for mode, how in (("off", "not looked at"), ("report", "only reported")):
        kinds = [kind for kind in modes if modes[kind] == mode]
        if kinds := [
            kind for kind in kinds if mode == "off" or kind not in ("lost-test", "rollback")
        ]:
            yield f"{how}: {listed(kinds, 12)}"
    for name, value, default in (
        ("the margin for speed", settings.margin, USUAL_MARGIN),
        ("the limit for memory", gate.memory, usual.memory),
    ):
        if value > default:
            yield f"{name} is {100 * value:g}%, in place of {default:.0%}"
    if gate.sets_rtol and gate.rtol:
        yield f"results may differ by rtol {gate.rtol:g}, in place of what rounding accounts for"
    if gate.atol > usual.atol:
        yield f"numbers may differ by atol {gate.atol:g}"
    yield from (f"{name} {rule}" for name, rule in gate.metrics.items())


def stale(run: Run, candidates: list[Result]) -> Iterator[str]:
    """A check that could not look for an entry's finding says nothing of it."""
    gate = run.settings.gate
    found = {f.id for result in candidates for f in result.all_findings if f.fails or f.waived}
    complete = {result.workload for result in candidates if run.finished} - {
        result.workload for result in candidates if result.status != "ok"
    }
    elsewhere = {entry.workload for entry in gate.accepted} - {w.name for w in run.workloads}
    for entry in gate.accepted:
        was_sought = entry.workload in complete and gate.modes.get(entry.kind) != "off"
        if was_sought and id_of(entry.workload, entry.kind, entry.key) not in found:
            yield (
                f"{entry.origin}: this {entry.kind} finding no longer occurs, so remove its "
                f"entry ({one_line(entry.reason, 100)})"
            )
    if elsewhere:
        yield f"the entries for {listed(sorted(elsewhere))}, which this check did not run"
