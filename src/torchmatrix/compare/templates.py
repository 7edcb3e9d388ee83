"""Finds the parts of a line that reruns word otherwise, such as an id, or a time in other units.

Each such part becomes one value. That excuses nothing: the judge still asks what moves it.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchmatrix.compare import lines
from torchmatrix.compare.lines import Line

MAX_TEMPLATES = 200
MAX_PARTNERS = 20
_CHUNK = re.compile(rf"""({lines.READING}|(?:(?!{lines.READING})[^\s"',:;=()\[\]{{}}/])+)""")

Template = tuple[str, ...]
"""It alternates between separators and chunks. A gap takes any chunk, or any reading."""
_GAP, _READING = "\x04", "\x05"


@lru_cache(maxsize=4096)
def _shape(part: str) -> str:
    """Leaves out the values, and flags a reading."""
    flag = _READING if re.fullmatch(lines.READING, part) else ""
    return flag + "".join(lines.VALUE.sub("0", part).split())


def _parts(line: Line) -> list[str]:
    return _CHUNK.split(lines.masked(line.text, line.is_data))


def _unmatched(run: Sequence[Line], other: Sequence[Line]) -> list[list[str]]:
    known = {line.words for line in other}
    lone = {line.words: line for line in run if line.words not in known}
    return [[*map(_shape, _parts(line))] for line in lone.values()]


def _template(old: list[str], new: list[str]) -> Template | None:
    """Two lines are one if they differ only in their readings and in up to half of their chunks."""
    if old[::2] != new[::2] or old == new:
        return None
    template = tuple(
        a if a == b else _READING + _GAP if a[0] == b[0] == _READING else _GAP
        for a, b in zip(old, new, strict=True)
    )
    count, ids = len(template) // 2, template.count(_GAP)
    return template if ids < count and ids <= (count + 1) // 2 else None


def _between(baseline: Sequence[Line], rerun: Sequence[Line]) -> Iterator[Template | None]:
    """Pairs the lines that went with those that came. A fast clock also adds some of its own."""
    come = _unmatched(rerun, baseline)
    for place, old in enumerate(_unmatched(baseline, rerun)):
        partners = come[place : place + MAX_PARTNERS] + come[-MAX_PARTNERS:]
        yield next(filter(None, (_template(old, new) for new in partners)), None)


def learn(baseline: Sequence[Line], reruns: Sequence[Sequence[Line]]) -> list[Template]:
    """The loosest come first, so that a line fits the same one in every run."""
    found = dict.fromkeys(one for rerun in reruns for one in _between(baseline, rerun) if one)
    return sorted(found, key=lambda template: -"".join(template).count(_GAP))[:MAX_TEMPLATES]


def _marked(line: Line, templates: Sequence[Template]) -> Line:
    shape = [*map(_shape, parts := _parts(line))]
    for template in (one for one in templates if len(one) == len(shape)):
        fitting = zip(template, shape, strict=True)
        if all(a == b or (_GAP in a and b.startswith(a[:-1])) for a, b in fitting):
            pairs = zip(template, parts, strict=True)
            marked = (lines.as_token(part) if _GAP in known else part for known, part in pairs)
            return lines.split(line.number, line.text, "".join(marked), line.is_data)
    return line


@lru_cache(maxsize=256)
def applied(run: tuple[Line, ...], *templates: Template) -> Sequence[Line]:
    return [_marked(line, templates) for line in run]
