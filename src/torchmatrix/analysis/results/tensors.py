"""Two rows' losses, gradients, parameters and module calls, event by event."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torchmatrix.analysis.results.bands import UNLIKE, band, distance, floor_of
from torchmatrix.basics.protocol import Event
from torchmatrix.records.computation import Computation, Place, Setting

TIMES_THE_BAND = 4
# A first difference this large is no rounding, such as that of a GPU's atomic sums.
LARGE = 1e-3


class Gap(NamedTuple):
    """How far the candidate is from the baseline at one event."""

    before: Event
    after: Event
    place: Place
    since: int
    """The last event before those that this one stands for."""
    size: float
    rounding: float

    @property
    def is_large(self) -> bool:
        return self.size > max(LARGE, TIMES_THE_BAND * floor_of(self.before.digest))

    @property
    def has_other_state(self) -> bool:
        """Of torch's random generator."""
        return self.before.random_state != self.after.random_state

    @property
    def is_beyond(self) -> bool:
        return self.size > TIMES_THE_BAND * self.rounding


@dataclass
class Course:
    """The gaps in order, as far as they can be judged."""

    gaps: list[Gap] = field(default_factory=list)
    fork: Gap | None = None
    """Where rounding made the program choose otherwise, as it does under the nudges."""
    unrepeatable: Gap | None = None
    """From where the baseline differs from itself."""

    @property
    def first(self) -> Gap | None:
        return next((gap for gap in self.gaps if gap.size), None)

    @property
    def parting(self) -> Gap | None:
        return next((gap for gap in self.gaps if gap.is_beyond), None)

    @property
    def drift(self) -> float:
        return max((gap.size for gap in self.gaps), default=0)


def _gaps(baseline: Computation, other: Computation) -> Iterator[Gap]:
    theirs = {(event.stream, event.number): event for event in other.events}
    last: dict[str, Event] = {}
    for event in baseline.events:
        earlier, last[event.stream] = last.get(event.stream), event
        since = earlier.at if earlier and earlier.number < event.number - 1 else event.at - 1
        if (own := theirs.get((event.stream, event.number))) and event.stream in baseline.streams:
            size = distance(event.digest, own.digest)
            yield Gap(event, own, baseline.streams[event.stream], since, size, 0)


def _is_a_choice(gap: Gap, nudged_soon: float) -> bool:
    """A model is given other tokens, as it is under the nudges at about this time or before."""
    before, after = gap.before.digest, gap.after.digest
    is_other = before.whole_checksum != after.whole_checksum
    return gap.place.what == "inputs" and gap.before.number > 1 and is_other and nudged_soon > 0


def _is_a_draw(gap: Gap) -> bool:
    """Another sample was drawn from almost the same odds, such as an agent's action."""
    return gap.has_other_state or (gap.place.what == "inputs" and gap.is_large)


def _first_draw(baseline: Computation, nudged: Computation) -> float:
    """When a nudge first changed a sample, in a program whose later draws follow from that."""
    gaps = list(filter(_is_a_draw, _gaps(baseline, nudged)))
    return gaps[0].before.at if any(gap.has_other_state for gap in gaps) else math.inf


def _while_finite(gaps: Iterator[Gap]) -> Iterator[Gap]:
    """A nudge that ends in NaN shows nothing from there on. Scaled gradients overflow at times."""
    for gap in gaps:
        turns_nan = gap.after.digest.not_finite and not gap.before.digest.not_finite
        if turns_nan and gap.place.what != "gradients":
            return
        yield gap


def first_difference(baseline: Computation, other: Computation) -> Gap | None:
    return next((gap for gap in _gaps(baseline, other) if gap.size), None)


def _onset(baseline: Computation, repeat: Computation) -> Gap | None:
    first = first_difference(baseline, repeat)
    return first if first and first.is_large else None


