"""Judges whether a row is slower than the baseline, in its steady steps, as a whole, or in part."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median

from torchmatrix.analysis import gate, phases
from torchmatrix.analysis.checks.results import other_work
from torchmatrix.analysis.pair import Check, Pair, Remark, Statement, Untested
from torchmatrix.analysis.speed import in_words
from torchmatrix.analysis.summary import LARGEST_SIZE, Finding, Ratio, Result, Size, Verdict
from torchmatrix.basics import stats
from torchmatrix.basics.stats import Estimate
from torchmatrix.basics.text import listed
from torchmatrix.records.samples import TAIL, Sample

# Below this, one more warning or one lazy import decides the ratio.
SHORTEST_GATED_S = 0.05
# One more warning takes a few milliseconds, which is past the margin of a script just above that.
SMALLEST_SLOWDOWN_S = 0.01
NOTED_GAP = 0.01
MAX_QUEUED_SHARE = 0.1
MARGINS_FOR_A_TAIL = 10
STEPS = "steady steps"
# Fifty parts share the 5% of error, so a change in one takes about this many rounds to show.
ROUNDS_FOR_PARTS = 12


def _times(pair: Pair) -> list[tuple[float, float]]:
    return [(a.seconds or 1, b.seconds or 1) for a, b in pair.candidate.paired_with(pair.baseline)]


def _libraries_s(sample: Sample) -> float:
    """Scales it as `seconds` was, where the rows shared the time that other programs took."""
    return sample.libraries_s * (sample.seconds or 1) / (sample.clock_s or sample.seconds or 1)


def _working_times(pair: Pair) -> list[tuple[float, float]]:
    """Leaves out torch's import, the exit and any growth of other imports, which are paid once."""
    rounds, found = pair.candidate.paired_with(pair.baseline), []
    # Imports that got faster may only have put their work off, so they count.
    have_grown = sum(_libraries_s(new) - _libraries_s(old) for old, new in rounds) > 0
    for old, new in rounds:
        growth = _libraries_s(new) - _libraries_s(old) if have_grown else 0
        base, own = ((sample.seconds or 1) - sample.overhead_s for sample in (old, new))
        found.append((max(1e-9, base), max(1e-9, own - growth)))
    return found


def _parts(pair: Pair) -> dict[str, Estimate]:
    times: dict[str, list[tuple[float, float]]] = {}
    for base, own in pair.candidate.paired_with(pair.baseline):
        for name in (name for name in base.parts if name in own.parts):
            times.setdefault(name, []).append((base.parts[name], own.parts[name]))
    return {name: pair.judge.estimate(pairs) for name, pairs in times.items()}


def _is_too_short(pair: Pair) -> bool:
    return (
        pair.run.is_gated
        and not pair.workload.serve
        and max(map(fmean, zip(*_working_times(pair), strict=True))) < SHORTEST_GATED_S
    )


def _as_a_whole(pair: Pair) -> Pair:
    """Widens the margin of a short program's whole time to the smallest slowdown that counts."""
    if pair.workload.serve or not (pair.run.is_gated and pair.workload.traits.prints):
        return pair
    least = SMALLEST_SLOWDOWN_S / fmean(base for base, _ in _working_times(pair))
    return replace(pair, judge=replace(pair.judge, margin=max(pair.judge.margin, least)))


def _timed(pair: Pair) -> Pair:
    has_windows = pair.candidate.timed is pair.candidate.windows
    return pair.with_rounds(lambda series: series.windows) if has_windows else pair


def _has_windows(pair: Pair) -> bool:
    return any(sample.is_window for sample in pair.candidate.rounds.values())


def _queued_share(pair: Pair) -> float:
    """Threads that wait for each other turn lost time into a cost that both rows pay alike."""
    share = fmean(
        s.queued_share for both in pair.candidate.paired_with(pair.baseline) for s in both
    )
    return share if share > MAX_QUEUED_SHARE else 0


def _ratio(pair: Pair, estimate: Estimate) -> Ratio:
    ratio = pair.judge.ratio(estimate)
    return ratio.but(speed="unclear") if ratio.speed == "same" and _queued_share(pair) else ratio


