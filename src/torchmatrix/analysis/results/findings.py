"""Puts changed results into findings: one for the tensors, and one for each text or file."""

import math
import re
from collections.abc import Iterator
from itertools import zip_longest

from torchmatrix.analysis.results.comparison import Comparison
from torchmatrix.analysis.summary import Finding, Size, way
from torchmatrix.basics.data import grouped
from torchmatrix.basics.hiding import without_marks
from torchmatrix.basics.model import content_key
from torchmatrix.basics.protocol import ANSWERS
from torchmatrix.basics.text import change_text, listed, one_line
from torchmatrix.compare import lines
from torchmatrix.compare.files import ARRAY, BYTES
from torchmatrix.compare.judge import Difference, Judgement
from torchmatrix.compare.text import ERROR, NEW_LINES, ORDER, TRACEBACK
from torchmatrix.compare.trace import COUNT, FILE_NAMES, METRICS, TENSORS, VALUES, WORK, Key
from torchmatrix.compare.values import Number, Sketch, Value

MAX_DIFF_PAIRS = 4
_SOURCES = {"stdout": "its output", "stderr": "its log", "yielded": "what it yields"}
_HINTS = {
    "inputs": "The model is given other data, so look at how it is loaded and prepared.",
    "weights": "The model starts from other weights, so look at how they are made or loaded.",
    "parameters": "The gradients agree, so look at the optimizer's step.",
}


def described(seen: Comparison, what: Key | Difference) -> str:
    """Names a key or a place in it, such as "loss" or "the gradients of step 3 (train.py:12)"."""
    key, number = (what, 1) if isinstance(what, Key) else (what.key, what.before.number)
    if key.source != TENSORS:
        name = key.label.removesuffix(" (whole)") if key.part != COUNT else ""
        if key.source in (*_SOURCES, METRICS, WORK):
            return name or (key.name if key.source == WORK else f"lines of {_SOURCES[key.source]}")
        file = "the names of files" if key.source == FILE_NAMES else key.source.removeprefix(VALUES)
        return " in ".join(filter(None, [name, file.replace(ANSWERS, "its answers")]))
    place = seen.old.streams[key.name]
    text = {
        "loss": f"the loss of backward pass {number}",
        "gradients": f"the gradients of {'step' if place.owner else 'backward pass'} {number}",
        "parameters": f"the parameters after {place.owner}'s step {number}",
        "weights": f"the first weights of {place.owner}{f' number {number}' * (number > 1)}",
    }.get(place.what, f"the {place.what} of {place.owner}'s call {number}")
    return f"{text} ({place.where})" if place.where else text


def how_far(difference: Difference) -> str:
    old, new = difference.before.value, difference.after.value
    if not (isinstance(old, Sketch) and isinstance(new, Sketch)):
        return f"{old.text} became {new.text}"
    before, after = old.digest, new.digest
    if before.layout != after.layout:
        was, now = (
            re.sub(r"(\d+) of (.*)", r"\1 tensors of \2", d.layout.partition(" #")[0])
            for d in (before, after)
        )
        return f"{was} became {now}" if was != now else f"its {was} have other shapes or types"
    if before.not_finite != after.not_finite:
        return f"{after.not_finite} values are not finite, against {before.not_finite}"
    if before.whole_checksum != after.whole_checksum:
        return "they hold other whole numbers"
    change = f"they are {difference.relative:.2g} apart"
    change = f"{old.text} became {new.text}" if len(before.marks) == 1 else change
    return f"{change}, where up to {difference.relative_limit:.2g} is harmless"


def failing(key: str, message: str, sizes: dict[str, Size]) -> Finding:
    return Finding(kind="numbers", key=key, message=message, fails=True, sizes=sizes)


def _of_tensors(seen: Comparison, is_explained: bool) -> Finding:
    """It starts at the first tensor that changed, which may be a model's input."""
    found = [j for j in seen.judgements.values() if j.key.source == TENSORS and j.changed]
    first = min((j.changed[0] for j in found), key=lambda difference: difference.before.time)
    start = Size.of(min(first.relative, 1e6), noise=min(first.relative_limit, 1) / 4)
    drift = min(max(d.relative for j in found for d in j.differences), 1e6)
    largest = Size.of(drift, noise=drift / 2)  # another CPU drifts otherwise
    sizes = {f"first distance, in {first.key.name}": start, "largest distance": largest}
    message = f"the results diverge at {described(seen, first)}: {how_far(first)}"
    hint = (
        f"No operator of torch was found to be the cause. {_HINTS.get(first.key.label, '')}".strip()
    )
    return failing("tensors", message, sizes).but(details=[] if is_explained else [hint])


