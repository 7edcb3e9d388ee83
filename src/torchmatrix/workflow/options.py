"""Holds what a caller asks for, on the command line or from Python."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from torchmatrix.basics.model import Model

_FLAGS = {
    "baseline": "from",
    "candidates": "to",
    "packages": "with",
    "extras": "extra",
    "groups": "group",
    "build_args": "build-arg",
}


def _assignments(keys: dict[str, Any]) -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _assignments(value))
        else:
            yield f"{key}={value}"


class Options(Model):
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
    context: str | None = None
    target: str | None = None
    build_args: list[str] = []
    serve: str | None = None
    reader: str | None = None
    threads: str | int | None = None
    max_steps: str | int | None = None
    mount: list[str] = []
    config: Path | None = None
    only: list[str] = []
    as_declared: bool = False
    control: bool = False
    settings: dict[str, Any] = {}
    """These are top-level keys of a matrix, and `device`."""

    def as_command(self) -> str:
        """Returns the command line that asks for the same."""
        words = ["torchmatrix", self.command]
        given = self.model_dump(exclude_defaults=True, exclude={"command", "may_be_a_program"})
        program, args = given.pop("workload", None), given.pop("args", [])
        given.update(given.pop("settings", {}))
        given["gate"] = list(_assignments(given.get("gate", {})))
        for key, value in given.items():
            flag = "--" + _FLAGS.get(key, key).replace("_", "-")
            for one in value if isinstance(value, list) else [value]:
                words += [flag] * one if isinstance(one, bool) else [flag, str(one)]
        if program and self.may_be_a_program:
            return shlex.join([*words, "--", program, *args])
        return shlex.join([*words, *filter(None, [program]), *["--"] * bool(args), *args])