def with_ratios(result: Result, whole: Pair) -> Result:
    """Adds the time ratios, and the rounds that it would take to settle the whole one."""
    if not (times := _times(pair := _timed(whole))):
        return result
    judge, gated, steps = pair.judge, pair.run.is_gated, phases.step_times(pair)
    times = _working_times(pair) if gated and not steps else times
    estimate = judge.estimate(steps if steps and _has_windows(pair) else times)
    parts = {name: _ratio(pair, part) for name, part in _parts(pair).items()}
    result = result.but(**dict(_ratio(pair, estimate)), parts=parts)
    if steps and result.timing:
        result = result.but(timing=result.timing.but(steady=_ratio(pair, judge.estimate(steps))))
        estimate = judge.estimate(steps) if gated else estimate
    if (_is_too_short(pair) and not steps) or other_work(whole):
        return result.but(speed="unclear")
    judge = judge if steps else _as_a_whole(pair).judge
    if judge.is_settled(estimate, gated) or (gated and phases.is_all_start_up(pair)):
        return result
    needed = estimate.rounds_until(lambda later: judge.is_settled(later, gated))
    round_s = median(
        max(a.round_s, b.round_s) for a, b in pair.candidate.paired_with(pair.baseline)
    )
    return result.but(rounds_needed=needed, more_s=needed and (needed - estimate.n) * round_s)


def _verdict(pair: Pair, estimate: Estimate, part: str) -> Verdict:
    """What was accepted need not be settled against the margin, but only against its size."""
    verdict = pair.judge.gate(estimate)
    is_known = pair.run.is_gated and gate.acceptance(pair, "speed", part)
    return "fail" if verdict == "inconclusive" and is_known else verdict


def _of_latency(pair: Pair, part: str, message: str) -> str:
    old, new = (
        median(s.parts.get(part, s.seconds or 0) for s in series.rounds.values()) * 1e3
        for series in (pair.baseline, pair.candidate)
    )
    return f"{'its median latency: ' * (not part)}{message}, from {old:.3g} to {new:.3g} ms"


def _change(pair: Pair, estimate: Estimate, part: str = "") -> Iterator[Finding]:
    ratio, fails = pair.judge.ratio(estimate), _verdict(pair, estimate, part) == "fail"
    if fails or (ratio.ratio_high or 1) < 1 - pair.judge.margin:
        message = ": ".join(filter(None, [part, in_words(ratio)]))
        message = _of_latency(pair, part, message) if pair.workload.serve else message
        low, high = ratio.ratio_low or 0, ratio.ratio_high or LARGEST_SIZE
        sizes = {"time ratio": Size(value=ratio.ratio or 1, low=low, high=high)}
        yield Finding(kind="speed", key=part, message=message, fails=fails, sizes=sizes)


def _by_the_margin(
    pair: Pair, times: list[tuple[float, float]], part: str = ""
) -> Iterator[Statement]:
    estimate = pair.judge.estimate(times)
    yield from _change(pair, estimate, part)
    if _verdict(pair, estimate, part) == "inconclusive":
        yield Untested(blocks=True, needs_rounds=True)
    if odd := stats.outliers([math.log(own / base) for base, own in times], pair.judge.margin):
        samples = pair.candidate.paired_with(pair.baseline)
        rounds = listed(str(samples[place][0].round) for place in odd)
        which = f"Rounds {rounds} lie" if len(odd) > 1 else f"Round {rounds} lies"
        yield Remark(
            f"{which} far from the others. Every round counts, so trust the interval less."
        )


def _is_contested(whole: Pair) -> bool:
    """Tells whether the windows fail the row, and the runs of the whole program do not agree."""
    if not (_has_windows(pair := _timed(whole)) and (steps := phases.step_times(pair))):
        return False
    estimate = pair.judge.estimate(steps)
    is_slower = _verdict(pair, estimate, STEPS) == "fail"
    return is_slower and phases.may_be_a_one_off(whole, math.exp(estimate.mean))


