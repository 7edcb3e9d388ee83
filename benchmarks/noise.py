"""Counts the verdicts on training that does not repeat, with and without a change of 5%."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.common import SUBJECTS, TORCHMATRIX, Figures, Trial

NOISES = ("1e-6", "1e-3")
CHECKS = {"nothing": 50, "gradients": 2, "rate": 2, "outputs": 2, "metric": 2}
VERDICTS = {0: "pass", 1: "fail", 3: "inconclusive"}


def _verdict(trial: Trial, noise: str, change: str, seed: int) -> str:
    (folder := trial.folder / f"{noise}-{change}-{seed}").mkdir()
    shutil.copy(SUBJECTS / "noisy.py", folder)
    matrix = {
        "defaults": {"interpreter": trial.python, "device": "cpu"},
        "environments": [{"name": "old"}, {"name": "new", "env": {"CHANGE": change}}],
        "workloads": [{"script": "noisy.py", "args": [str(seed), noise]}],
    }
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    command = [*TORCHMATRIX, "check", "--gate", "speed=off"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not (verdict := VERDICTS.get(done.returncode)):
        sys.exit(done.stdout + done.stderr)
    if verdict != ("pass" if change == "nothing" else "fail"):
        print(folder.name, done.stdout, flush=True)
    return verdict


def verdicts(trial: Trial) -> Figures:
    figures: dict[str, dict[str, float]] = {}
    with ThreadPoolExecutor(2) as pool:  # nothing is timed
        for noise in NOISES:
            found = {"unchanged": Counter[str](), "5% changed": Counter[str]()}
            for place, (change, count) in enumerate(CHECKS.items()):
                seeds = range(2 * place, 2 * place + count)
                own = pool.map(partial(_verdict, trial, noise, change), seeds)
                found["5% changed" if place else "unchanged"].update(own)
            for name, counts in found.items():
                figures[f"noise of {noise}, {name}"] = {v: counts[v] for v in VERDICTS.values()}
    return figures
