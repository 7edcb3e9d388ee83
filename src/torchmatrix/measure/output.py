"""Reads what a workload printed: its numbers, its warnings and its error."""

import contextlib
import re

from torchmatrix.basics.text import one_line
from torchmatrix.compare.lines import UNITS
from torchmatrix.records.samples import Notice

MAX_NUMBERS = 200
MAX_WARNINGS = 50
MAX_MESSAGE = 900
_TELLING = re.compile(r"(?i)\w*(error|exception): |missing|unsupported|mismatch")
_WORD = r"[^\W\d][\w./@-]{0,40}"
_NUMBER = (
    r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)"
)
_PAIR = re.compile(
    rf"(?<![\w./@-])(?P<name>{_WORD}(?: {_WORD}){{0,3}}(?: ?[(\[][\w/%]{{1,12}}[)\]])?)['\"]? ?[:=]"
    rf"[ \t]*(?:(?:tensor|np\.float\d+|array)\(\[?)?(?P<value>{_NUMBER})"
    r"(?![\d]|[.:-]\d|%\|)(?P<unit>(?: ?[^\W\d][\w/]*\b(?! ?[:=]))?)",
    re.IGNORECASE,
)
_MEASURED_UNIT = re.compile(rf"{UNITS}|min|[mh]|m\d+s|\w*/(s|sec|it|step|epoch|batch)|fps|秒")
# Words for what a script reads off a clock or the machine. Those never repeat, and are no results.
_MEASURED_WORD = re.compile(
    rf"{UNITS}|\w*time[sr]?|timings?|timestamp|elapsed|duration|took|taken|eta|dt|latency|speed(up)?"
    r"|wall|clock|throughput|[fisqt]ps|[gt]?flops|mfu|mem|memory|rss|vram|pid|port|version|date"
    r"|cuda|cudnn|(py)?torch|python|numpy|threads|.*時間"
)
_BARE_NAN = re.compile(r"(?i)\b(\w*loss) (nan|inf)\b")
_LOGGED = re.compile(r"(?m)^(\[rank\d+\]:)?\[?[WIEF]\d*[ \]].*|^.*%\|.*")
_WARNING = re.compile(r"(?m)^(?:(\S.*?):(\d+): |\[W[^\]\n]*\] )(\w*Warning): (.+)")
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


def _is_measurement(name: str, unit: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    words = re.findall(r"[^\W_]+", spaced)
    is_result = words and words[-1] in ("loss", "acc", "accuracy", "mse", "mae", "error", "score")
    if not is_result and words != ["s"] and any(map(_MEASURED_WORD.fullmatch, words)):
        return True
    return bool(_MEASURED_UNIT.fullmatch(unit.strip().lower()))


def is_time(name: str) -> bool:
    """Tells whether the name is that of a time or a rate, such as `step_ms` or `images/s`."""
    return _is_measurement(name, name) and not re.search(r"(?i)mem|rss|vram|bytes|[kmg]i?b\b", name)


def numbers(text: str, declared: dict[str, str]) -> dict[str, float]:
    """Returns the last value of each named number, for the table and for `gate.metrics`."""
    found: dict[str, str] = {}
    for name, pattern in declared.items():
        for match in re.finditer(pattern, text, re.MULTILINE):
            found[name] = next(filter(None, match.groups()), match[0])
    for match in _PAIR.finditer("" if declared else text):
        is_word = match["unit"][:1].isalnum()  # as in 0x1f, 3rd or information
        wanted = match["name"] in found or len(found) < MAX_NUMBERS
        wanted &= not re.search(r"\.(py|c|cc|cpp|cu|h|hpp)$", match["name"])  # a line's number
        if wanted and not is_word and not _is_measurement(match["name"], match["unit"]):
            found[match["name"]] = match["value"]
    for match in _BARE_NAN.finditer("" if declared else text):
        found[match[1]] = match[2]
    values = {}
    for name, value in found.items():
        with contextlib.suppress(ValueError):  # a declared pattern may match any text
            values[name] = float(value.replace(",", ""))
    return values


def warnings(stderr: str) -> list[Notice]:
    """Finds those that only reached stderr: from commands, spawned workers and torch's C++."""
    unique = {match[4]: match for match in _WARNING.finditer(stderr)}
    return [
        Notice(
            category=match[3],
            message=match[4][:600],
            where=f"{match[1]}:{match[2]}" if match[1] and match[1][0] not in "/<" else None,
        )
        for match in list(unique.values())[:MAX_WARNINGS]
    ]


def without_warnings(stderr: str) -> str:
    """Also removes the line of source that Python shows under each."""
    return re.sub(_WARNING.pattern + r"(\n  .*)?", "", stderr)


def own_log(stderr: str) -> str:
    """Removes warnings, torch's log lines, and progress bars, which redraw by the clock."""
    whole_warnings = _WARNING.pattern + r"(\n.*){0,12}?\n  \S.*"
    return _LOGGED.sub("", without_warnings(re.sub(whole_warnings, "", stderr)))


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
