"""Real uv environments, from a loopback index."""

import contextlib
import json
import shutil

from support.index import STANDIN, Index
from support.matrices import Files

from torchmatrix.install.projects import Declared
from torchmatrix.workflow import sides

PRINT_VERSION = "import torch; print(torch.__version__)"


def run_rows(project, *rows, expect=0, flags=(), **keys):
    project.write("work.py", PRINT_VERSION)
    project.matrix(environments=list(rows), workloads=["work.py"], repeats=1, **keys)
    return project.run("run", *flags, expect=expect)


def probes(done):
    records = json.loads((done.folder / "run.json").read_text())["environments"]
    return {name: record["probe"] for name, record in records.items()}


def test_the_exact_cuda_build_comes_from_its_own_index(project, own_index):
    own_index.add_torch("2.6.0", "cu118")
    done = run_rows(project, {"torch": "2.6.0", "cuda": 11.8}, flags=["--as-declared"])
    assert probes(done)["torch2.6.0-cu118"]["torch"] == "2.6.0+cu118"
    lock = (done.folder / "locks/torch2.6.0-cu118.txt").read_text()
    assert (
        "torchvision==0.21.0+cu118" in lock and "--hash=sha256:" in lock and "127.0.0.1" not in lock
    )


def test_pypi_stands_in_only_for_its_own_build(project, own_index):
    done = run_rows(
        project, {"torch": "2.6.0", "cuda": [12.4, 11.8]}, flags=["--as-declared"], expect=4
    )
    assert done.results["torch2.6.0-cu124"]["n"] == 1
    assert done.results["torch2.6.0-cu118"]["status"] == "build-failed"
    assert "out of reach" in done.text


def test_a_build_that_contradicts_its_label_fails(project, own_index):
    own_index.add_torch("2.6.0", "cu118", really="cu124")
    done = run_rows(project, {"torch": "2.6.0", "cuda": 11.8}, flags=["--as-declared"], expect=4)
    assert (
        "its label is false: it says cu118, and its torch 2.6.0+cu118 is a cu124 build" in done.text
    )


def test_on_the_cpu_the_smallest_build_is_taken(project, own_index):
    own_index.add_torch("2.7.1", "cpu")
    done = run_rows(project, {"torch": ["2.6.0", "2.7.1"]})
    assert [probe["torch"] for probe in probes(done).values()] == ["2.6.0", "2.7.1+cpu"]
    assert "No Docker daemon is running" in done.text and "CUDA was not exercised" in done.text


def test_nothing_is_downloaded_or_installed_twice(project, own_index, tmp_path):
    rows = [{"torch": "2.6.0", "packages": f"helper=={version}"} for version in ("1.0", "2.0")]
    run_rows(project, *rows)
    environments = tmp_path / "cache/tm-environments"
    copies = list(environments.glob("*/lib/*/site-packages/torch/__pycache__/*.pyc"))
    assert len(copies) == 3 and len({copy.stat().st_ino for copy in copies}) == 1
    own_index.requests.clear()
    assert "installing" not in run_rows(project, *rows).stderr
    assert own_index.requests == []


def test_pips_index_is_used_and_its_password_is_kept_out(project, tmp_path):
    with contextlib.closing(Index(tmp_path / "private", login="me:hunter2pass").stock()) as private:
        config = project.write("../pip.conf", f"[global]\nindex-url = {private.url}/simple\n")
        project.env.update(PIP_CONFIG_FILE=config, UV_DEFAULT_INDEX=None)
        rows = [
            {"torch": "2.6.0"},
            {"torch": "2.7.1", "index": f"{private.url}/simple", "packages": "absent"},
        ]
        done = run_rows(project, *rows, expect=4)
    assert done.results["torch2.6.0"]["n"] == 1 and private.requests
    stored = "".join(file.read_text() for file in done.folder.rglob("*") if file.is_file())
    assert "hunter2pass" not in stored + done.text


def test_a_release_candidate_and_a_nightly_come_through_index(project, own_index):
    for version in ("2.17.0rc1+cpu", "2.18.0.dev20270101+cpu"):
        own_index.add("torch", version, STANDIN, under="early")
    early = f"{own_index.url}/early"
    done = run_rows(project, {"torch": ["2.17.0rc1", "nightly"], "index": early})
    assert [p["torch"] for p in probes(done).values()] == [
        "2.17.0rc1+cpu",
        "2.18.0.dev20270101+cpu",
    ]
    assert "not in the catalog" in done.text


def test_build_never_folds_and_reports_each_row(project, own_index):
    project.matrix(
        environments=[{"torch": "2.6.0", "cuda": 12.4}, {"torch": "2.7.1", "cuda": 11.8}]
    )
    done = project.run("build", expect=4)
    assert "torch2.6.0-cu124 ready" in done.text and "torch2.7.1-cu118 build-failed" in done.text


def test_pypi_never_stands_in_for_a_rows_own_index(project, own_index):
    done = run_rows(project, {"torch": "2.7.1", "index": f"{own_index.url}/mistyped"}, expect=4)
    assert "mistyped has no torch 2.7.1" in done.text


def test_rows_that_prepare_side_by_side_fetch_a_shared_wheel_once(project, own_index, tmp_path):
    project.matrix(environments=[{"torch": ["2.5.1", "2.6.0", "2.7.1"], "packages": "helper"}])
    project.run("build")
    for part in ("environments", "wheels"):  # the locks stay, whose making reads wheels too
        shutil.rmtree(tmp_path / f"cache/tm-{part}")
    own_index.requests.clear()
    project.run("build")
    wheels = [path for path in own_index.requests if path.endswith(".whl")]
    assert len(wheels) == len(set(wheels)) == 9


def test_a_requirements_file_names_the_indexes_to_install_from(project, own_index):
    own_index.add("nvidia-physicsnemo", "1.0", under="extra")
    own_index.add("nvidia-physicsnemo", "2.0", under="extra")
    source = f"--extra-index-url {own_index.url}/extra\ntorch==2.5.1\n"
    for version in ("1.0", "2.0"):  # the lock follows the content of an included file
        project.write("needs/all.txt", source + "-r more.txt\n")
        project.write("needs/more.txt", f"nvidia-physicsnemo=={version}\n")
        done = run_rows(project, {"torch": "2.6.0", "requirements": "needs/all.txt"})
        assert probes(done)["torch2.6.0"]["packages"]["nvidia-physicsnemo"] == version
        assert "`torch` overrides torch==2.5.1." in done.text


def test_a_candidate_keeps_nvidias_packages_that_are_not_torchs(tmp_path, monkeypatch):
    installed = ["torch==2.6.0", "nvidia-cudnn-cu12==9.1", "nvidia-physicsnemo==1.0"]
    monkeypatch.setattr(sides, "installed_in", lambda *_: Declared(python="3.11", pins=installed))
    matrix = Files(tmp_path).load("environments: {like: current, torch: 2.7.1}")
    assert sides.with_sides(matrix).rows[0].keep == ["nvidia-physicsnemo==1.0"]


def test_a_locked_wheel_is_not_swapped_for_another_build_of_its_version(project, own_index):
    own_index.add("torch", "2.6.0+cpu", STANDIN)
    assert probes(run_rows(project, {"torch": "2.6.0"}))["torch2.6.0"]["torch"] == "2.6.0"
