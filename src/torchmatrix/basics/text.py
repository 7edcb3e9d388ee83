"""Text on its way in from people and programs, and on its way out to them."""

import difflib
import json
import os
import re
from collections.abc import Iterable

SECRET_NAME = re.compile(r"(?i)token(?!iz)|secret|passw|credential|(^|_)(api_?)?key($|_)")
NAMED_SECRET = re.compile(  # in a configuration
    r"""(?i)((?:token|secret|password|credentials?|[_ ]key|apikey)['"]? ?[:=] ?['"]?)"""
    r"(?=[^\s,]*[a-df-z])[\w+/=.-]{8,}"
)
_PIN_NAME = re.compile(r"(?i)(secret|passw(or)?d)$")
HIDDEN = "****"
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)")
_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_IN_URL = re.compile(
    r"(?i)(://)(?!git@[^@/\s]*/)[^/\s]+(?=@)|([?&][\w-]{0,40}(?:token|signature)=)[^&\s]+"
)
UNREADABLE = "\ufffd"


def decode(data: bytes) -> str:
    """Decodes UTF-8, -16 or -32 with any line ends. Other bytes become UNREADABLE."""
    text = data.decode(json.detect_encoding(data), "replace")
    return re.sub("\r+\n|\r", "\n", text).removesuffix("\x1a")


def printable(text: str) -> str:
    """Removes escape sequences and control characters, such as a program's colours."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))


def redact_urls(text: str) -> str:
    return _IN_URL.sub(rf"\1\2{HIDDEN}", text)


def is_secret(name: str, value: str) -> bool:
    """A switch or a count is none, whatever its name."""
    digits = "+" if "TOKENS" in name.upper() else "{1,3}" if _PIN_NAME.search(name) else "{1,5}"
    harmless = re.fullmatch(rf"(?i)\d{digits}|true|false|yes|no|on|off", value or "0")
    return bool(SECRET_NAME.search(name) and not harmless)


def _is_a_path(name: str, value: str) -> bool:
    says_so = re.search(r"(?i)_(file|path|dir|home)$", name)
    return value.startswith("/") and bool(says_so or os.path.exists(value))


def redact(text: str, variables: dict[str, str] | None = None) -> str:
    """Hides credentials in URLs, and the values of variables that are named like secrets."""
    given = [*os.environ.items(), *(variables or {}).items()]
    found = {v for name, v in given if v in text and is_secret(name, v) and not _is_a_path(name, v)}
    for value in sorted(found, key=len, reverse=True):
        # A short one may be a part of any word, number or file name by chance.
        alone = rf"(?<!\w)(?<!\w\.){re.escape(value)}(?!\w|\.\w)"
        text = text.replace(value, HIDDEN) if len(value) >= 8 else re.sub(alone, HIDDEN, text)
    return redact_urls(text)


def slug(text: str) -> str:
    """Makes text safe as a file name: `a/b c` becomes `a-b-c`."""
    safe = re.sub(r"[^\w.+=-]+", "-", text).strip("-.")[:60]
    return safe.encode()[:90].decode(errors="ignore") or "unnamed"  # a file name has 255 bytes


def one_line(text: str, most: int = 300) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= most else line[: most - 3] + "..."


def opening_words(message: str) -> str:
    """Without paths and numbers, which change between runs and builds."""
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


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.3f}" if ratio < 1e4 else f"{ratio:.2g}"


def change_text(before: float, after: float) -> str:
    """Such as "+1.25%". A very large change is given as a factor."""
    ratio = after / before
    return f"{ratio - 1:+.2%}" if abs(ratio) < 100 else f"{ratio:.3g} times as much"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if abs(count) >= 1e9 else f"{count / 1e6:.0f} MB"


def said_of(workloads: list[str], rows: list[str], text: str) -> str:
    """Such as "train, a and b: text". Name only what tells it apart from the other lines."""
    whose = [*workloads, listed(rows, 4)] if rows else workloads
    return f"{', '.join(whose)}: {text}" if whose else text
