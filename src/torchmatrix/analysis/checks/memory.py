"""Whether a row's peak memory differs from the baseline's."""

from statistics import median

from torchmatrix.analysis.pair import Check, Pair
from torchmatrix.analysis.summary import Finding
from torchmatrix.basics.text import size
from torchmatrix.records.series import Series

# Library code that is paged in on first use counts as memory too, and differs between builds.
CPU_MEMORY_FLOOR = 50e6
GPU_MEMORY_FLOOR = 32e6


def changes(baseline: Series, row: Series, allowed: float) -> list[Finding]:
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


def _compare(pair: Pair) -> list[Finding]:
    allowed = pair.run.settings.gate.memory
    return changes(pair.baseline, pair.candidate, allowed) if pair.does_same_work else []


CHECK = Check({"memory": "needs more memory"}, _compare, severity=1)
