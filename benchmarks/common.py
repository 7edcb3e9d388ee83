"""What the benchmarks share."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SUBJECTS = Path(__file__).resolve().parent / "subject"
KEPT = Path("results/benchmarks")
TORCHMATRIX = [sys.executable, "-m", "torchmatrix"]

Figures = Mapping[str, Mapping[str, float | str]]
"""One trial's: by table row, then by column."""


@dataclass(frozen=True)
class Trial:
    number: int
    folder: Path
    python: str
    """Has torch."""
    base: str
    """An image with Python 3.11 and venv."""
    programs: Path
    """Has the checkouts that programs.yaml names."""
    released: str
    """This Python has an earlier release of torchmatrix."""

    def in_turn(self, names: list[str]) -> list[str]:
        """Each contestant starts a trial in turn."""
        start = self.number % len(names)
        return names[start:] + names[:start]

    def matrix(self, **keys: Any) -> Path:
        file = self.folder / "matrix.yaml"
        file.write_text(json.dumps(keys, default=str))
        return file

    def run(self, name: str, command: str = "run", **keys: Any) -> tuple[float, dict[str, Any]]:
        """The wall time of the command, and its last row's result."""
        out = self.folder / name
        seconds = timed([*TORCHMATRIX, command, "-c", self.matrix(**keys), "--out", out])
        return seconds, json.loads((out / "summary.json").read_text())["results"][-1]


def timed(command: list[Any], env: dict[str, str] | None = None) -> float:
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.monotonic() - began


def export(checkout: Path, commit: str, folder: Path) -> Path:
    folder.mkdir(parents=True)
    archive = folder.with_suffix(".tar")
    timed(["git", "-C", checkout, "archive", "--output", archive, commit])
    timed(["tar", "-xf", archive, "-C", folder])
    return folder


@contextlib.contextmanager
def neighbours(count: int) -> Iterator[None]:
    running = [subprocess.Popen([sys.executable, SUBJECTS / "neighbour.py"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in running:
            process.kill()
            process.wait()
