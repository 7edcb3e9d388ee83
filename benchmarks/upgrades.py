"""Scores `check`, `bisect` and `fix` on real upgrades, whose truth came from plain runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml
from packaging.version import Version

import torchmatrix
from benchmarks.common import KEPT, SUBJECTS, TORCHMATRIX, Figures, Trial, export, timed
from torchmatrix.basics import paths
from torchmatrix.config.requirements import name_of

LIMIT = ["timeout", "--kill-after=10", "400"]
COLUMNS = ("verdict", "package", "release", "line", "fix")
# Plain runs cannot tell the truth about speed and memory to within the gate's margins.
OPTIONS = ["--engine=venv", "--gate=speed=off", "--gate=memory=off"]


@dataclass(frozen=True)
class Upgrade:
    """This is one entry of upgrades.yaml, which explains the keys."""

    name: str
    source: str
    commit: str
    truth: str
    library: str
    before: list[str]
    after: list[str]
    command: str
    what: str
    fix: str = ""
    first_bad: str = ""
    lines: list[str] = field(default_factory=list)
    driver: str = ""
    pythonpath: str = ""


@dataclass(frozen=True)
class Attempt:
    case: Upgrade
    project: Path
    kept: Path

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, "PYTHONPATH": self.case.pythonpath}
        argv = [*LIMIT, *map(str, command)]
        return subprocess.run(argv, cwd=self.project, env=env, capture_output=True, text=True)

    def ask(self, command: str, *more: str) -> int:
        sides = ["--from=before.txt", "--to=after.txt", f"--out={self.kept / 'run'}"]
        words = [command, *sides, *OPTIONS, *more, "--", *shlex.split(self.case.command)]
        done = self.run(*TORCHMATRIX, *words)
        (self.kept / f"{command}.txt").write_text(done.stdout + done.stderr)
        return done.returncode

    def plainly(self, side: str) -> tuple[int, str]:
        """Runs the command without torchmatrix. Of a test suite, only the status counts."""
        python = (folder := self.project.with_name(side)) / "bin/python"
        uv = [sys.executable, "-m", "uv", "--cache-dir", paths.cache("wheels")]
        timed([*uv, "venv", "--clear", "--python", "3.11", folder])
        timed([*uv, "pip", "install", "--python", python, "-r", self.project / f"{side}.txt"])
        done = self.run(python, *shlex.split(self.case.command)[1:])
        return done.returncode, "" if "pytest" in self.case.command else done.stdout

    def blame(self) -> dict[str, bool]:
        self.ask("bisect", "--resume")
        culprits = torchmatrix.load(self.kept / "run").culprits
        own = next((c for c in culprits if c.package == name_of(self.case.library)), None)
        release = own and own.bad and Version(own.bad).public
        return {
            "package": bool(own) and len({culprit.package for culprit in culprits}) == 1,
            "release": bool(release and Version(release) == Version(str(self.case.first_bad))),
            "line": bool(own and f"{own.file}:{own.line}" in self.case.lines),
        }

    def mended(self) -> str:
        if self.ask("fix", "--resume"):
            return "no"
        before = self.plainly("before")
        self.run("git", "apply", self.kept / "run/fix.patch")
        return "yes" if self.plainly("after") == before else "**wrong**"


def _score(case: Upgrade, trial: Trial, kept: Path) -> dict[str, str]:
    project = export(
        trial.programs / case.source, case.commit, trial.folder / case.name / "project"
    )
    for side, pins in (("before", case.before), ("after", case.after)):
        (project / f"{side}.txt").write_text("\n".join(pins))
    if case.driver:
        shutil.copy(SUBJECTS / "drivers" / case.driver, project / "driver.py")
    attempt = Attempt(case, project, kept)
    verdict = {0: "pass", 1: "fail", 3: "inconclusive"}.get(attempt.ask("check"), "did not run")
    is_right = verdict == ("pass" if case.truth == "harmless" else "fail")
    cells = dict.fromkeys(COLUMNS, "" if case.truth == "harmless" else "**no**")
    if verdict == "fail" and is_right:
        cells |= {key: "yes" if found else "**no**" for key, found in attempt.blame().items()}
        cells["fix"] = attempt.mended()
    return {**cells, "verdict": verdict if is_right else f"**{verdict}**"}


def _row(trial: Trial, case: Upgrade) -> dict[str, str]:
    """A case that is finished already is not made again."""
    kept = KEPT.resolve() / "upgrades" / case.name
    if not (file := kept / "score.json").exists():
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        file.write_text(json.dumps(_score(case, trial, kept)))
        print(case.name, file.read_text(), flush=True)
    return {"library": case.library, "truth": case.truth, **json.loads(file.read_text())}


def scoreboard(trial: Trial) -> Figures:
    cases = [Upgrade(**e) for e in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())]
    with ThreadPoolExecutor(2) as pool:  # nothing is timed
        rows = list(pool.map(partial(_row, trial), cases))
    totals = {}
    for column in COLUMNS:
        cells = [row[column] for row in rows if row[column]]
        totals[column] = f"{sum(c[0] != '*' and c != 'no' for c in cells)} of {len(cells)}"
    named = {case.name: row for case, row in zip(cases, rows, strict=True)}
    return {**named, "right": {"library": "", "truth": "", **totals}}
