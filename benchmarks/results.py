"""Whether `check` fails planted changes in results, names them, and passes harmless rounding."""

import shutil
from typing import Any

from benchmarks.common import SUBJECTS, Figures, Trial
from torchmatrix.analysis.summary import Result
from torchmatrix.records.run import Request
from torchmatrix.records.store import RunFolder
from torchmatrix.workflow.run import execute
from torchmatrix.workflow.setup import set_up

# For each model, its plants, with the word that has to be blamed. A change of the program has none.
PLANTED: dict[str, dict[str, str | None]] = {
    "cnn": {
        "batch-norm-epsilon": "BatchNorm2d's eps",
        "batch-norm-momentum": "BatchNorm2d's momentum",
        "pool-padding": "avg_pool2d",
        "label-smoothing": "cross_entropy",
        "changed-file": None,
    },
    "transformer": {
        "layer-norm-epsilon": "layer_norm",
        "gelu-tanh": "gelu",
        "weight-decay": "weight_decay",
        "linear-bfloat16": "linear",
        "skipped-batch": None,
    },
    "lstm": {
        "adam-epsilon": "Adam's eps",
        "huber-beta": "smooth_l1_loss",
        "clip-norm": "clip_grad_norm_",
        "swallowed-error": None,
    },
    "diffusion": {
        "align-corners": "interpolate",
        "group-norm-epsilon": "group_norm",
        "rmsprop-alpha": "alpha",
        "repeated-batch": None,
    },
    "ranker": {
        "boundary-gradient": "hardtanh",
        "softplus-threshold": "softplus",
        "normalize-dtype": "normalize",
    },
}


def _check(trial: Trial, name: str, rows: list[dict[str, Any]], models: list[str]) -> list[Result]:
    """The candidates' results, from their watched runs. No timed round is taken."""
    shutil.copy(SUBJECTS / "models.py", trial.folder)
    workloads = [{"name": model, "script": "models.py", "args": [model]} for model in models]
    keys = {"environments": rows, "workloads": workloads, "engine": "venv", "device": "cpu"}
    setup = set_up(Request(command="check", root=str(trial.folder), overrides=keys))
    outcome = execute(setup, RunFolder(trial.folder / name), "", settled=lambda *_: True)
    if outcome.stopped_by:
        raise outcome.stopped_by
    for result in outcome.summary.candidates:
        said = [f.message for f in result.findings if f.fails] or [
            result.reason or "",
            *result.notes,
        ]
        print(
            f"{result.workload}, {result.environment}: {next(filter(None, said), '')}", flush=True
        )
    return outcome.summary.candidates


def planted(trial: Trial) -> Figures:
    figures = {}
    for model, plants in PLANTED.items():
        variables = {"PYTHONPATH": str(SUBJECTS / "planted")}
        rows = [
            {"name": plant, "interpreter": trial.python, "env": {**variables, "PLANT": plant}}
            for plant in ["none", *plants]
        ]
        blamed = {
            result.environment: " ".join(
                f.message for f in result.findings if f.kind == "numbers" and f.fails
            )
            for result in _check(trial, model, rows, [model])
        }
        words = {plant: word for plant, word in plants.items() if word}
        figures[model] = {
            "planted": float(len(plants)),
            "failed": sum(map(bool, blamed.values())),
            "in an operator or default": len(words),
            "named": sum(word in blamed[plant] for plant, word in words.items()),
        }
    columns = figures["cnn"]
    return {
        **figures,
        "all": {name: sum(row[name] for row in figures.values()) for name in columns},
    }


def harmless(trial: Trial) -> Figures:
    """The same models in other releases and with other thread counts, against 2.5.1."""
    sides: list[dict[str, Any]] = [{"torch": version} for version in ("2.5.1", "2.6.0", "2.7.1")]
    sides.append({"name": "own", "interpreter": trial.python})
    results = _check(
        trial, "run", [{**side, "threads": ["1", "2"]} for side in sides], [*PLANTED, "autocast"]
    )
    figures: dict[str, dict[str, float]] = {}
    for result in results:
        outcome = result.computed.outcome if result.computed else None
        for name in (result.workload, "all"):
            row = figures.setdefault(
                name, dict.fromkeys(["checks", "identical", "rounding", "other"], 0)
            )
            row["checks"] += 1
            row[outcome if outcome in ("identical", "rounding") else "other"] += 1
    return {**{name: row for name, row in figures.items() if name != "all"}, "all": figures["all"]}
