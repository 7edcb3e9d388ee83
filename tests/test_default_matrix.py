"""The default matrix on the cards and drivers that people have."""

import pytest
from support.summaries import stored

from torchmatrix.analysis.summarise import summarise
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.config.load import load
from torchmatrix.facts import host as hosts
from torchmatrix.facts.host import Gpu, Host
from torchmatrix.plan.rows import make_plan
from torchmatrix.records.run import Request, RowRecord
from torchmatrix.records.usage import GpuUsage, Usage
from torchmatrix.report.files import in_format
from torchmatrix.workflow.setup import set_up

ALL = ["2.6.0+cu118", "2.6.0+cu124", "2.6.0+cu126", "2.6.0+cu126", "2.7.1+cu128"]
WSL = "Linux 5.15.167.4-microsoft-standard-WSL2"


def machine(name, sm, driver, system="Linux"):
    return Host(system=system, cores=8, gpus=[Gpu(uuid="GPU-1", name=name, sm=sm)], driver=driver)


def builds(plan):
    return [f"{row.torch}+{row.wheel}" for row in plan.runnable]


HOSTS = [
    (machine("Tesla T4", 75, "535.183.01"), ALL, 4),
    (machine("NVIDIA GeForce RTX 3060", 86, "550.54.14"), ALL, 3),
    (machine("NVIDIA GeForce RTX 4090", 89, "570.86.10", WSL), ALL, 0),
    (machine("NVIDIA A100-SXM4-40GB", 80, "535.104.05"), ALL, 4),
    (machine("NVIDIA H100 80GB HBM3", 90, "580.65.06"), ALL, 0),
    (
        machine("NVIDIA GeForce RTX 5090", 120, "580.65.06"),
        ["2.7.1+cu128", "2.9.1+cu128", "2.9.1+cu129", "2.9.1+cu130"],
        0,
    ),
    (machine("NVIDIA GeForce GTX 1080", 61, "470.256.02"), ["2.6.0+cu118", "2.7.1+cu118"], 2),
]


@pytest.mark.parametrize(("host", "expected", "unchecked"), HOSTS, ids=lambda h: str(h)[-60:])
def test_every_host_gets_a_comparison_that_exits_with_0(tmp_path, host, expected, unchecked):
    plan = make_plan(load(None, tmp_path), host, "docker")
    assert builds(plan) == expected
    assert sum("NVIDIA_DISABLE_REQUIRE" in row.env for row in plan.runnable) == unchecked
    assert any("compatibility library" in note for note in plan.notes) == bool(unchecked)
    assert not any(row.compiler for row in plan.rows)
    assert len(make_plan(load(None, tmp_path), host, "venv").runnable) >= 2

    results = stored({row.name: 1 for row in plan.runnable})
    summary = summarise(type(results)(**{**vars(results), "run": results.run.but(plan=plan)}))
    assert sum(bool(result.speed) for result in summary.results) == len(expected) - 1
    assert summary.exit_status == 0


def test_rows_that_step_in_are_announced_and_compare_cuda_alone(tmp_path):
    plan = make_plan(load(None, tmp_path), machine("RTX 5090", 120, "580.65.06"), "docker")
    assert plan.baseline == "torch2.9.1-cuda12.8"
    assert any("step in" in note for note in plan.notes)
    assert all("has no code for RTX 5090" in row.skip for row in plan.rows[:4])


def test_a_driver_that_runs_nothing_gets_its_remedy_before_any_download(tmp_path):
    with pytest.raises(TorchmatrixError, match=r"needs driver 450\.80\.02 or later"):
        make_plan(load(None, tmp_path), machine("GTX 1080", 61, "440.33"), "docker")


def test_a_users_matrix_gets_no_other_rows(tmp_path):
    rows = [{"torch": "2.6.0", "cuda": "12.4"}, {"torch": "2.7.1", "cuda": "12.8"}]
    matrix = load(None, tmp_path, {"environments": rows})
    plan = make_plan(matrix, machine("RTX 5090", 120, "580.65.06"), "docker")
    assert (len(plan.rows), builds(plan), plan.rows[0].excused) == (2, ["2.7.1+cu128"], False)


