"""Takes secrets out of text.

What is only read gets `****`. What is compared gets a mark, which is a keyed hash of the text that
it replaces: marks are equal where the texts were, and confirm no guess without the user's key.
"""

import base64
import contextlib
import hmac
import html
import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import quote, quote_plus

import platformdirs

from torchmatrix.basics import secrets
from torchmatrix.basics.secrets import HIDDEN, MIN_LONG

Span = tuple[int, int]

# No digit, so that it is never read as a number, and no vowel, so that it spells no word.
_LETTERS = "bcdfghjklmnpqrst"
MARK = re.compile(f"hidden_[{_LETTERS}]{{12}}")
REFERENCE = re.compile(r"\*{4}\((\w+)\)")
"""This stands in a stored run for the value of the variable that it names."""
_ALREADY_HIDDEN = re.compile(rf"""(?s).*{MARK.pattern}.*|{REFERENCE.pattern}|'?"\$\w+"'?|\*{{4}}""")
MIN_PLAIN_PART = 12
_GRAM, _STRIDE = 6, 3  # any MIN_LONG characters hold one of these grams


@dataclass
class Memory:
    """Holds what this process knows beyond its environment. A Slurm job is given the runner's."""

    secrets: dict[str, str] = field(default_factory=dict)
    """This maps each secret's value to where it came from."""
    key: bytes = b""


MEMORY = Memory()


def key_file() -> Path:
    """Returns a place outside the cache and the results, as both of those are shared."""
    return platformdirs.user_state_path("torchmatrix") / "key"


def key() -> bytes:
    """Returns the user's key, which is made on first use. Without a home, it lasts for one run."""
    if not MEMORY.key:
        file, new = key_file(), os.urandom(32)
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as private:
                private.write(new)
                os.link(private.name, file)  # fails if there is one
        with contextlib.suppress(OSError):
            MEMORY.key = file.read_bytes()
        MEMORY.key = MEMORY.key or new
    return MEMORY.key


def digest(text: str) -> bytes:
    return hmac.digest(key(), text.encode(errors="backslashreplace"), "sha256")


def mark(text: str) -> str:
    return "hidden_" + "".join(_LETTERS[byte % 16] for byte in digest(text)[:12])


def without_marks(text: str) -> str:
    """Marks differ from user to user, so what has to hold for a whole team has none."""
    return MARK.sub(HIDDEN, text)


_in_variable = lru_cache(maxsize=4096)(secrets.in_variable)
_is_suspect = lru_cache(maxsize=4096)(secrets.is_suspect)


def known(variables: dict[str, str] | None = None) -> dict[str, str]:
    """Returns the source of each secret of the environment, the run and `variables`, by value."""
    given = [*os.environ.items(), *(variables or {}).items()]
    found = {secret: name for name, text in given for secret in _in_variable(name, text)}
    return {**_suspects(), **MEMORY.secrets, **found}


def _suspects() -> dict[str, str]:
    given = os.environ.items()
    return {t: name for name, t in given if _is_suspect(name, t) and not _in_variable(name, t)}


def marks() -> dict[str, str]:
    """Says in words what each known secret's mark depends on. That of "" stands for the key."""
    found = {mark(secret): f"the secret in {name}" for secret, name in known().items()}
    return {**found, mark(""): "the file torchmatrix/key in your state folder"}


@cache
def _spellings(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    found = {secret, html.escape(secret), secret.replace('"', '""'), repr(data)[2:-1]}
    found |= {quote(data), quote(data, safe=""), quote_plus(data)}
    quoted = [repr(secret), ascii(secret), json.dumps(secret), shlex.quote(f" {secret}")]
    found |= {text[1:-1].lstrip() for text in [*quoted, json.dumps(secret, ensure_ascii=False)]}
    for start in range(3 * (len(data) >= MIN_LONG)):  # it may begin anywhere in a group of three
        found.add(base64.b64encode(data[start:][: (len(data) - start) // 3 * 3]).decode())
    return found


def _is_a_result(number: str, text: str, start: int) -> bool:
    """A result may equal a short secret. Hidden, it could not be judged, and would betray it."""
    before = text[max(0, start - 60) : start].rpartition("\n")[2]
    if any(map(secrets.SECRET_NAME.search, re.findall(r"\w+", before))):
        return False
    return "." in number or bool(re.search(r"\w['\"]?[:=] *$", before))


def _whole(secret: str, text: str) -> Iterator[Span]:
    is_number = re.fullmatch(r"[\d.]+", secret)
    for match in re.finditer(rf"(?<!\w)(?<!\w\.){re.escape(secret)}(?!\w|\.\w)", text):
        if not (is_number and len(secret) < MIN_LONG and _is_a_result(secret, text, match.start())):
            yield match.span()


def _parts(secret: str, text: str) -> Iterator[Span]:
    """Finds it also where it was cut short or wrapped. A word that it is made of is no secret."""
    for offset in range(0, len(secret) - _GRAM + 1, _STRIDE):
        at = -1
        while (at := text.find(secret[offset : offset + _GRAM], at + 1)) >= 0:
            shift = at - offset
            earlier = secret[max(0, offset - _STRIDE) : offset]
            if earlier and text.endswith(earlier, 0, at):
                continue  # the gram before has found this part
            start, end, last = at, at + _GRAM, min(len(text), shift + len(secret))
            while start > max(0, shift) and text[start - 1] == secret[start - 1 - shift]:
                start -= 1
            while end < last and text[end] == secret[end - shift]:
                end += 1
            part = text[start:end]
            is_plain = re.fullmatch(r"[\W_]*([A-Z]?[a-z]+|[\d.]+)[\W_]*", part)
            if part == secret or len(part) >= (MIN_PLAIN_PART if is_plain else MIN_LONG):
                yield start, end


def _shaped(pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    return (match.span(match.lastindex or 0) for match in pattern.finditer(text))


def _replaced(text: str, spans: Iterable[Span], by: Callable[[str], str]) -> str:
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        elif start < end:
            merged.append([start, end])
    pieces, done = [], 0
    for start, end in merged:
        secret = text[start:end]
        pieces += [text[done:start], secret if _ALREADY_HIDDEN.fullmatch(secret) else by(secret)]
        done = end
    return "".join([*pieces, text[done:]])


class Hider:
    """Hides the secrets that are known when it is made, and whatever has the shape of one."""

    def __init__(self, variables: dict[str, str] | None = None) -> None:
        self.spellings = {one for secret in known(variables) for one in _spellings(secret)}
        self.only_whole = {one for suspect in _suspects() for one in _spellings(suspect)}
        """Their parts may be ordinary words, which name results."""

    def _spans(self, text: str) -> Iterator[Span]:
        for secret in self.spellings:
            if secret in self.only_whole:
                yield from (match.span() for match in re.finditer(re.escape(secret), text))
            elif len(secret) >= MIN_LONG and not re.fullmatch(r"[\d.]+", secret):
                yield from _parts(secret, text) if len(text) >= MIN_LONG else ()
            elif secret in text:
                yield from _whole(secret, text)
        yield from _shaped(secrets.SHAPES, text)
        yield from _shaped(secrets.IN_URL, text)
        yield from secrets.assigned_secrets(text)

    def redact(self, text: str) -> str:
        return _replaced(text, self._spans(text), lambda _: HIDDEN)

    def marked(self, text: str) -> str:
        return _replaced(text, self._spans(text), mark)


def redact(text: str, variables: dict[str, str] | None = None) -> str:
    return Hider(variables).redact(text)


def redact_urls(text: str) -> str:
    return _replaced(text, _shaped(secrets.IN_URL, text), lambda _: HIDDEN)
