"""What a caller asks for, on the command line or from Python."""

from pathlib import Path
from typing import Any, Literal

from torchmatrix.basics.model import Model


class Asked(Model):
    """Paths start at the current folder. cli/options.py says what each field means."""

    command: Literal["run", "check", "explain"] = "run"
    workload: str | None = None
    args: list[str] = []
    may_be_a_program: bool = False
    """`workload` may be the first word of a command, and need not be a file."""
    baseline: str | None = None
    candidates: list[str] = []
    packages: list[str] = []
    requirements: list[str] = []
    extras: list[str] = []
    groups: list[str] = []
    index: str | None = None
    python: str | None = None
    threads: str | int | None = None
    max_steps: str | int | None = None
    mount: list[str] = []
    config: Path | None = None
    only: list[str] = []
    as_declared: bool = False
    control: bool = False
    settings: dict[str, Any] = {}
    """Top-level keys of a matrix, and `device`."""
