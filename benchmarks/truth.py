"""What a release really does to a program, from plain runs without torchmatrix."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from uv import find_uv_bin

from benchmarks.common import SUBJECTS, timed
from benchmarks.programs import Program

ROUNDING = 1e-4
Truth = Literal["identical", "rounding", "other draws", "changed", "breaks"]


class PlainRun(NamedTuple):
    error: str | None
    values: list[tuple[float, int]]
    """Each with a checksum of torch's random state at that moment."""


def _python_with(release: str, folder: Path) -> Path:
    python = folder / release / "bin/python"
    if not python.exists():
        timed([find_uv_bin(), "venv", "--python", sys.executable, folder / release])
        packages = [f"torch=={release}", "torchvision", "numpy"]
        timed([find_uv_bin(), "pip", "install", "--python", python, *packages])
    return python


def _run(program: Program, python: Path, plant: str, folder: Path) -> PlainRun:
    copy = shutil.copytree(program.checkout, folder / "copy", ignore=shutil.ignore_patterns(".git"))
    (record := folder / "record").touch()
    paths = [SUBJECTS / "recorded", folder.parent / "needs", copy]
    env = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PLANT": plant, "PYTHONHASHSEED": "0"}
    env.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    done = subprocess.run(
        [python, *shlex.split(program.plainly or program.start)],
        cwd=copy / program.folder,
        env={**os.environ, **env, **({} if program.is_suite else {"RECORD": str(record)})},
        capture_output=True,
        text=True,
    )
    error = f"{done.stdout[-500:]}{done.stderr[-1500:]}" if done.returncode else None
    shutil.rmtree(copy)
    return PlainRun(error, [tuple(json.loads(line)) for line in record.read_text().splitlines()])


def difference(baseline: PlainRun, other: PlainRun) -> Truth:
    if other.error:
        return "breaks"
    pairs = list(zip(baseline.values, other.values, strict=False))
    for (old, old_state), (new, new_state) in pairs:
        if not math.isclose(old, new, rel_tol=ROUNDING):
            return "changed" if old_state == new_state else "other draws"
    if len(baseline.values) != len(other.values):
        return "changed"
    return "identical" if all(old[0] == new[0] for old, new in pairs) else "rounding"


def establish(program: Program, baseline: str, releases: list[str], work: Path) -> dict[str, Truth]:
    """For each release. It also makes sure that the baseline repeats, and that the plant acts."""
    folder = work / program.name
    pythons = {release: _python_with(release, work) for release in (baseline, *releases)}
    if program.needs:
        install = [find_uv_bin(), "pip", "install", "--python", pythons[baseline]]
        timed([*install, "--target", folder / "needs", *program.needs])
    runs = {release: (python, "") for release, python in pythons.items()}
    runs.update(again=(pythons[baseline], ""), planted=(pythons[baseline], program.plant[0]))
    with ThreadPoolExecutor(2) as pool:
        done = pool.map(lambda name: _run(program, *runs[name], folder / name), runs)
        found = dict(zip(runs, done, strict=True))
    truth = {name: difference(found[baseline], run) for name, run in found.items()}
    is_seen = program.is_suite or found[baseline].values
    if not is_seen or truth["again"] != "identical" or truth["planted"] == "identical":
        sys.exit(f"{program.name}: plain runs show no truth: {truth}\n{found[baseline].error}")
    return {release: truth[release] for release in releases}
