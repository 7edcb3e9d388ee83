"""The built-in models under a real torch. They share one process, because importing is slow."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from torchmatrix.config.builtins import BUILTINS

pytestmark = pytest.mark.xdist_group("builtins")

SMALL = {"images": 1050, "epochs": 2}
CASES = {
    "resident": ("mnist-mlp", SMALL),
    "preloaded": ("mnist-mlp", {**SMALL, "loader": "preloaded"}),
    "workers": ("mnist-mlp", {**SMALL, "loader": "preloaded", "workers": 1}),
    "autocast": ("mnist-mlp", {**SMALL, "precision": "autocast"}),
    "compiled": ("mnist-mlp", {**SMALL, "compile": True, "backend": "aot_eager"}),
    "checkpoint": ("mnist-mlp", {**SMALL, "checkpoint": True, "evaluate": True}),
    "relu": ("mnist-mlp", {**SMALL, "model": "relu", "normalise": True}),
    "stock": ("mnist-mlp", {**SMALL, "loader": "torchvision"}),
    "resnet": ("mnist-resnet", {"width": 4, "batch_size": 16, "steps": 60, "lr": 0.01}),
    "cnn": ("mnist-cnn", {"images": 320, "batch_size": 16}),
    "two-layer": ("two-layer", {"steps": 200, "precision": "fp32"}),
    "autoencoder": ("autoencoder", {"steps": 60, "read_every": 20, "precision": "tf32"}),
}
DRIVER = """
import contextlib, importlib, io, json, sys
import torch, torch._dynamo

sys.modules["torchvision"] = None
torch.set_num_threads(1)
found = {}
for name, (module, params) in json.loads(sys.argv[1]).items():
    torch.manual_seed(len(found))
    steps = importlib.import_module("bench.workloads." + module).steps(params, "cpu")
    try:
        first = next(steps)
    except SystemExit as stop:
        found[name] = str(stop)
        continue
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        losses = [values["loss"] for values in steps]
    found[name] = {
        "losses": [loss if type(loss) is float else loss.item() for loss in losses],
        "read": [n for n, loss in enumerate(losses, 1) if type(loss) is float],
        "graphs": [graphs, torch._dynamo.utils.counters["stats"]["unique_graphs"]],
        "compile_s": first.get("compile_s"),
        "accuracy": first["accuracy"]() if name in ("relu", "checkpoint") else None,
        "tf32": torch.backends.cudnn.allow_tf32,
        "printed": printed.getvalue(),
    }
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("builtins")


@pytest.fixture(scope="module")
def ran(real_torch, mnist, folder):
    jobs = {
        name: (BUILTINS[builtin].module, BUILTINS[builtin].params(**params).model_dump())
        for name, (builtin, params) in CASES.items()
    }
    env = {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "TORCHMATRIX_SEED": "1",
        "TORCHMATRIX_DATA": str(mnist),
    }
    done = subprocess.run(
        [real_torch, "-c", DRIVER, json.dumps(jobs)],
        cwd=folder,
        env={**os.environ, **env},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", ["resident", "relu", "cnn", "resnet", "two-layer", "autoencoder"])
def test_each_model_learns(ran, name):
    losses = ran[name]["losses"]
    assert sum(losses[-3:]) < 0.9 * sum(losses[:3])


def test_every_loader_gives_the_same_batches_whatever_torchs_seed(ran):
    assert len(ran["resident"]["losses"]) == 22
    assert ran["resident"]["losses"] == ran["preloaded"]["losses"] == ran["workers"]["losses"]


def test_only_the_stock_loader_needs_torchvision(ran):
    assert "needs torchvision" in ran["stock"]


def test_compiling_is_over_before_the_clock_starts_even_for_a_short_last_batch(ran):
    assert ran["compiled"]["graphs"] == [2, 2]
    assert ran["compiled"]["compile_s"] > 0
    assert ran["resident"]["compile_s"] is None
    assert ran["compiled"]["losses"] == pytest.approx(ran["resident"]["losses"], rel=1e-4)


def test_precision_takes_effect(ran):
    assert ran["autocast"]["losses"] != ran["resident"]["losses"]
    assert ran["autocast"]["losses"] == pytest.approx(ran["resident"]["losses"], rel=0.02)
    assert (ran["two-layer"]["tf32"], ran["autoencoder"]["tf32"]) == (False, True)


def test_work_after_each_epoch_leaves_the_training_alone(ran, folder):
    case = ran["checkpoint"]
    assert case["losses"] == ran["resident"]["losses"]
    assert f"epoch 2: test accuracy {case['accuracy']:.4f}" in case["printed"]
    assert f"epoch 2: loss {case['losses'][-1]:.4f}" in case["printed"]
    assert (folder / "weights.pt").stat().st_size > 4 * 78_400
    assert ran["relu"]["accuracy"] > 0.7


def test_values_are_read_back_as_often_as_asked(ran):
    assert ran["autoencoder"]["read"] == [20, 40, 60]
