"""Reads what a workload printed: its numbers and its warnings."""

import contextlib
import re

from torchmatrix.compare.lines import UNITS
from torchmatrix.records.samples import Notice

MAX_NUMBERS = 200
MAX_WARNINGS = 50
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