def _line_pairs(changes: list[Difference]) -> list[tuple[str, str]]:
    """A line that went and one that came are shown as one change."""
    edited = [(d.before.line, d.after.line) for d in changes if d.key.part != COUNT]
    counts = [d for d in changes if d.key.part == COUNT and d.key.name != NEW_LINES]
    gone = [d.before.line for d in counts if d.after.value.size < d.before.value.size]
    new = [d.after.line for d in counts if d.after.value.size > d.before.value.size]
    new += [line for d in changes if d.key.name == NEW_LINES for line in d.after.line.split("\n")]
    return list(dict.fromkeys([*edited, *zip_longest(gone, new, fillvalue="")]))


def diff(changes: list[Difference]) -> Iterator[str]:
    for old, new in (pairs := _line_pairs(changes))[:MAX_DIFF_PAIRS]:
        # A long line is shown from just before its first difference.
        same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
        start = same - 30 if same > 60 else 0
        for mark, line in (("-", old), ("+", new)):
            if line:
                yield f"{mark} {'...' * bool(start)}{one_line(line[start:], 94)}"
    if len(pairs) > MAX_DIFF_PAIRS:
        yield f"({len(pairs)} lines differ in all)"


def _sizes(changes: list[Difference]) -> dict[str, Size]:
    """Gives each number's largest change, and a checksum of the words that came and went."""
    sizes: dict[str, Size] = {}
    others = []
    for difference in changes:
        key, old, new = difference.key, difference.before.value, difference.after.value
        if key.part != COUNT and isinstance(old, Number) and isinstance(new, Number):
            name = way(key.label or "a number", change := new.value - old.value)
            sizes[name] = max(size := Size.of(change), sizes.get(name, size), key=lambda s: s.value)
        else:
            others.append(difference)
    is_a_token = any(d.key.part != COUNT and d.key.name != ORDER for d in others)
    spelling = str if is_a_token else lambda text: lines.split(0, text, lines.masked(text)).words
    words = {tuple(spelling(without_marks(text)) for text in pair) for pair in _line_pairs(others)}
    return {**sizes, f"words {content_key(sorted(words))[:8]}": Size()} if words else sizes


def _short(value: Value) -> str:
    is_long = isinstance(value, Number) and len(value.text) > 16 and not value.is_discrete
    return f"{float(value.text):.12g}" if is_long else one_line(value.text, 60)


def of_text(source: str, changes: list[Difference], why: str = "") -> Finding:
    """With `why`, it only notes a harmless change."""
    changes = sorted(changes, key=lambda d: d.before.time or d.after.time)
    (key, before, after, *_), pairs = changes[0], _line_pairs(changes)
    if any(lines.split(0, new, new).words == TRACEBACK for _, new in pairs):
        errors = [one_line(new, 200) for _, new in pairs if ERROR.match(new)]
        what = ", of ".join(["it has a new traceback", *errors[-1:]])
    elif key.name == ORDER:
        what = "its lines come in another order"
    elif key.part != COUNT:
        what = (
            f"{key.label or 'a number'} went from {_short(before.value)} to {_short(after.value)}"
        )
    elif any(map(all, pairs)):
        what = "its words differ"
    else:
        what = "a line is gone" if pairs[-1][0] else "a line is new"
    name = _SOURCES.get(source, f"the file {source}")
    message = f"{name} changes at line {before.time or after.time}: {what}{why}"
    message = f"its answers change: {what}{why}" if source == ANSWERS else message
    finding = failing(f"text {source}", message, _sizes(changes))
    return finding.but(fails=not why, details=list(diff(changes)))


