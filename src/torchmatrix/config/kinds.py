"""Defines the kinds of workload: how each starts, and what can be seen of it."""

import re
from dataclasses import dataclass
from pathlib import Path

PYTEST = ("pytest", "py.test")


@dataclass(frozen=True)
class Kind:
    runner: str | None
    """This is its module in bench/runners. Without one it is a command for subprocess_hook.py."""
    is_users: bool = True
    """It runs in a copy of the project, with the network."""
    prints: bool = False
    """It is an unmodified program, so its numbers come from its output."""
    is_suite: bool = False
    """It is judged test by test."""

    @property
    def is_file(self) -> bool:
        return self.is_users and bool(self.runner)


KINDS = {
    "builtin": Kind("builtin", is_users=False),
    "steps": Kind("steps"),
    "script": Kind("script", prints=True),
    "notebook": Kind("notebook", prints=True),
    "command": Kind(None, prints=True),
    "requests": Kind(None, prints=True),
    "tests": Kind(None, is_suite=True),
}


def program_of(words: list[str]) -> str:
    """Names what a command starts: its first word, or the module after `python -m`."""
    takes_module = re.match("python|coverage|torchrun", Path(words[0]).name) and "-m" in words
    before = words[: words.index("-m")] if takes_module else []
    module = words[len(before) + 1 :][:1] if before and ".py" not in " ".join(before[1:]) else []
    return Path([*module, words[0]][0]).name
