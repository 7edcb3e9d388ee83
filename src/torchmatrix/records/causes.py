"""Records where in the project a finding starts, as runs that follow its expressions have shown."""

from typing import Literal

from torchmatrix.basics.model import Model


class Cause(Model):
    file: str
    line: int
    code: str = ""
    """This is the expression, as the project has it."""
    call: str = ""
    """This is what it calls or looks into, such as `scipy.stats.mode`."""
    package: str = ""
    """This package owns the call."""
    suspects: list[str] = []
    """These packages have moved and may be to blame, the likeliest first."""
    effect: str = ""
    """This says how its value or its cost differs."""
    defaults: dict[str, tuple[str, str]] = {}
    """The call relies on these defaults, which have changed."""
    others: list[str] = []
    """These sentences name the lines that made its object, or at which it shows."""

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


class LineCost(Model):
    """Holds the time that one expression took in each row, without the project's code within."""

    where: str
    code: str
    call: str
    baseline_calls: int
    calls: int
    baseline_s: float
    seconds: float


class Idea(Model):
    """Describes an edit that may mend a failure."""

    action: Literal["rename", "keyword", "result", "operand"]
    """It replaces a name, changes a call's keyword, or converts a result or a left operand."""
    marks: list[tuple[str, str]]
    """These are the file and the checksum of each expression to edit, the blamed one first."""
    old: str = ""
    new: str = ""
    """`{}` stands for the object or the value. Without it, a dotted name is imported."""
    value: str = ""
    position: int | None = None
    """A keyword that is added may also be given in this place."""
    is_of_all: bool = False
    """All names of the import have moved, or the keyword is among all those of a `**`."""
    reason: str
