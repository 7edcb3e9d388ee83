"""Do turns read a known difference, and no difference, correctly?"""

import math
import sys
from statistics import fmean

from benchmarks.common import SUBJECTS, Figures, Trial
from torchmatrix.install import mnist
from torchmatrix.measure import schedule
from torchmatrix.measure.passes import Passes
from torchmatrix.records.run import Request
from torchmatrix.workflow.inputs import freeze
from torchmatrix.workflow.prepare import prepare_rows
from torchmatrix.workflow.setup import set_up

ROUNDS = 12
TWIN_RUNS = 20
SETTINGS = {"1 thread": (1, 0), "2 threads": (2, 0), "1 thread, 2 loader workers": (1, 2)}


def _planted(trial: Trial, threads: int, workers: int) -> dict[str, float]:
    """Rounds in turns alternate with whole ones, which no command does, so that drift hits both."""
    params = {"folder": mnist.fetch() / "MNIST/raw", "workers": workers}
    file = trial.matrix(
        defaults={"interpreter": trial.python, "threads": threads, "device": "cpu"},
        environments=[
            {"name": "a", "params": {"steps": 600}},
            {"name": "b", "params": {"steps": 630}},
        ],
        workloads=[{"steps": SUBJECTS / "epoch.py", "params": params}],
        seed=1000 * trial.number,  # it sets the order of the rows
    )
    setup = set_up(Request(root=str(file.parent), file=file.name))
    rows = [
        row.contender for row in prepare_rows(setup, setup.plan.runnable).values() if row.contender
    ]
    inputs = freeze(setup, trial.folder / f"{threads}-{workers}")[0]
    rounds = Passes(setup.workloads[0], inputs[setup.workloads[0].name], setup.settings)
    pilots = {row.row.name: rounds.pilot(row).sample for row in rows}
    times: dict[str, dict[str, list[float]]] = {
        wish: {"a": [], "b": []} for wish in ("turns", "whole")
    }
    for number in range(1, ROUNDS + 1):
        for wish in sorted(times, reverse=bool(number % 2)):
            chosen = schedule.decide(
                wish, setup.plan.runnable, [*pilots.values()], setup.engines.host
            )
            for taken in list(rounds.round(number, rows, chosen, pilots, times[wish])):
                times[wish][taken.sample.environment].append(taken.sample.seconds or math.nan)
    logs = {
        wish: {row: fmean(map(math.log, t)) for row, t in by.items()} for wish, by in times.items()
    }
    return {
        "read in turns, %": 100 * math.expm1(logs["turns"]["b"] - logs["turns"]["a"]),
        "read in whole runs, %": 100 * math.expm1(logs["whole"]["b"] - logs["whole"]["a"]),
        "time in turns over whole": math.exp(
            fmean(logs["turns"].values()) - fmean(logs["whole"].values())
        ),
    }


def planted(trial: Trial) -> Figures:
    return {name: _planted(trial, *SETTINGS[name]) for name in SETTINGS}


def twins(trial: Trial) -> Figures:
    results = [
        trial.run(
            f"twins{seed}",
            defaults={"interpreter": sys.executable, "device": "cpu"},
            environments=[{"name": "a"}, {"name": "b"}],
            workloads=[{"script": SUBJECTS / "spin.py"}],
            seed=1000 * (TWIN_RUNS * trial.number + seed),
        )[1]
        for seed in range(TWIN_RUNS)
    ]
    excluding = sum(not result["ratio_low"] <= 1 <= result["ratio_high"] for result in results)
    mean = math.exp(fmean(math.log(result["ratio"]) for result in results))
    return {
        "identical rows": {
            "runs": TWIN_RUNS,
            "intervals that exclude 1": excluding,
            "mean ratio": mean,
        }
    }
