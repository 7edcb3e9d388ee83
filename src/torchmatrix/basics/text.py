"""Handles text on its way in from people and programs, and on its way out to them."""

import difflib
import json
import re
from collections.abc import Iterable

from torchmatrix.basics.hiding import redact as redact
from torchmatrix.basics.hiding import redact_urls as redact_urls
from torchmatrix.basics.secrets import HIDDEN as HIDDEN
from torchmatrix.basics.secrets import SECRET_NAME as SECRET_NAME

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)")
_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
UNREADABLE = "\ufffd"


def decode(data: bytes) -> str:
    """Decodes UTF-8, -16 or -32 with any line ends. Other bytes become UNREADABLE."""
    text = data.decode(json.detect_encoding(data), "replace")
    return re.sub("\r+\n|\r", "\n", text).removesuffix("\x1a")


def printable(text: str) -> str:
    """Removes escape sequences and control characters, such as a program's colours."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))


def slug(text: str) -> str:
    """Makes text safe as a file name: `a/b c` becomes `a-b-c`."""
    safe = re.sub(r"[^\w.+=-]+", "-", text).strip("-.")[:60]
    return safe.encode()[:90].decode(errors="ignore") or "unnamed"  # a file name has 255 bytes


def one_line(text: str, most: int = 300) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= most else line[: most - 3] + "..."


def opening_words(message: str) -> str:
    """Returns the first line's words, without paths and numbers, which change between runs."""
    line = re.sub(r"\S*/\S*|0x\w+", "", message.strip().partition("\n")[0])
    return " ".join(re.findall(r"[^\W\d]+", line))[:100].lower()


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(known)}."


def listed(words: Iterable[str], most: int = 6) -> str:
    items = list(words)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(number: int, thing: str, plural: str = "s") -> str:
    return f"{number:,} {thing}{plural * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.3f}" if ratio < 1e4 else f"{ratio:.2g}"


def change_text(before: float, after: float) -> str:
    """Returns a text such as "+1.25%". A very large change is given as a factor."""
    ratio = after / before
    return f"{ratio - 1:+.2%}" if abs(ratio) < 100 else f"{ratio:.3g} times as much"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if abs(count) >= 1e9 else f"{count / 1e6:.0f} MB"


def said_of(workloads: list[str], rows: list[str], text: str) -> str:
    """Returns a text such as "train, a and b: text". Name only what tells it from other lines."""
    whose = [*workloads, listed(rows, 4)] if rows else workloads
    return f"{', '.join(whose)}: {text}" if whose else text