def _of_the_rounds(
    pair: Pair, times: list[tuple[float, float]], whole: Pair
) -> Iterator[Statement]:
    steps, is_start_up = phases.step_times(pair), phases.is_all_start_up(pair)
    said: list[Statement] = []
    if _is_contested(whole):
        text = "whether its steps are slower, or only a few early ones"
        yield Untested(text, blocks=True, needs_rounds=True)
    elif steps:
        yield from (said := list(_by_the_margin(pair, steps, STEPS)))
    elif is_start_up:
        yield Untested("the speed of its steps: they are too few, or take under 5 ms in all")
    elif _is_too_short(pair):
        yield Untested(f"speed: the timed work takes under {SHORTEST_GATED_S * 1000:.0f} ms")
    else:
        yield from _by_the_margin(wide := _as_a_whole(pair), times)
        if wide.judge != pair.judge:
            yield Untested(f"a slowdown of under {SMALLEST_SLOWDOWN_S * 1000:.0f} ms")
        own, overall = (math.exp(pair.judge.estimate(t).mean) for t in (times, _times(pair)))
        if abs(own - overall) > NOTED_GAP:
            yield Remark(
                "Its time ratio leaves out imports and the exit, which a job pays once. "
                f"With them it is {overall:.3f}."
            )
    if _has_windows(pair):
        # Doubts about the rest would read as doubts about the failure, unless that is accepted.
        is_red = any(isinstance(statement, Finding) and statement.fails for statement in said)
        if not is_red or gate.acceptance(pair, "speed", STEPS):
            yield from phases.beside_windows(whole)
    elif not pair.workload.serve:
        yield from phases.statements(pair, has_steps=bool(steps) or is_start_up)
    if share := _queued_share(pair):
        why = f"other programs took {share:.0%} of its threads' time, which shrinks a difference"
        remedy = "Run it on a quiet machine, or with `--threads 1`"
        yield (
            Untested(f"speed: {why}. {remedy}", True)
            if pair.run.is_gated
            else Remark(f"{why.capitalize()}. {remedy}.")
        )


def _is_a_lead(pair: Pair, part: Estimate) -> bool:
    """Tells whether this part would fail if it were the only one. More rounds may confirm it."""
    alone = replace(part, sequential=False).interval()
    is_open = pair.judge.gate(part) == "inconclusive" and part.n < ROUNDS_FOR_PARTS
    return bool(is_open and alone and alone.low > math.log1p(pair.judge.margin))


def _open_latencies(pair: Pair, parts: dict[str, Estimate]) -> Iterator[Untested]:
    """A few requests decide the tail, so it passes once a far larger rise is ruled out."""
    for name, part in parts.items():
        if pair.judge.gate(part) == "inconclusive":
            high = math.expm1(min(interval.high, 9)) if (interval := part.interval()) else math.inf
            blocks = high > pair.judge.margin * (MARGINS_FOR_A_TAIL if name == TAIL else 2)
            size = f" of up to {high:.0%}" if high < 10 else ""
            yield Untested(f"a rise{size} in {name}", blocks, blocks or _is_a_lead(pair, part))


def _needs_plain(whole: Pair) -> bool:
    """The windows come first, since they are cheaper and may settle a slowdown."""
    if not _has_windows(pair := _timed(whole)):
        return bool(whole.candidate.windows)
    steps = phases.step_times(pair)
    is_open = steps and _verdict(pair, pair.judge.estimate(steps), STEPS) == "inconclusive"
    has_enough = len(pair.candidate.rounds) >= stats.MIN_AUTO_ROUNDS and not is_open
    return _is_contested(whole) or (has_enough and any(phases.suspicions(whole)))


def _compare(whole: Pair) -> Iterator[Statement]:
    pair = _timed(whole)
    if len(times := _working_times(pair) if pair.run.is_gated else _times(pair)) < stats.MIN_ROUNDS:
        yield Untested("" if times else "speed: no round was timed", blocks=True, needs_rounds=True)
    if other_work(whole):
        yield Untested("speed: the two sides do different amounts of work")
    elif times:
        yield from _of_the_rounds(pair, times, whole)
    parts = _parts(pair)
    for name in sorted(parts, key=lambda name: -parts[name].mean):
        yield from _change(pair, parts[name], name)
    unsure = sum(pair.judge.gate(part) == "inconclusive" for part in parts.values())
    if pair.workload.serve:
        yield from _open_latencies(pair, parts)
    elif unsure and not _is_too_short(pair):
        yield Untested(
            f"small changes in {unsure} of its {len(parts)} parts, which need more rounds",
            needs_rounds=any(_is_a_lead(pair, part) for part in parts.values()),
        )


CHECK = Check({"speed": "is slower"}, _compare, severity=2, needs_plain=_needs_plain)