def _of_arrays(source: str, changes: list[Difference]) -> Finding:
    hows, sizes = {}, {}
    for difference in changes:
        key, how = difference.key, how_far(difference)
        what = f"the values of {key.name}" if key.name.removesuffix(" (whole)") else "its values"
        if key.part == BYTES:
            what = f"bytes {difference.after.value.text}"
        how = f"{what} are{how[8:]}" if how.startswith("they are") else f"in {what}, {how}"
        hows[what] = "its bytes differ" if key.part == BYTES else how
        sizes[what] = Size() if key.part == BYTES else Size.of(min(difference.relative, 1e6))
    subject = "its answers change" if source == ANSWERS else f"the file {source} changes"
    message = f"{subject}: {next(iter(hows.values()))}"
    return failing(f"file {source}", message, sizes)


def _of_names(changes: list[Difference]) -> Iterator[Finding]:
    for key, old, new, *_ in changes:
        if key.part != COUNT:
            hows = {old.line: f"it is now called {new.line}"}
        elif new.value.size < old.value.size:
            done = "deleted" if key.label == "deleted" else "written"
            hows = {new.line: f"it is no longer {done}"}
        else:
            entries = (entry.partition("\t") for entry in new.line.split("\n")[:20])
            hows = {name: "it is now deleted" if tab else "it is new" for name, tab, _ in entries}
        for name, how in hows.items():
            yield failing(f"file {name}", f"the file {name} changes: {how}", {how: Size()})


def _of_values(test: str, changes: list[Difference]) -> Finding:
    whose = f"{test} passes, but computes other values" if test else "it computes other values"
    sizes = {d.key.label or d.key.name: Size.of(min(d.relative, 1e6)) for d in changes[::-1]}
    message = f"{whose}: {changes[0].key.label.removesuffix(' (whole)')}: {how_far(changes[0])}"
    return failing(f"values {test}", message, sizes)


def _of_a_metric(seen: Comparison, difference: Difference) -> Finding:
    old, new = (float(side.value.text) for side in (difference.before, difference.after))
    rule = seen.gate.rule_for(name := difference.key.name)
    sizes = {way(name, new - old): Size.of(new - old)}
    if not math.isfinite(new):
        message = f"{name} is {new:g}, or no longer given"
        sizes = {"no value" if rule else "without a value": Size()}
    elif rule:
        message = f"{name} went from {old:.8g} to {new:.8g} on one seed, and it {rule}"
    else:
        change = f" ({change_text(old, new)}; rtol is {seen.gate.rtol:g})" if old else ""
        message = f"{name} changed from {old:.8g} to {new:.8g} on one seed{change}"
    return failing(name, message, sizes).but(kind="metric" if rule else "numbers")


def is_a_metric_too(seen: Comparison, judgement: Judgement, difference: Difference) -> bool:
    """A name with a tolerance is judged as a metric by the last value that is printed for it."""
    name, value = judgement.key.label.removeprefix("last "), difference.before.value
    is_last = judgement.key.source in _SOURCES and difference.before.number == judgement.count
    is_that = isinstance(value, Number) and seen.baseline.metrics.get(name) == value.value
    return is_last and is_that and bool(seen.gate.rule_for(name))


def of(seen: Comparison, is_explained: bool) -> Iterator[Finding]:
    changed = (d for j in seen.changed for d in j.changed if not is_a_metric_too(seen, j, d))
    by_source = grouped((difference.key.source, difference) for difference in changed)
    if by_source.pop(TENSORS, None):
        yield _of_tensors(seen, is_explained)
    yield from (_of_a_metric(seen, difference) for difference in by_source.pop(METRICS, []))
    yield from _of_names(by_source.pop(FILE_NAMES, []))
    counts = [
        f"{int(new.value.text):,} {key.name} against {int(old.value.text):,}"
        for key, old, new, *_ in by_source.pop(WORK, [])
    ]
    for source, changes in by_source.items():
        if source.startswith(VALUES):
            yield _of_values(source.removeprefix(VALUES), changes)
            continue
        if texts := [d for d in changes if d.key.part not in (ARRAY, BYTES)]:
            yield of_text(source, texts)
        if arrays := [d for d in changes if d.key.part == ARRAY or not texts]:
            yield _of_arrays(source, arrays)
    if counts:
        message = f"it does other work: {listed(counts)}"
        yield failing("work", message, dict.fromkeys(counts, Size()))
