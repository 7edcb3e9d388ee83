"""The public programs of the scoreboard, in checkouts that the user has made."""

import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from torchmatrix.basics import git


@dataclass(frozen=True)
class Program:
    name: str
    kind: str
    source: str
    commit: str
    start: str
    plant: list[str]
    checkout: Path
    folder: str = "."
    plainly: str = ""
    slowed_by: str = "slower"
    needs: list[str] = field(default_factory=list)
    declared: bool = False

    @property
    def is_suite(self) -> bool:
        return self.start.endswith("pytest")

    def for_check(self, options: list[str]) -> list[str]:
        """The arguments of `torchmatrix check`."""
        first, *rest = shlex.split(self.start)
        packages = [] if self.declared else [f"--with={need}" for need in self.needs]
        if first.endswith((".py", ".ipynb")):
            return [first, *options, *packages, *["--"] * bool(rest), *rest]
        return [*options, *packages, "--", first, *rest]


def listed_under(key: str, checkouts: Path) -> list[Program]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())[key]
    programs = [Program(**entry, checkout=checkouts / entry["source"]) for entry in entries]
    missing = [
        f"  {program.checkout}: {program.source} at {program.commit}"
        for program in programs
        if not program.checkout.is_dir()
        or git.commit_of(program.checkout, "HEAD") != program.commit
    ]
    if missing:
        sys.exit("\n".join(["--programs needs these checkouts:", *dict.fromkeys(missing)]))
    return programs
