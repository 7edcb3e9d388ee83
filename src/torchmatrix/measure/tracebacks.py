"""Reads the error that ended a workload from what it printed."""

import re

from torchmatrix.basics.text import one_line
from torchmatrix.measure.output import without_warnings

MAX_MESSAGE = 900
_TELLING = re.compile(r"(?i)\w*(error|exception): |missing|unsupported|mismatch")
# Cython gives a library's own files by relative paths, like the project's.
_FRAME = re.compile(r'(?m)^[ |]+File "([^"/<][^"]*(?<!\.pyx)(?<!\.pxi))", line (\d+)')
_TRACEBACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n")
_IGNORED = re.compile(r"(?m)^Exception ignored.*\n+")
_RANK = re.compile(r"(?m)^--- (rank \d+) ---\n")
# What a launcher or another rank says when a process that it waited for has died.
_SECOND_HAND = re.compile(
    r"ChildFailedError|CalledProcessError|SignalException|ProcessExitedException|DistNetworkError"
    r"|DistStoreError|Connection (closed|reset) by peer|Broken pipe|Read error \["
)


def _with_its_cause(message: str, before: str) -> str:
    """A long message loses its middle, but for lines that name an error. A cause is added."""
    lines = [line for line in map(str.strip, message.splitlines()) if line]
    text, half = " ".join(lines), MAX_MESSAGE // 2
    if len(text) > MAX_MESSAGE and len(lines) == 1:
        text = f"{text[:half]} ... {text[-half:]}"
    elif len(text) > MAX_MESSAGE:
        telling = [line for line in lines[1:-1] if _TELLING.search(line)][-2:]
        text = " ... ".join(one_line(line, half // 2) for line in [lines[0], *telling, lines[-1]])
    if chained := re.search(r"(?m)^(\S.*)\n\nThe above exception was the direct cause", before):
        text += f" (caused by {one_line(chained[1])})"
    return one_line(text, 2 * MAX_MESSAGE)


def error(stderr: str) -> tuple[str, str | None]:
    """Returns the error that ended the workload, and the user's deepest line in it.

    Paths within the project are relative by now, and all others are absolute.
    """
    launcher, *ranks = _RANK.split(re.sub(r"(?m)^\[rank\d+\]: ?", "", stderr))
    for name, text in zip(ranks[::2], ranks[1::2], strict=True):
        cause, where = _last_error(text)
        has_died = where or _TRACEBACK.search(text) or "Fatal Python error" in text
        if has_died and not _SECOND_HAND.search(cause):
            return f"{cause} (in {name})", where
    last = _last_error(launcher)
    ends = [match.start() for match in _TRACEBACK.finditer(launcher)][:0:-1]
    earlier = (_last_error(launcher[:end]) for end in ends)
    first_hand = (found for found in earlier if not _SECOND_HAND.search(found[0]))
    return next(first_hand, last) if _SECOND_HAND.search(last[0]) else last


def _last_error(stderr: str) -> tuple[str, str | None]:
    if (fatal := stderr.rfind("Fatal Python error: ")) >= 0:
        frame = _FRAME.search(stderr, fatal)  # the deepest call comes first here
        return one_line(stderr[fatal:].partition("\n")[0]), frame and f"{frame[1]}:{frame[2]}"
    ignored = {match.end() for match in _IGNORED.finditer(stderr)}
    starts = [match.end() for match in _TRACEBACK.finditer(stderr) if match.start() not in ignored]
    if not starts:
        syntax = list(_FRAME.finditer(stderr))[-1:] if "SyntaxError" in stderr else []
        syntax += list(re.finditer(r"(?m)^(\w\S*\.py):(\d+): in ", stderr))[-1:]  # as pytest has it
        lines = without_warnings(stderr).strip().splitlines() or [""]
        cause = next((line[2:] for line in lines if line.startswith("E  ")), lines[-1])
        return one_line(cause), next((f"{f[1]}:{f[2]}" for f in syntax), None)
    rest = stderr[starts[-1] :]
    message = re.search(r"(?ms)^\S.*?(?=^Exception ignored|\Z)", rest)
    text = message[0] if message else ""
    if "Original Traceback (most recent call last):\n" in text:  # from a DataLoader's worker
        first, inner = text.split("\n", 1)[0], text.rpartition("Original ")[2]
        cause, where = _last_error(inner)
        outer = _FRAME.findall(rest)[-1:]
        worker = first.partition(" in ")[2].rstrip(".")
        return f"{cause} (in {worker})", where or next((":".join(f) for f in outer), None)
    frames = _FRAME.findall(rest[: message.start()] if message else rest)
    return _with_its_cause(text, stderr[: starts[-1]]), ":".join(frames[-1]) if frames else None