def compare(
    baseline: Computation,
    candidate: Computation,
    repeat: Computation | None,
    nudged: list[Computation],
    tolerance: float = 0,
) -> Course:
    spreads: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    for run in filter(None, [repeat, *nudged]):
        for gap in _while_finite(_gaps(baseline, run)):
            spreads[gap.before.stream].append((gap.before.number, gap.size))
    bands = {stream: band(spreads[stream]) for stream in baseline.streams}
    # What the nudged runs could not read has no band, so only a large change counts there.
    unread = (
        baseline.streams.keys() - {e.stream for run in nudged for e in run.events}
        if nudged
        else set()
    )
    course = Course(unrepeatable=_onset(baseline, repeat) if repeat else None)
    has_rounded = False
    drawn_at = min((_first_draw(baseline, run) for run in nudged), default=math.inf)
    for gap in _gaps(baseline, candidate):
        within = bands[gap.before.stream]
        rounding = max(within(gap.before.number), floor_of(gap.before.digest))
        rounding = max(rounding, LARGE) if gap.before.stream in unread else rounding
        gap = gap._replace(rounding=max(rounding, tolerance / TIMES_THE_BAND))
        is_choice = _is_a_choice(gap, within(3 * gap.before.number + 20))
        is_choice |= _is_a_draw(gap) and drawn_at <= 3 * gap.before.at + 20
        if has_rounded and is_choice and not course.fork:
            course.fork = gap
        course.gaps.append(gap)
        has_rounded |= gap.size > 0
    end = min((gap.since for gap in (course.fork, course.unrepeatable) if gap), default=math.inf)
    course.gaps = [gap for gap in course.gaps if gap.before.at <= end]
    return course


def described(gap: Gap) -> str:
    """Such as "the gradients of step 3 (train.py:12)"."""
    place, number = gap.place, gap.before.number
    is_merged = gap.since < gap.before.at - 1
    passes, calls = ("passes up to", "calls up to") if is_merged else ("pass", "call")
    text = {
        "loss": f"the loss of backward {passes} {number}",
        "gradients": f"the gradients of {'step' if place.owner else 'backward pass'} {number}",
        "parameters": f"the parameters after {place.owner}'s step {number}",
        "weights": f"the first weights of {place.owner}{f' number {number}' * (number > 1)}",
    }.get(place.what, f"the {place.what} of {place.owner}'s {calls} {number}")
    return f"{text} ({place.where})" if place.where else text


def how_far(gap: Gap) -> str:
    before, after = gap.before.digest, gap.after.digest
    if before.layout != after.layout:
        return f"{before.layout} became {after.layout}"
    if gap.size == UNLIKE and before.not_finite != after.not_finite:
        return f"{after.not_finite} values are not finite, against {before.not_finite}"
    if before.whole_checksum != after.whole_checksum:
        return "they hold other whole numbers"
    if len(before.marks) == 1 == len(after.marks):
        change = f"{before.marks[0]:.8g} became {after.marks[0]:.8g}"
    else:
        change = f"they are {gap.size:.2g} apart"
    return f"{change}, where rounding accounts for {gap.rounding:.2g}" if gap.rounding else change


class SettingChange(NamedTuple):
    name: str
    before: Setting
    after: Setting

    @property
    def is_a_quantity(self) -> bool:
        """Such as an epsilon or a rate. A switch or a name may only choose an implementation."""
        values = self.before.values + self.after.values
        return self.before.step == self.after.step and any(type(v) is float for v in values)


def _agree(before: Setting, after: Setting) -> bool:
    return len(before.values) == len(after.values) and all(
        a == b or (type(a) is float is type(b) and math.isclose(a, b, rel_tol=1e-6))
        for a, b in zip(before.values, after.values, strict=True)
    )


def changed_settings(
    baseline: Computation, candidate: Computation, controls: list[Computation]
) -> list[SettingChange]:
    """Each setting's first change, if the baseline's other runs agree on it."""
    found = []
    for name, taken in baseline.settings.items():
        for place, pair in enumerate(zip(taken, candidate.settings.get(name, []), strict=False)):
            if not _agree(*pair):
                others = [run.settings.get(name, [])[place : place + 1] for run in controls]
                if all(other and _agree(pair[0], other[0]) for other in others):
                    found.append(SettingChange(name, *pair))
                break
    return sorted(found, key=lambda change: change.before.at)
