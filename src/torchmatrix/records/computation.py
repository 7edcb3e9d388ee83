"""Records what an observed run saw of the workload's results. bench/ writes these fields."""

from typing import Literal

from torchmatrix.basics.model import Model
from torchmatrix.basics.protocol import Digest, Event

REFUSED_WRITE = (
    "To keep your files safe, that write was refused. Have the program write to a relative path "
    "inside its project, or run it where writes can be redirected: see `Your files` in "
    "docs/projects.md."
)


class Place(Model):
    """Says where a stream of events comes from."""

    what: str
    """This is `loss`, `gradients`, `parameters`, or a module's `weights`, `inputs` or `outputs`."""
    owner: str
    """This is the class of the module or optimizer."""
    where: str | None
    count: int


class Setting(Model):
    values: list[bool | int | float | str]
    step: int
    at: int
    where: str | None


class Computation(Model):
    streams: dict[str, Place] = {}
    events: list[Event] = []
    work: dict[str, int] = {}
    settings: dict[str, list[Setting]] = {}
    yielded: str = ""
    unseen: list[str] = []


class WrittenFile(Model):
    """Holds a file's content, or the values of a test."""

    name: str
    form: Literal["values", "objects", "pickled", "text", "bytes", "opaque", "plot", "deleted"]
    """`objects` are values that a library saved. `opaque` bytes hold its own code or settings."""
    unread_checksum: int = 0
    """This covers all that is not in `text` or `tensors`."""
    random_state: int = 0
    """For a test's values, this is a checksum of torch's generator as they were computed."""
    text: str = ""
    tensors: dict[str, Digest] = {}


class OperatorChange(Model):
    """Describes a recorded call that gave another result when it was replayed."""

    operator: str
    where: str | None
    at: int
    inputs: str
    part: Literal["output", "gradient", "draws"]
    gap: float
    rounding: float
    dtypes: list[str]
    error_before: float | None
    """This is measured against the same call in float64."""
    error_after: float | None


class OptionChange(Model):
    """The rows call one operator with different values of an option."""

    operator: str
    where: str | None
    at: int
    name: str
    before: str
    after: str


class Replay(Model):
    calls: int = 0
    changes: list[OperatorChange] = []
    option: OptionChange | None = None
