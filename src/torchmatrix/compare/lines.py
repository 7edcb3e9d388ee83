"""Splits a text into lines, and each line into its words and its values."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torchmatrix.basics.text import printable
from torchmatrix.compare.values import Number, Token

SLOT = "\0"
"""This stands in a line's words for each of its values."""
_GAP = re.compile(r"\[\d+ bytes of output left out\]")
# Warnings have a check of their own.
_WARNING = re.compile(r"(?m)^\S.*:\d+: \w*Warning: .*(\n  \S.*|(\n.*){1,12}?\n  \S.*warn\(.*)?")
_BAR = r"\|(?:[-#=>*.\u2500-\u25ff]+\d?|\d | ) *\|"
_UNFINISHED_BAR = re.compile(rf"(?<!100)%{_BAR}|\d(it|B) \[\d+:\d\d")
# Where an array wraps follows the width of its numbers.
_IN_AN_ARRAY = r"[-+\d.enaif, ]|np\.\w+\([^()\n]*\)"
_WRAPPED = re.compile(rf"\[(?:{_IN_AN_ARRAY})+\n(?:{_IN_AN_ARRAY}|\n)+\].*")
# These differ between any two environments, and never between the controls.
_OF_THE_SIDE = re.compile(
    r"(?<![\w.])/[^\s'\"]{0,300}(-packages|/tm-[a-z]+|torchmatrix[-/]|/(lib|bin)/python)[^\s'\"]*"
    rf"(\", line \d+)?|\.(py|cpp|cc|cu|h):\d+|\bv?\d+\.\d+\.\d+[\w.+]*|(?<=%){_BAR}"
)
NUMPY_SCALAR = re.compile(r"\b(?:np|numpy)\.(?:u?int|float|complex|str|bytes)\w*\(([^()]*)\)")
_NUMPY_NUMBER = re.compile(r"\bnp\.(?:u?int|float)\d+\([^()]*\)")
_SPELLINGS = [
    (re.compile(r"\b(?:np|numpy)\.(True|False)_"), r"\1"),
    (re.compile(r", grad_fn=<\w+>|, shape=\([\d, ]*\)"), ""),
]
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4}(?!\d))?|[-+]?(?i:nan|inf(?:inity)?)\b"
_TOKEN = (
    r"\x02[^\x03]*\x03|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|0x[0-9a-fA-F]+"
    r"|(?!\d+(?:e\d\d?)?(?![a-z\d]))(?=[a-f]*\d)[0-9a-f]{7,}(?![A-Za-z\d])"
    r"|\d{4}[-/]\d\d[-/]\d\d(?:[T_ -]\d\d[-_:]\d\d[-_:]\d\d(?:[.,]\d+)?)?|\d{8}[-_T]\d{4,6}"
    r"|\d+(?::\d\d){1,2}(?:[.,]\d+)?(?![\d.])"
)
VALUE = re.compile(
    rf"(?:(?<![A-Za-z\d.])|(?=\x02))(?P<token>{_TOKEN})|(?<![A-Za-z\d_.])(?:{NUMBER})"
    r"|(?<=[A-Za-z_])\d+\.\d{3,}(?:e[-+]\d\d)?"
)
UNITS = r"[nuµμm]?s|m?secs?|(?:milli|micro|nano)?seconds?|mins|minutes?|hours?|[kmgt]i?b|bytes|hz"
_UNIT = (
    rf"(?i:{UNITS}|min|[bmh]|hrs?|days?|se[ckg][ou]nd\w*|minut\w*|stunden?|heures?|horas?"
    r"|毫?秒|分钟?|小时|時間)(?![A-Za-z])"
)
_CLOCK = r"\d+(?::\d\d)+(?:\.\d+)?"
READING = (
    rf"(?<![A-Za-z\d_.])(?:\d+ ?{_UNIT},? ?(?:and )?)*"
    rf"(?:{_CLOCK}|\d[\d.]* ?(?:[A-Za-z]+/{_UNIT}|{_UNIT}(?:/[A-Za-z]+| \({_CLOCK}\))?))"
)
"""This matches a clock's or a meter's reading, such as `1m 5s` or `9.9it/s`, in any unit."""
MAX_DIGITS = 300


