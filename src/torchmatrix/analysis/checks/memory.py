"""Judges whether a row needs more memory: at its peak, in its workers, or with every step."""

from collections.abc import Iterator
from statistics import median

from torchmatrix.analysis.pair import SIDES, Check, Pair, RunRequest, Statement, Untested
from torchmatrix.analysis.results import next_runs
from torchmatrix.analysis.summary import Finding, Size
from torchmatrix.basics.text import size
from torchmatrix.records.series import Series

# Library code that is paged in on first use counts as memory too, and differs between builds.
CPU_MEMORY_FLOOR = 50e6
GPU_MEMORY_FLOOR = 32e6
LEAK_FLOOR = 20e6
AGAIN = "memory"


def _growth(more_bytes: float) -> dict[str, Size]:
    return {"MB more": Size.of(more_bytes / 1e6, noise=GPU_MEMORY_FLOOR / 1e6)}


def _reserved(series: Series) -> list[float]:
    return [sample.reserved_bytes for sample in series.rounds.values() if sample.reserved_bytes]


def _whole_peaks(series: Series) -> list[float]:
    return [s.whole_peak_bytes for s in series.rounds.values() if s.whole_peak_bytes]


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
    processes = max(1, *(len(sample.workers) for sample in baseline.rounds.values()))
    least = max(processes * (GPU_MEMORY_FLOOR if on_gpu else CPU_MEMORY_FLOOR), allowed * before)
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
    if on_gpu and all(reserved := [_reserved(series) for series in (baseline, row)]):
        message += " (reserved: from {} to {})".format(*(size(median(own)) for own in reserved))
    sizes = _growth(after - before)
    return [Finding(kind="memory", key=way, message=message, fails=after > before, sizes=sizes)]


def _rise(what: str, before: list[float], after: list[float], allowed: float) -> Iterator[Finding]:
    if len(before) > 1 and len(after) > 1 and min(after) > max(before):
        old, new = median(before), median(after)
        if new - old > max(CPU_MEMORY_FLOOR, allowed * old):
            message = f"{what} rose from {size(old)} to {size(new)}"
            yield Finding(
                kind="memory", key=what, message=message, fails=True, sizes=_growth(new - old)
            )


def _workers(series: Series) -> list[float]:
    """Only uncounted runs are looked at from outside."""
    usages = (sample and sample.usage for sample in (series.pilot, series.watches.get(AGAIN)))
    return [usage.worker_bytes for usage in usages if usage and usage.worker_bytes is not None]


def _of_workers(pair: Pair, times: int = 1) -> Iterator[Finding]:
    old, new = (_workers(series) * times for series in (pair.baseline, pair.candidate))
    allowed = pair.run.settings.gate.memory
    return _rise("the memory of the processes that it starts", old, new, allowed)


def _requests(pair: Pair) -> list[RunRequest]:
    """One run of each side cannot fail a row, but it shows whether a second is worth taking."""
    is_suspect = pair.run.is_gated and any(_of_workers(pair, times=2))
    instruments = next_runs.first_run(pair.workload, pair.run.settings.gate).instruments
    wanted = (side for side in SIDES if is_suspect and AGAIN not in pair.of(side).watches)
    return [RunRequest(side, AGAIN, instruments, may_fork=False) for side in wanted]


def _leak(pair: Pair) -> Iterator[Finding]:
    old, new = (
        [s.phases for s in series.rounds.values() if s.phases]
        for series in (pair.baseline, pair.candidate)
    )
    if len(old) > 1 and len(new) > 1:
        least = min(new, key=lambda phases: phases.late_growth_bytes)
        usual = max(phases.late_growth_bytes for phases in old)
        if least.late_growth_bytes > max(LEAK_FLOOR, 3 * usual):
            rate = size(growth := 1000 * least.late_growth_bytes / least.late_steps)
            sizes = {"MB in 1,000 steps": Size.of(growth / 1e6, noise=growth / 4e6)}
            message = (
                f"its memory keeps growing, by {rate} in 1,000 steps, and the baseline's does not"
            )
            yield Finding(kind="memory", key="leak", message=message, fails=True, sizes=sizes)


def _unless_the_whole_fell(pair: Pair, finding: Finding) -> Finding:
    """Another build may load less at import, and more later."""
    pilots = (series.pilot for series in (pair.baseline, pair.candidate))
    old, new = (
        p.usage.peak_resident_bytes if p and p.usage and not p.used_gpu else None for p in pilots
    )
    if not (finding.fails and old and new and new < old):
        return finding
    message = f"{finding.message}, but its whole peak fell from {size(old)} to {size(new)}"
    return finding.but(message=message, fails=False)


def _of_peaks(pair: Pair, allowed: float) -> Iterator[Finding | Untested]:
    sides = (pair.baseline, pair.candidate)
    peaks = changes(*sides, allowed)
    if any(sample.memory_has_tuning for series in sides for sample in series.rounds.values()):
        why = "which cannot be told from autotuning, as no step after the warm-up was free of that"
        yield Untested(f"peak GPU memory, {why}", blocks=any(finding.fails for finding in peaks))
        yield from (finding.but(fails=False) for finding in peaks)
        return
    yield from (_unless_the_whole_fell(pair, finding) for finding in peaks)
    if not peaks:
        # An autotuner takes what is free, and the allocator gives back when the card runs short.
        for what, figures in (
            ("peak GPU memory with the warm-up and autotuning", _whole_peaks),
            ("the GPU memory that torch reserves", _reserved),
        ):
            old, new = map(figures, sides)
            if finding := next(_rise(what, old, new, allowed), None):
                yield finding.but(fails=False)
                return


def _findings(pair: Pair) -> Iterator[Finding | Untested]:
    if not pair.does_same_work:
        return
    allowed, sides = pair.run.settings.gate.memory, (pair.baseline, pair.candidate)
    yield from _of_peaks(pair, allowed)
    old, new = ([sample.before_torch_bytes for sample in s.rounds.values()] for s in sides)
    yield from _rise("the memory that it takes before importing torch", old, new, allowed)
    yield from _leak(pair)


def _needs_plain(pair: Pair) -> bool:
    """The first runs alone cannot fail a row, but they show whether rounds are worth taking."""
    if len(pair.candidate.plain) > 1 or not (pair.baseline.pilot and pair.candidate.pilot):
        return False
    twice = pair.with_rounds(lambda series: dict(enumerate(filter(None, [series.pilot] * 2))))
    return any(one.fails if isinstance(one, Finding) else one.blocks for one in _findings(twice))


def _compare(pair: Pair) -> Iterator[Statement]:
    yield from _findings(pair.with_rounds(lambda series: series.plain))
    yield from _of_workers(pair) if pair.does_same_work else ()
    if pair.run.is_gated and (_needs_plain(pair) or _requests(pair)):
        yield Untested("memory, which rose in its first run", blocks=True, needs_rounds=True)


CHECK = Check(
    {"memory": "needs more memory"},
    _compare,
    severity=1,
    requests=_requests,
    needs_plain=_needs_plain,
)
