"""Findings about crashes, memory and warnings."""

import re
from statistics import median

from torchmatrix.analysis.summary import Finding
from torchmatrix.basics.text import one_line, size
from torchmatrix.records.samples import Failure, Notice
from torchmatrix.records.series import Series

# Library code that is paged in on first use counts as memory too, and differs between builds.
CPU_MEMORY_FLOOR = 50e6
GPU_MEMORY_FLOOR = 32e6


def _notices(series: Series) -> dict[str, Notice]:
    """By category and opening words. Paths and numbers change between builds, so they are cut."""
    found: dict[str, Notice] = {}
    for notice in series.pilot.warnings if series.pilot else []:
        line = notice.message.strip().partition("\n")[0].partition("(Triggered internally")[0]
        words = re.findall(r"[^\W\d]+", re.sub(r"\S*/\S*|0x\w+", "", line))
        found.setdefault(f"{notice.category}: {' '.join(words)[:100].lower()}", notice)
    return found


def _is_deprecation(notice: Notice) -> bool:
    return bool(
        re.search(r"(?i)deprecat|FutureWarning|will be removed", notice.category + notice.message)
    )


def _described(notice: Notice) -> str:
    where = f" at {notice.where}" if notice.where else ""
    hidden = " (hidden by default)" if notice.hidden else ""
    message = notice.message.partition("(Triggered internally")[0]
    return f"{notice.category}{where}{hidden}: {one_line(message, 240)}"


def crash(failure: Failure, baseline: Series) -> Finding:
    names = set(re.findall(r"\w+[._]\w+", failure.message))
    announced = [
        notice
        for notice in _notices(baseline).values()
        if (failure.where and notice.where == failure.where)
        or (_is_deprecation(notice) and names & set(re.findall(r"\w+[._]\w+", notice.message)))
    ]
    return Finding(
        kind="crash",
        key=f"{failure.status} {failure.message.partition(':')[0]} {failure.where}",
        message=f"{failure.where}: {failure.message}" if failure.where else failure.message,
        fails=True,
        details=[f"The baseline announced it. {_described(notice)}" for notice in announced[:1]],
    )


def new_warnings(baseline: Series, row: Series, fail: bool) -> list[Finding]:
    known = _notices(baseline)
    return [
        Finding(kind="warning", key=key, message=f"new {_described(notice)}", fails=fail)
        for key, notice in _notices(row).items()
        if key not in known
    ]


def deprecations(baseline: Series) -> list[Finding]:
    return [
        Finding(kind="warning", key=key, message=f"already deprecated: {_described(notice)}")
        for key, notice in _notices(baseline).items()
        if _is_deprecation(notice)
    ]


def memory(baseline: Series, row: Series, allowed: float) -> list[Finding]:
    peaks: dict[tuple[str | None, bool | None], list[tuple[float, float]]] = {}
    for base, own in row.paired_with(baseline):
        if base.memory_bytes is None or own.memory_bytes is None or base.used_gpu != own.used_gpu:
            continue
        where = (own.hardware, own.used_gpu)
        peaks.setdefault(where, []).append((base.memory_bytes, own.memory_bytes))
    pairs = [pair for group in peaks.values() for pair in group]
    if len(pairs) < 2:
        return []
    on_gpu = any(used_gpu for _, used_gpu in peaks)
    before, after = (median(pair[side] for pair in pairs) for side in (0, 1))
    least = max(GPU_MEMORY_FLOOR if on_gpu else CPU_MEMORY_FLOOR, allowed * before)
    # A peak that swings by itself must not be blamed on the row, so the two may not overlap.
    lower, upper = (0, 1) if after > before else (1, 0)
    apart = all(
        max(pair[lower] for pair in group) < min(pair[upper] for pair in group)
        for group in peaks.values()
    )
    if abs(after - before) <= least or not apart:
        return []
    way = "rose" if after > before else "fell"
    what = "peak GPU memory" if on_gpu else "peak memory above the level after import"
    message = f"{what} {way} from {size(before)} to {size(after)}"
    return [Finding(kind="memory", key=way, message=message, fails=after > before)]