class Field(NamedTuple):
    label: str
    value: Number | Token


class Line(NamedTuple):
    number: int
    text: str
    words: str
    fields: tuple[Field, ...]
    is_data: bool = False
    """It is for a program, which cannot read `np.float32(1.5)` where it read 1.5."""


def as_token(text: str) -> str:
    """Marks a part of a line as one value, whatever it looks like."""
    return f"\x02{text}\x03"


def masked(text: str, is_data: bool = False) -> str:
    text = NUMPY_SCALAR.sub(r"np(\1)" if is_data else r"\1", text)
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return _OF_THE_SIDE.sub("~", text)


def _rows(text: str, is_for_people: bool) -> Iterator[tuple[int, str, bool]]:
    """Numbers the lines, and tells which have NumPy's spelling in a field of data.

    Within brackets or after `=` it is Python's own wording of a value. In a text for people,
    only a row of several fields is data.
    """
    field = rf"{SLOT}(?:[ \t]+|[,;]){SLOT}" if is_for_people else SLOT
    is_data, depth = re.compile(rf"[^\[({{=]*{field}").match, 0
    for number, line in enumerate(text.split("\n"), 1):
        rest, count = _NUMPY_NUMBER.subn(SLOT, shown(line))
        depth = depth if line[:1].isspace() else 0  # Python indents what it wraps
        yield number, line, bool(count and not depth and is_data(rest))
        depth = max(0, depth + sum(map(rest.count, "[({")) - sum(map(rest.count, "])}")))
        if rest.endswith(tuple("[({")) and not is_for_people:  # it opens a block of some format
            depth = 0


def split(number: int, text: str, marked: str, is_data: bool = False) -> Line:
    """`marked` is the masked text, with any tokens marked."""
    words, fields, end, label = [], [], 0, ""
    for match in VALUE.finditer(marked):
        before, end = marked[end : match.start()], match.end()
        if names := re.findall(r"[^\W\d][\w@/.-]*", before):
            label = " ".join(names[-4:])
        words.append(before + SLOT)
        text_of = match[0].strip("\x02\x03")
        is_number = not match["token"] or re.fullmatch(NUMBER, text_of)
        kind = Number if is_number and len(text_of) < MAX_DIGITS else Token
        fields.append(Field(label, kind(text_of)))
    # Padding and rules follow the width of the numbers.
    joined = re.sub(r"[\s\u2500-\u259f]+", " ", "".join([*words, marked[end:]]))
    tight = re.sub(r"([-=~*.])\1+", r"\1", re.sub(r" (?=\W)|(?<=\W) ", "", joined))
    return Line(number, text, tight.strip(), tuple(fields), is_data)


def shown(drawn: str) -> str:
    """A progress bar is redrawn by the clock, so only its last state counts."""
    return printable(drawn.rstrip("\r").rpartition("\r")[2]).strip()


@lru_cache(maxsize=256)
def read(text: str, is_for_people: bool) -> tuple[tuple[Line, ...], int | None]:
    """Returns the lines, and how many lie before the gap in an output that was too long."""
    found: list[Line] = []
    gap = None
    blanked = _WARNING.sub(lambda match: "\n" * match[0].count("\n"), text)
    joined = _WRAPPED.sub(lambda m: m[0].replace("\n", " ") + "\n" * m[0].count("\n"), blanked)
    for number, drawn, is_data in _rows(joined, is_for_people):
        if _GAP.fullmatch(line := shown(drawn)):
            gap = len(found)
        elif line and not _UNFINISHED_BAR.search(line):
            found.append(split(number, line, masked(line, is_data), is_data))
    return tuple(found), gap


@lru_cache(maxsize=256)
def read_values(text: str, is_for_people: bool) -> tuple[tuple[Line, ...], None]:
    """Reads a table or a structure, which comes as `name<tab>value` on each line."""
    found = []
    for number, row, is_data in _rows(text, is_for_people):
        name, _, value = (masked(printable(part), is_data) for part in row.partition("\t"))
        if row:  # an archive may hold plain text beside its tables
            marked = f"{name}: {as_token(value)}" if "\t" in row else name
            found.append(split(number, row.replace("\t", ": ", 1), marked, is_data))
    return tuple(found), None
