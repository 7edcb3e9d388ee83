"""Judges a script's start-up, its steady steps and what follows them, each by itself."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean, median

from torchmatrix.analysis.pair import Pair, Remark, Statement, Untested
from torchmatrix.analysis.summary import Finding, Size, Timing
from torchmatrix.basics.stats import Estimate
from torchmatrix.basics.text import listed
from torchmatrix.records.samples import Phases, Sample
from torchmatrix.records.series import Series

# What a real job pays once has to grow by this much before it matters.
ONE_OFF_FLOOR_S = 2.0
FLOOR_S = 0.25
NOTED_S = 0.1
NOTED_SHARE = 0.3
SUSPECT_SHARE = 0.7
"""From this share of its limit on, a single run is not taken to clear a phase."""
# Below this share, the calls of a model are not what a script is about.
MIN_SHARE_OF_CALLS = 0.3
SHORTEST_STEADY_S = 0.005


def _phases(series: Series) -> list[Phases]:
    samples = series.rounds.values()
    return [s.phases for s in samples if s.phases and (s.phases.by_gpu or not s.used_gpu)]


def _start_up_s(sample: Sample) -> float:
    return sample.before_torch_s + (sample.phases.first_step_s if sample.phases else 0)


def _warm_up_s(sample: Sample) -> float:
    return sample.phases.warm_up_s if sample.phases else 0


def after_s(sample: Sample) -> float:
    """Returns the time that follows the last of its timed steps."""
    if not (phases := sample.phases):
        return 0
    counted = phases.first_step_s + phases.warm_up_s + phases.steady_s + sample.overhead_s
    return max(0, (sample.clock_s or sample.seconds or 0) - counted)


def _typical(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def has_telling_steps(sample: Sample) -> bool:
    """Tells whether this run's steady steps are what its speed is about."""
    if not ((own := sample.phases) and own.steady_s and (own.by_gpu or not sample.used_gpu)):
        return False
    is_aside = own.steady_s < MIN_SHARE_OF_CALLS * ((sample.seconds or 0) - sample.overhead_s)
    return own.kind == "steps" or own.is_cut or not is_aside


def timing(series: Series) -> Timing | None:
    if not (phases := _phases(replace(series, rounds=series.timed))):
        return None
    samples = [*series.rounds.values()] or [*filter(None, [series.pilot])]
    # Turns interrupt most long steps. The pilot ran whole.
    alone = [series.pilot.phases] if series.pilot and series.pilot.phases else []
    whole = phases if any(own.median_s for own in phases) else alone
    return Timing(
        start_up_s=median(map(_start_up_s, samples)),
        warm_up_s=median(map(_warm_up_s, samples)),
        after_s=median(map(after_s, samples)),
        steady_steps=int(median(own.steady_steps for own in phases)),
        in_windows=series.timed is series.windows,
        step_mean_s=_typical(
            [own.steady_s / own.steady_steps for own in phases if own.steady_steps]
        ),
        step_median_s=_typical([own.median_s for own in whole]),
        step_p99_s=_typical([own.p99_s for own in whole]),
    )


def mean_steps(base: Sample, own: Sample) -> tuple[float, float]:
    """Uses CPU time where that leaves out nothing but what other programs took."""
    old, new = base.phases, own.phases
    assert old and new
    if old.is_solo and new.is_solo:
        return old.steady_cpu_s / old.steady_steps, new.steady_cpu_s / new.steady_steps
    return old.steady_s / old.steady_steps, new.steady_s / new.steady_steps


def _usual_s(pair: Pair) -> float:
    return fmean((s.seconds or 0) - s.overhead_s for s in pair.baseline.rounds.values())


def step_times(pair: Pair) -> list[tuple[float, float]]:
    """Returns each round's mean steady step in both rows, or nothing unless all rounds have one."""
    both = pair.candidate.paired_with(pair.baseline)
    steady = [(a.phases, b.phases) for a, b in both if a.phases and b.phases]
    is_alike = [a.kind == b.kind and a.steady_s > 0 < b.steady_s for a, b in steady]
    if not (both and sum(is_alike) == len(both) and _phases(pair.candidate)):
        return []
    longest_s = max(fmean(side.steady_s for side in row) for row in zip(*steady, strict=True))
    if longest_s < SHORTEST_STEADY_S or not has_telling_steps(both[0][0]):
        return []
    return [mean_steps(*samples) for samples in both]


def is_all_start_up(pair: Pair) -> bool:
    """It trains, but so briefly that nearly all of its time lies before its steady steps."""
    phases = _phases(pair.baseline)
    trains = bool(phases) and all(own.kind == "steps" for own in phases)
    return (
        trains
        and not step_times(pair)
        and median(map(after_s, pair.baseline.rounds.values())) < NOTED_S
    )


def _one_off(
    pair: Pair, name: str, seconds: Callable[[Sample], float], floor_s: float
) -> Iterator[Statement]:
    times = [(seconds(a), seconds(b)) for a, b in pair.candidate.paired_with(pair.baseline)]
    more = Estimate.of([own - base for base, own in times], pair.judge.sequential).interval()
    before, after = (fmean(side) for side in zip(*times, strict=True))
    least = max(NOTED_S, pair.judge.margin * before)
    text = f"{name} takes {after:.2f} s, against {before:.2f} s"
    if more and more.low > max(least, floor_s):
        sizes = {"seconds more": Size.of(after - before, noise=after - before - more.low + FLOOR_S)}
        yield Finding(kind="speed", key=name, message=text, fails=True, sizes=sizes)
    elif pair.run.is_gated and after - before > max(least, floor_s):
        yield Untested(f"whether it is by chance that {text}", blocks=True, needs_rounds=True)
    elif more and pair.run.is_gated and more.beyond(0, 0) and abs(after - before) > least:
        yield Remark(f"Its {text}. A job pays that once.")


