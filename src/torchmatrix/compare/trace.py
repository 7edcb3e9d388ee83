"""A trace is all that was seen of one run: a series of values for each key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from torchmatrix.compare.values import Number, Value

T = TypeVar("T")
U = TypeVar("U")

TENSORS, WORK, METRICS = "<tensors>", "<work>", "<metrics>"
VALUES, FILE_NAMES = "<values>", "<files>"
"""These are sources. So are `stdout`, `stderr`, `yielded`, and each written file by its name."""
COUNT = "count"
"""A key with this part says how often a line came."""


@dataclass(frozen=True)
class Key:
    source: str
    name: str
    part: int | str = 0
    """This is a value's place within a line, or a kind of value such as `count` or `array`."""
    label: str = field(default="", compare=False)
    """This is what a report calls it."""
    is_result: bool = field(default=True, compare=False)
    """Otherwise it is evidence, which explains, and decides only where no result can be seen."""


class Observation(NamedTuple):
    number: int
    """This is its place in the series, from 1. A long series of tensors skips some."""
    value: Value
    time: int = 0
    """This is a tensor's place among all of a run's tensors, or the number of a text's line."""
    line: str = ""
    """This is the text that it was read from, or the project's line that computed it."""


Trace = dict[Key, list[Observation]]
ControlKind = Literal["repeat", "rounding", "clock", "seed"]


def tally(count: int, time: int = 0, line: str = "") -> list[Observation]:
    return [Observation(1, Number(str(count)), time, line)]


class Control(NamedTuple):
    """Holds a rerun of the baseline with a harmless change."""

    kind: ControlKind
    trace: Trace


@dataclass(frozen=True)
class Runs(Generic[T]):
    """Holds one thing, such as a text, as each run gave it. The `clocks` are among the controls."""

    baseline: T
    controls: Sequence[T]
    candidates: Sequence[T]
    clocks: Sequence[T]

    def map(self, part: Callable[[T], U]) -> "Runs[U]":
        sides = (self.controls, self.candidates, self.clocks)
        return Runs(part(self.baseline), *([part(run) for run in side] for side in sides))

    def at(self: "Runs[dict[Any, U]]", key: object) -> "Runs[U]":
        """Takes one of the baseline's entries from each run that has it."""
        sides = (self.controls, self.candidates, self.clocks)
        return Runs(self.baseline[key], *([r[key] for r in side if key in r] for side in sides))
