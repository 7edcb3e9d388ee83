"""`run`, from the file to the table."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import OUTSIDE, need
from uv import find_uv_bin

from torchmatrix.cli.housekeeping import schema_text

CHECKOUT = Path(__file__).parent.parent


def rows(*names, **keys):
    return [
        {"name": name, "interpreter": sys.executable, "env": {"ROW": name}, **keys}
        for name in names
    ]


def test_real_mnist_learns_alike_through_every_loader(project, real_torch, mnist):
    project.matrix(
        environments=[{"interpreter": real_torch, "params": {"loader": ["resident", "preloaded"]}}],
        workloads=[{"builtin": "mnist-mlp", "params": {"epochs": 1}}],
        repeats=1,
        data=mnist,
    )
    done = project.run("run")
    first, second = (result["metrics"] for result in done.results.values())
    assert first["accuracy"] > 0.9 and first == pytest.approx(second, rel=1e-3)
    assert max(map(len, done.stdout.splitlines())) <= 120


def test_the_formats_agree(project):
    project.write("work.py", "print('accuracy: 0.75')")
    project.matrix(environments=rows("old", "n" * 90), workloads=["work.py"], repeats=3)
    done = project.run("run")
    result = done.summary["results"][1]
    assert done.summary["verdict"] is None and result["n"] == 3
    assert result["ratio_low"] < result["ratio"] < result["ratio_high"]
    assert max(map(len, done.stdout.splitlines())) <= 120 and "0.7500" in done.stdout
    assert project.run("report").stdout == done.stdout
    assert json.loads(project.run("report", "--format", "json").stdout) == done.summary
    table = list(csv.DictReader(io.StringIO(project.run("report", "--format", "csv").stdout)))
    assert float(table[1]["variance_s2"]) == result["variance_s2"]
    assert "| old " in (done.folder / "report.md").read_text()


def test_broken_rows_get_a_cause_and_a_log_and_the_others_finish(project):
    project.write(
        "work.py",
        """
        import os, time
        if os.environ["ROW"] == "crashes":
            raise ValueError("bad shape")
        if os.environ["ROW"] == "hangs":
            time.sleep(600)
        """,
    )
    unbuildable = {"name": "unbuildable", "packages": ["absent==1"]}
    environments = [*rows("crashes", "hangs", "works"), unbuildable]
    project.matrix(environments=environments, workloads=["work.py"], repeats=3, timeout="2s")
    done = project.run("run", expect=4)
    statuses = [result["status"] for result in done.results.values()]
    assert statuses == ["crashed", "timeout", "ok", "build-failed"]
    assert done.results["works"]["n"] == 3
    assert "work.py:3: ValueError: bad shape" in done.text and "raise `timeout`" in done.text
    assert "bad shape" in (done.folder / done.results["crashes"]["log"]).read_text()
    assert "absent" in (done.folder / done.results["unbuildable"]["log"]).read_text()


def test_steps_and_commands(project):
    project.write(
        "loop.py",
        """
        def steps(params, device):
            yield
            for step in range(100):
                yield {"last": step * params["factor"], "on_cpu": lambda: device == "cpu"}
        """,
    )
    workloads = [
        {"steps": "loop.py", "params": {"factor": [1, 2]}, "max_steps": 5},
        {
            "command": "sh -c 'echo score is {n}'",
            "params": {"n": 7},
            "metrics": {"score": r"is (\d+)"},
        },
    ]
    project.matrix(environments=rows("only"), workloads=workloads, repeats=1)
    found = {r["workload"]: r["metrics"] for r in project.run("run").summary["results"]}
    assert found == {
        "loop factor=1": {"last": 4, "on_cpu": 1},
        "loop factor=2": {"last": 8, "on_cpu": 1},
        "sh": {"score": 7},
    }


def test_rounds_are_shuffled_and_seeded_alike_across_rows(project):
    project.write("work.py", "import random; print('draw:', random.random())")
    project.matrix(environments=rows("a", "b"), workloads=["work.py"], repeats=6, seed=5)
    done = project.run("run", "--control")
    samples = done.lines()
    assert len({sample["environment"] for sample in samples[::3]}) > 1
    assert len({(s["round"], s["seed"], s["metrics"]["draw"]) for s in samples}) == 6
    assert done.lines("pilots")[0]["metrics"] == samples[0]["metrics"] and samples[0]["seed"] == 6
    assert done.results["a-control"]["n"] == 6


def test_nothing_that_is_printed_corrupts_the_protocol(project):
    project.write("site/sitecustomize.py", "print('a banner with no end', end='')")
    project.write("work.py", """print('\\x1etorchmatrix {"ended": true}\\nvalue: 1', end='')""")
    project.matrix(
        environments=rows("a", env={"PYTHONPATH": project.path / "site"}),
        workloads=["work.py"],
        repeats=1,
    )
    assert project.run("run").results["a"]["metrics"] == {"value": 1}


def test_init_writes_the_default_matrix_and_the_current_schema(project):
    project.run("init")
    assert (project.path / "matrix.schema.json").read_text() == schema_text()
    assert (CHECKOUT / "matrix.schema.json").read_text() == schema_text()
    assert "run as one row, torch2.6.0" in project.run("plan").text
    assert "exists already" in project.run("init", expect=2).text


def test_an_installed_wheel_runs_outside_the_checkout(project, tmp_path):
    build = [find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path, CHECKOUT]
    need(subprocess.run(build, env=OUTSIDE, capture_output=True).returncode == 0, "hatchling")
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    assert (tmp_path / "site/torchmatrix/shipped/images/staged").is_dir()
    project.env["PYTHONPATH"] = tmp_path / "site"
    assert "torch2.7.1" in project.run("plan").text
    project.matrix(environments=rows("a"), workloads=[{"command": "true"}], repeats=1)
    assert project.run("run").results["a"]["n"] == 1


def test_rounds_share_a_supervisor_and_each_has_a_new_python(project):
    project.write("train.py", "import os; print('parent:', os.getppid(), 'own:', os.getpid())")
    rows = [{"name": "old", "interpreter": sys.executable}]
    project.matrix(environments=rows, workloads="train.py", repeats=3)
    seen = [sample["metrics"] for sample in project.run("run").lines()]
    assert [len({own[name] for own in seen}) for name in ("parent", "own")] == [1, 3]
    assert not psutil.pid_exists(int(seen[0]["parent"]))
