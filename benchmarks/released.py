"""Times whole checks with this checkout, and with an earlier release on the same machine."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.common import KEPT, Figures, Trial
from benchmarks.programs import listed_under


class Timed(NamedTuple):
    seconds: float
    verdict: str


def _install(command: list[str], cwd: Path) -> None:
    """Interrupts a check as soon as its environments are ready."""
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as p:
        for line in p.stderr or ():
            if line.rstrip().endswith((b": pilots", b": first runs")):
                p.send_signal(signal.SIGINT)


def check(python: str, arguments: list[str], cwd: Path, out: Path) -> Timed:
    """Without arguments it runs the main job. What is in `out` already is not made again."""
    if not (kept := out.with_suffix(".json")).exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        name = "check" if arguments else "run"
        command = [python, "-m", "torchmatrix", name, f"--out={out}", "--engine=venv"]
        _install([*command, *arguments], cwd)
        shutil.rmtree(out)
        began = time.monotonic()
        subprocess.run([*command, *arguments], cwd=cwd, capture_output=True)
        verdict = json.loads((out / "summary.json").read_text())["verdict"] or ""
        kept.write_text(json.dumps([time.monotonic() - began, verdict]))
    return Timed(*json.loads(kept.read_text()))


def checks(trial: Trial) -> dict[str, tuple[list[str], Path]]:
    """Lists the arguments and the folder of each check."""
    itself = ["--from=2.6.0", "--to=2.6.0"]
    programs = listed_under("verdicts", trial.programs)
    found = {p.name: (p.for_check(itself), p.checkout / p.folder) for p in programs}
    ops = ["ops", "--from=2.6.0", "--to=2.7.1"]
    return {**found, "ops": (ops, trial.folder), "the main job": ([], trial.folder)}


def _row(before: Timed, now: Timed) -> dict[str, float | str]:
    return {
        "released, s": before.seconds,
        "now, s": now.seconds,
        "ratio": now.seconds / before.seconds,
        "verdicts": ", ".join(dict.fromkeys([before.verdict, now.verdict])),
    }


def against_the_release(trial: Trial) -> Figures:
    kept = KEPT.resolve() / "released"
    pythons = {"released": trial.released, "now": sys.executable}
    taken = {
        name: [check(python, *how, kept / which / name) for which, python in pythons.items()]
        for name, how in checks(trial).items()
    }
    built_in = {name: taken.pop(name) for name in ("ops", "the main job")}
    middle = [
        Timed(median(t.seconds for t in own), "") for own in zip(*taken.values(), strict=True)
    ]
    return {name: _row(*both) for name, both in {**taken, "median": middle, **built_in}.items()}
