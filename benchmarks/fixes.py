"""Counts the real breaks that `fix` mends, as judged by plain runs that share no code with it."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import yaml

from benchmarks.common import KEPT, TORCHMATRIX, Figures, Trial, export, timed

LIMIT = ["timeout", "--kill-after=10", "150"]
"""A `fix` that is stopped by this limit has not mended its case."""
BOTH_SIDES = "The patched code still gives the same results on the baseline."


@dataclass(frozen=True)
class Break:
    """This is one entry of fixes.yaml, which explains the keys."""

    name: str
    source: str
    commit: str
    fix: str
    library: str
    good: str
    bad: str
    pins: list[str]
    pytest: str
    known: bool = False

    def command(self, python: Path | str) -> list[str]:
        return [str(python), "-m", "pytest", "-q", "-o", "addopts=", *shlex.split(self.pytest)]


class Run(NamedTuple):
    passes: bool
    seconds: float


class Score(NamedTuple):
    outcome: str
    plain_s: float
    fix_s: float


def _run(command: list[str], folder: Path, log: Path) -> Run:
    began = time.monotonic()
    with log.open("w") as output:
        done = subprocess.run([*LIMIT, *command], cwd=folder, stdout=output, stderr=output)
    return Run(done.returncode == 0, time.monotonic() - began)


def _environment(case: Break, release: str, folder: Path) -> Path:
    python = folder / "bin/python"
    timed(["uv", "venv", "--python", "3.11", folder])
    timed(["uv", "pip", "install", "--python", python, f"{case.library}=={release}", *case.pins])
    return python


def _score(case: Break, checkout: Path, work: Path, kept: Path) -> Score:
    project = export(checkout, case.commit, work / "project")
    good = _environment(case, case.good, work / "good")
    bad = _environment(case, case.bad, work / "bad")

    def plainly(python: Path, log: str) -> Run:
        return _run(case.command(python), project, kept / f"{log}.txt")

    # The median leaves out the first run, which compiles the bytecode.
    before = [plainly(good, "good") for _ in range(3)]
    if not all(run.passes for run in before) or plainly(bad, "bad").passes:
        sys.exit(f"{case.name} has to pass on {case.good} and fail on {case.bad}. See {kept}.")

    out = kept / "run"
    options = [f"--from={good}", f"--to={bad}", "--gate=speed=off", f"--out={out}"]
    arguments = [*options, "--", *case.command("python")]
    _run([*TORCHMATRIX, "check", *arguments], project, kept / "check.txt")
    fix = _run([*TORCHMATRIX, "fix", "--resume", *arguments], project, kept / "fix.txt")

    is_wrong = fix.passes
    if (patch := out / "fix.patch").exists():
        applies = _run(["git", "apply", str(patch)], project, kept / "apply.txt").passes
        claims_both = BOTH_SIDES in " ".join((kept / "fix.txt").read_text().split())
        is_wrong = (
            not applies
            or (fix.passes and not plainly(bad, "patched-bad").passes)
            or (claims_both and not plainly(good, "patched-good").passes)
        )
    outcome = "WRONG" if is_wrong else "mended" if fix.passes else "not mended"
    return Score(outcome, median(run.seconds for run in before), fix.seconds)


def _kept_score(case: Break, trial: Trial) -> Score:
    """A case that is finished already is not made again."""
    kept = KEPT.resolve() / "fixes" / case.name
    if not (file := kept / "score.json").exists():
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        score = _score(case, trial.programs / case.source, trial.folder / case.name, kept)
        file.write_text(json.dumps(score._asdict()))
        print(case.name, score.outcome, flush=True)
    return Score(**json.loads(file.read_text()))


def listed() -> list[Break]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    return [Break(**entry) for entry in entries]


def mended(trial: Trial) -> Figures:
    cases = listed()
    if missing := {case.source for case in cases if not (trial.programs / case.source).is_dir()}:
        sys.exit(f"--programs needs clones of these: {', '.join(sorted(missing))}")
    rows: dict[str, dict[str, float | str]] = {}
    outcomes, costs = [], []
    for case in cases:
        score = _kept_score(case, trial)
        outcomes.append(score.outcome)
        costs.append(score.fix_s / score.plain_s)
        rows[case.name + " (known)" * case.known] = {
            "library": f"{case.library} {case.good} to {case.bad}",
            "outcome": score.outcome,
            "plain runs": costs[-1],
        }
    counts = f"{outcomes.count('mended')} of {len(cases)} mended, {outcomes.count('WRONG')} wrong"
    libraries = f"{len({case.library for case in cases})} libraries"
    return {**rows, "all": {"library": libraries, "outcome": counts, "plain runs": median(costs)}}
