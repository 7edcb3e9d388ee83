"""The example files, and what `--quick` makes of a matrix."""

import csv
import json
from pathlib import Path

import pytest

from torchmatrix.config.load import load
from torchmatrix.facts.host import Gpu, Host
from torchmatrix.plan.quick import shortened
from torchmatrix.plan.rows import NO_GPU, make_plan

EXAMPLES = Path(__file__).parents[1] / "examples"
FILES = [*sorted(EXAMPLES.glob("[a-e]-*.yaml")), EXAMPLES / "upgrade.yaml"]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_an_example_runs_whole_with_a_gpu_and_in_part_without(file):
    matrix = load(file, EXAMPLES)
    card = Host(gpus=[Gpu(uuid="GPU-0", name="card", sm=86)], driver="570.86")
    assert len(make_plan(matrix, card, "docker").runnable) == len(matrix.rows) > 1
    plan = make_plan(matrix, Host(), "venv")
    assert plan.runnable
    assert {row.skip for row in plan.rows} <= {None, NO_GPU}
    assert not [note for note in shortened(matrix).notes if "in full" in note]


def quick(folder, **keys):
    (folder / "train.py").touch()
    (folder / "m.yaml").write_text(json.dumps({"environments": [{"name": "a"}], **keys}))
    return shortened(load(folder / "m.yaml", folder))


def test_quick_only_ever_shortens(tmp_path):
    workloads = [
        {"builtin": "mnist-cnn", "params": {"epochs": 5, "images": 100}},
        {"script": "train.py", "max_steps": 5},
        {"steps": "train.py", "name": "long"},
    ]
    matrix = quick(tmp_path, workloads=workloads, repeats=2)
    assert matrix.workloads[0].params == {"epochs": 1, "images": 100}
    assert [workload.max_steps for workload in matrix.workloads] == [None, 5, 20]
    assert matrix.settings.repeats == 2
    assert "--quick runs mnist-cnn with epochs=1." in matrix.notes


@pytest.mark.parametrize(
    "keys",
    [
        {"environments": {"params": {"epochs": [2, 4]}}},
        {"workloads": {"builtin": "mnist-mlp", "params": {"epochs": [2, 4]}}},
        {"environments": {"params": {"batch": [8, 512]}}, "workloads": "train.py"},
        {"workloads": {"tests": "pytest"}},
    ],
)
def test_quick_keeps_a_length_that_is_being_compared(tmp_path, keys):
    matrix = quick(tmp_path, **keys)
    assert matrix.workloads == load(tmp_path / "m.yaml", tmp_path).workloads
    assert "in full" in matrix.notes[0]


@pytest.mark.parametrize(("flags", "rounds"), [([], 3), (["--repeats", 1], 1)])
def test_a_quick_run_is_marked(project, flags, rounds):
    project.write("work.py", "def steps(params, device):\n    while True:\n        yield\n")
    project.matrix(environments={"interpreter": "current"}, workloads={"steps": "work.py"})
    done = project.run("run", "--quick", "--engine", "venv", *flags)
    assert [sample["steps"] for sample in done.lines()] == [20] * rounds
    assert done.summary["quick"]
    assert "QUICK RUN" in done.text and "QUICK RUN" in (done.folder / "junit.xml").read_text()
    assert (
        next(csv.DictReader((done.folder / "summary.csv").read_text().split("\n")))["quick"]
        == "True"
    )
