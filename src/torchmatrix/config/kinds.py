"""Defines the kinds of workload: how each starts, and what can be seen of it."""

from dataclasses import dataclass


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