def _stalled_steps(series: Series) -> set[int]:
    """Returns the steps that stall in every round, which the machine's noise does not cause."""
    rounds = [{step for step, _ in own.stalls} for own in _phases(series)]
    return set.intersection(*rounds) if len(rounds) > 1 else set()


def _beyond_windows(pair: Pair) -> list[tuple[Sample, Sample]]:
    """Returns the runs that show what the windows leave out: whole rounds, or the first runs."""
    old, new = pair.baseline.pilot, pair.candidate.pilot
    return pair.candidate.paired_with(pair.baseline) or ([(old, new)] if old and new else [])


def _window_leaves_steps(pair: Pair) -> int | None:
    """Returns the last step of the windows, if the program takes more."""
    window, whole = (
        next(iter(pair.candidate.windows.values())).phases,
        _beyond_windows(pair)[0][1].phases,
    )
    return window.count if window and whole and window.count < whole.count else None


def suspicions(pair: Pair) -> Iterator[str]:
    """Names what seems slower outside the windows, which only whole rounds can then settle."""
    runs, margin = _beyond_windows(pair), pair.judge.margin
    usual_s = fmean((old.seconds or 0) - old.overhead_s for old, _ in runs)
    for name, seconds, floor_s in _one_offs(max(FLOOR_S, margin * usual_s)):
        before, after = (fmean(map(seconds, side)) for side in zip(*runs, strict=True))
        if after - before > SUSPECT_SHARE * max(floor_s, margin * before):
            yield f"{name} takes {after:.2f} s, against {before:.2f} s"
    # One whole round is far less noisy than the first runs, and clears less.
    limit = margin * (SUSPECT_SHARE if pair.candidate.rounds else 1)
    # Threads that wait for a core make both runs longer, and their difference smaller.
    limit *= 1 - min(0.9, fmean(sample.queued_share for both in runs for sample in both))
    if (ratio := _ratio_of_all_steps(pair) or 1) > 1 + limit and (
        last := _window_leaves_steps(pair)
    ):
        yield f"its steps take {ratio - 1:.0%} longer with those after step {last}"


def _ratio_of_all_steps(pair: Pair) -> float | None:
    telling = (both for both in _beyond_windows(pair) if all(map(has_telling_steps, both)))
    ratios = [new / old for old, new in (mean_steps(*both) for both in telling)]
    return fmean(ratios) if ratios else None


def may_be_a_one_off(pair: Pair, in_windows: float) -> bool:
    """A cost that is paid once, within the window, is a far smaller part of all the steps."""
    overall = _ratio_of_all_steps(pair)
    return bool(overall and _window_leaves_steps(pair) and overall - 1 < (in_windows - 1) / 2)


def beside_windows(pair: Pair) -> Iterator[Statement]:
    """Says what is known of all that the windows do not time."""
    for text in suspicions(pair):
        yield Untested(f"whether it is by chance that {text}", blocks=True, needs_rounds=True)
    runs = _beyond_windows(pair)
    before, after = (fmean(map(_start_up_s, side)) for side in zip(*runs, strict=True))
    if abs(after - before) > max(FLOOR_S, NOTED_SHARE * before):
        yield Remark(
            f"Its start-up takes {after:.2f} s, against {before:.2f} s. A job pays that once."
        )
    if last := _window_leaves_steps(pair):
        times = "once" if len(runs) == 1 else f"{len(runs)} times"
        yield Untested(
            f"a small slowdown after step {last}: from there on it was timed only {times}"
        )


def _one_offs(floor_s: float) -> list[tuple[str, Callable[[Sample], float], float]]:
    return [
        ("start-up", _start_up_s, ONE_OFF_FLOOR_S),
        ("warm-up", _warm_up_s, ONE_OFF_FLOOR_S),
        ("work after the last step", after_s, floor_s),
    ]


def statements(pair: Pair, has_steps: bool) -> Iterator[Statement]:
    """Says all but the verdict on the steady steps, or on the whole of a script without any."""
    floor_s = max(FLOOR_S, pair.judge.margin * _usual_s(pair))
    if not has_steps:
        yield from _one_off(pair, "start-up before torch", lambda s: s.before_torch_s, floor_s)
        yield from _one_off(pair, "import of libraries", lambda s: s.libraries_s, ONE_OFF_FLOOR_S)
        return
    for one_off in _one_offs(floor_s):
        yield from _one_off(pair, *one_off)
    usual = {step for own in _phases(pair.baseline) for step, _ in own.stalls}
    if new := sorted(_stalled_steps(pair.candidate) - usual):
        longest = max(s for step, s in _phases(pair.candidate)[-1].stalls if step in new)
        message = f"it newly stalls at step {listed(map(str, new))}, for up to {longest:.2g} s"
        yield Finding(kind="speed", key="stalls", message=message)
