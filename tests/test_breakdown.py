"""Watching a pilot: inside its process with a real torch, and outside it through a stub NVML."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pynvml import NVML_ERROR_NOT_SUPPORTED
from support.nvml import with_gpus

WATCHED = "hasattr(torch.utils.data.DataLoader.__iter__, '__wrapped__')"


def run_script(project, real_torch, code):
    project.write("train.py", code)
    project.matrix(environments={"interpreter": real_torch}, workloads="train.py", repeats=1)
    return project.run("run", "--engine", "venv")


def test_a_scripts_loader_is_found_and_only_the_pilot_is_watched(project, real_torch):
    code = f"""
        import time, torch

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                time.sleep(0.01)
                return {{"x": torch.rand(3)}}

        for batch in torch.utils.data.DataLoader(Slow(), 8, shuffle=True):
            print("loss:", batch["x"].sum().item())
        print("watched:", int({WATCHED}))
    """
    done = run_script(project, real_torch, code)
    (pilot,), (sample,) = done.lines("pilots"), done.lines()
    assert pilot["usage"]["items"] == 100
    assert pilot["usage"]["loading_s"] >= 1  # it slept that long
    assert (pilot["metrics"]["watched"], sample["metrics"]["watched"]) == (1, 0)
    assert len(pilot["curve"]) == 13
    assert pilot["curve"] == sample["curve"]
    assert "warnings" not in pilot
    assert "usage" not in sample
    assert "Bound by the loader" in done.text


def test_a_script_that_cannot_bear_being_watched_runs_unwatched(project, real_torch):
    code = f"""
        import torch

        def collate(batch):
            assert not {WATCHED}

        list(torch.utils.data.DataLoader([1], collate_fn=collate))
    """
    done = run_script(project, real_torch, code)
    assert [result["status"] for result in done.summary["results"]] == ["ok"]
    assert done.summary["insights"]["breakdowns"][0]["shares"] == {}


# The meta device stands in for a GPU: copies to it cross devices, and reads from it raise.
TENSORS = """
import contextlib, copy, json, pickle, threading, warnings
import torch
from types import SimpleNamespace as NS
from bench.instruments.breakdown import Meter

torch.ones(1).to("meta")
to, meter = torch.Tensor.to, Meter(NS(is_ours=False, job=NS(device="cuda")), None)
meter.attach(torch)
meter.start()
x = torch.ones(2)
assert x.to(torch.float64).cpu().to(x, copy=True).tolist() == [1, 1]
assert x[0] and float(x[0]) == x[0].item() == 1 and f"{x[0]:.1f}" == "1.0"
found = {"on the host": meter.stop()["usage"]}
meter.start()
far = x.to(device="meta")
for read in (lambda: far[0].item(), lambda: bool(far[0]), far.cpu, lambda: far.to("cpu")):
    with contextlib.suppress(RuntimeError):
        read()
aside = threading.Thread(target=list, args=[torch.utils.data.DataLoader([1, 2])])
aside.start()
aside.join()
found["across"] = meter.stop()["usage"]
meter.start()

class Own(torch.Tensor):
    pass

assert torch.Tensor.to is to and type(x.as_subclass(Own).to(torch.float64)) is Own
assert torch.nn.LazyLinear(2).to(torch.float64)(x.double()).shape == (2,)
assert pickle.loads(pickle.dumps(copy.deepcopy(x))).equal(x)
with warnings.catch_warnings(record=True) as raised:
    warnings.simplefilter("always", UserWarning)
    whole = torch.compile(lambda x: x.to(torch.float64) + 1, backend="eager", fullgraph=True)
    assert whole(x).tolist() == [2, 2]

    @torch.compile(backend="eager")
    def total(loader):
        result = torch.zeros(())
        for batch in loader:
            result = result + batch.sum()
        return result

    assert total(torch.utils.data.DataLoader(torch.ones(5, 3), 2)) == 15
found["warnings"] = [str(w.message) for w in raised if "breakdown" in f"{w.message}{w.filename}"]
found["compiled"] = meter.stop()["usage"]
print(json.dumps(found))
"""


def test_watching_tensors_counts_what_crosses_devices_and_changes_nothing(real_torch):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([real_torch, "-c", TENSORS], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["on the host"]["transfer_s"], found["on the host"]["reads"]) == (0, 0)
    assert found["across"]["transfer_s"] > 0
    assert (found["across"]["reads"], found["across"]["loading_s"]) == (4, None)
    assert (found["compiled"]["items"], found["compiled"]["reads"]) == (5, None)
    assert found["warnings"] == []


# The GPU is busy and hot only while the flag file is there. Each reading adds a byte to it.
BUSY = """
import os, time

def steps(params, device):
    flag = os.environ["FLAG"]
    time.sleep(0.3)
    first = not os.path.exists(flag)
    open(flag, "a").close()
    yield {"items_per_step": 5, "compile_s": 7}
    if first and params["wait"]:
        time.sleep(1.1)
        seen = os.path.getsize(flag)
        while os.path.getsize(flag) < seen + 5:
            time.sleep(0.02)
    yield
"""


@pytest.mark.parametrize(
    ("refused", "wait", "figures", "kinds"),
    [
        ("", True, [0.4, 900, ["heat"]], ["throttled", "shared-gpu"]),
        ("EventReasons Processes", True, [0.4, 900, ["heat"]], ["throttled"]),
        ("Clock Processes", True, [0.4, None, []], []),
        ("Utilization Clock Processes", False, [None, None, []], []),
        ("ByUUID", False, [None, None, []], []),
    ],
)
def test_nvml_is_read_on_the_clock_and_each_query_may_fail(
    project, tmp_path, refused, wait, figures, kinds
):
    project.write("busy.py", BUSY)
    project.matrix(
        environments={"interpreter": sys.executable, "device": "cuda"},
        workloads={"steps": "busy.py", "params": {"wait": wait}},
        repeats=1,
    )
    flag, fails = tmp_path / "flag", dict.fromkeys(refused.split(), NVML_ERROR_NOT_SUPPORTED)
    gpu = with_gpus("card", utilisation=40, reasons=0x21, processes=1, busy_while=flag, fails=fails)
    shared = {"FLAG": flag, "TORCHMATRIX_WRITABLE": tmp_path}
    done = project.run("run", "--engine", "venv", env={**gpu, **shared})
    (found,) = done.summary["insights"]["breakdowns"]
    assert found["gpu_utilisation"] == pytest.approx(figures[0])
    assert [found["gpu_clock_mhz"], found["throttled"]] == figures[1:]
    assert [diagnosis["kind"] for diagnosis in found["diagnoses"]] == kinds
    assert found["items_per_s"] == pytest.approx(5 * found["steps_per_s"])
    assert (found["compile_s"], done.summary["results"][0]["metrics"]) == (7, {})
