"""Counts the verdicts on a server: against itself, and with a tenth added to its latency."""

import json
import shutil
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

import torchmatrix
from benchmarks.common import SUBJECTS, TORCHMATRIX, Figures, Trial
from torchmatrix.analysis.summary import Result

REQUESTS, TWINS, PLANTED = 40, 20, 3


class Checked(NamedTuple):
    seconds: float
    latency_s: float
    candidate: Result


def _check(trial: Trial, seed: int, added_s: float) -> Checked:
    (folder := trial.folder / f"{seed}-{added_s}").mkdir()
    shutil.copy(SUBJECTS / "service.py", folder)
    (folder / "asks.txt").write_text("".join(f"/score?reading={n}\n" for n in range(REQUESTS)))
    serve = "python -m uvicorn service:app --port {port}"
    matrix = {
        "defaults": {"interpreter": trial.python, "device": "cpu"},
        "environments": [{"name": "old"}, {"name": "new", "env": {"ADDED_S": str(added_s)}}],
        "workloads": [{"requests": "asks.txt", "serve": serve}],
        "seed": seed,
    }
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    began, command = time.monotonic(), [*TORCHMATRIX, "check", "--out", "run"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stdout + done.stderr)
    baseline, candidate = torchmatrix.load(folder / "run").results
    if candidate.gate != ("fail" if added_s else "pass"):
        print(folder.name, done.stdout, flush=True)
    latency_s = baseline.latency.median_s if baseline.latency else float("nan")
    return Checked(time.monotonic() - began, latency_s, candidate)


def _row(checks: list[Checked]) -> dict[str, float]:
    gates = [check.candidate.gate for check in checks]
    return {
        **{gate: gates.count(gate) for gate in ("pass", "fail", "inconclusive")},
        "answer, ms": 1000 * median(check.latency_s for check in checks),
        "ratio": median(check.candidate.ratio for check in checks if check.candidate.ratio),
        "check, s": median(check.seconds for check in checks),
    }


def verdicts(trial: Trial) -> Figures:
    twins = [_check(trial, seed, 0) for seed in range(TWINS)]
    added_s = median(check.latency_s for check in twins) / 10
    planted = [_check(trial, seed, added_s) for seed in range(PLANTED)]
    return {"itself": _row(twins), "10% slower": _row(planted)}