@pytest.mark.parametrize(
    ("torch", "workload", "needed"),
    [
        ("2.6.0", "mnist-mlp", False),
        ("2.6.0", {"builtin": "mnist-mlp", "params": {"compile": True}}, True),
        ("2.6.0", {"command": "python train.py"}, True),
        ("2.14.1", "mnist-mlp", True),  # it sends some eager operators to Triton
    ],
)
def test_only_rows_that_need_a_compiler_get_one(tmp_path, torch, workload, needed):
    keys = {"environments": {"torch": torch, "cuda": "12.6"}, "workloads": [workload]}
    assert make_plan(load(None, tmp_path, keys), HOSTS[4][0], "docker").rows[0].compiler == needed


def test_a_deleted_base_has_spares_unless_the_user_named_it(tmp_path):
    rows = [{"torch": "2.6.0", "cuda": "11.8"}, {"torch": "2.6.0", "cuda": "11.8", "base": "mine"}]
    ours, theirs = make_plan(
        load(None, tmp_path, {"environments": rows}), HOSTS[4][0], "docker"
    ).rows
    assert "nvidia/cuda:11.8.0-base-ubuntu20.04" in ours.spare_bases
    assert (ours.spare_bases[-1], theirs.spare_bases) == ("python:3.11-slim", [])


@pytest.mark.parametrize(
    ("host", "steps"), [(Host(), []), (HOSTS[0][0], [30]), (HOSTS[4][0], [400])]
)
def test_the_heavy_workload_runs_on_a_gpu_alone_and_fits_the_card(monkeypatch, host, steps):
    monkeypatch.setattr(hosts, "detect", lambda: host)
    setup = set_up(Request(overrides={"engine": "venv"}))
    first, *others = setup.workloads
    assert (first.name, setup.settings.repeats) == ("mnist-mlp", 10)
    assert [workload.params["steps"] for workload in others] == steps


@pytest.mark.parametrize(
    ("usage", "words"),
    [
        (Usage(gpu=GpuUsage(utilisation=0.97)), "The GPU was the bottleneck in old and new"),
        (Usage(gpu=GpuUsage(utilisation=0.2)), "The GPU was not the bottleneck in old and new"),
        (Usage(gpu_behind_share=0, reads=0), "The GPU was not the bottleneck"),
        (Usage(gpu_behind_share=0, reads=50), "could not be told"),
        (Usage(gpu=GpuUsage(utilisation=0.97, other_processes=1)), "could not be told"),
    ],
)
def test_the_table_names_the_bottleneck_and_what_else_differs(usage, words):
    results = stored(
        {"old": 1, "new": 1}, usage=lambda _: usage, used_gpu=lambda _: True, steps=lambda _: 500
    )
    run = results.run
    facts = {
        "old": {"cuda": "12.4", "abi": "pre-cxx11", "compiler": "GCC 9.3", "cudnn": 90100},
        "new": {"cuda": "12.6", "abi": "cxx11", "compiler": "GCC 11.2", "cudnn": 90501},
    }
    probe = run.environments["old"].probe.but(device="cuda")
    run = run.but(
        plan=run.plan.but(rows=[row.but(device="cuda") for row in run.plan.rows]),
        environments={name: RowRecord(probe=probe.but(**own)) for name, own in facts.items()},
    )
    results = type(results)(**{**vars(results), "run": run})
    table = " ".join(in_format("table", summarise(results), results).split())
    table = table.partition("Against old")[0]
    assert words in table
    assert "cuDNN 90100 -> 90501, C++ ABI pre-cxx11 -> cxx11 and compiler GCC 9.3 -> GCC" in table


def test_a_plain_base_is_no_spare_where_the_wheel_is_for_another_cuda(tmp_path):
    rows = make_plan(load(None, tmp_path), HOSTS[4][0], "docker").rows
    without = [row.name for row in rows if "python:3.11-slim" not in row.spare_bases]
    assert without == ["torch2.6.0-cuda12.8-cu126"]


def test_no_note_claims_a_length_that_the_rows_override(monkeypatch):
    monkeypatch.setattr(hosts, "detect", lambda: HOSTS[4][0])
    keys = {"engine": "venv", "workloads": ["mnist-resnet"]}
    for params, is_noted in (({}, True), ({"steps": [5, 6]}, False)):
        rows = {"torch": "2.6.0", "params": params}
        notes = set_up(Request(overrides={**keys, "environments": rows})).plan.notes
        assert any("steps=400" in note for note in notes) == is_noted


def test_a_host_without_a_gpu_builds_for_gpu_only_workloads():
    keys = {"engine": "venv", "workloads": [{"builtin": "mnist-resnet", "gpu_only": True}]}
    assert set_up(Request(overrides=keys), for_keeps=True).plan.runnable
