"""`doctor`, and the same checks ahead of a run's downloads."""

import hashlib
from types import SimpleNamespace

import pytest
from docker.errors import APIError
from support import free_port
from support.docker_daemon import BASE
from support.faults import small_disk
from support.nvml import with_gpus

from torchmatrix.engines.docker_images import Images
from torchmatrix.facts import host as hosts
from torchmatrix.records.run import Request
from torchmatrix.workflow import doctor

current = pytest.mark.xdist_group("current")
ROWS = {"torch": ["2.6.0", "2.7.1"], "base": BASE}


def wheels(index):
    return [path for path in index.requests if path.endswith(".whl")]


@current
def test_a_healthy_machine_passes_every_check(project, gpu_daemon, own_index):
    project.matrix(environments=ROWS)
    done = project.run("doctor", env={**with_gpus("A100"), "DOCKER_HOST": gpu_daemon.host})
    subjects = [line[9:21].strip() for line in done.stdout.splitlines() if line[2] != " "]
    expected = ["driver", "card", "engine", "toolkit", "GPU request", "indexes", "disk"]
    assert [subject for subject in expected if subject not in subjects] == []
    assert "A100 reaches a container" in done.text and not wheels(own_index)


@pytest.mark.parametrize("command", ["doctor", "run"])
def test_a_missing_toolkit_shows_before_any_wheel_is_fetched(project, daemon, own_index, command):
    project.matrix(environments=ROWS, workloads=["two-layer"])
    done = project.run(command, env={**with_gpus("A100"), "DOCKER_HOST": daemon.host}, expect=4)
    assert "Install the NVIDIA Container Toolkit" in done.text and not wheels(own_index)


@pytest.mark.parametrize(
    ("machine", "remedy"),
    [
        (lambda: with_gpus("A100", fails={"Init": 18}), "failed driver NVML"),
        (lambda: with_gpus("GTX 1080", sm=61, driver="440.33"), "failed card fewer than two rows"),
        (lambda: {"DOCKER_HOST": f"tcp://127.0.0.1:{free_port()}"}, "failed engine Docker cannot"),
        (lambda: {"UV_DEFAULT_INDEX": f"http://127.0.0.1:{free_port()}"}, "in UV_DEFAULT_INDEX"),
    ],
    ids=["driver", "card", "engine", "index"],
)
def test_each_failure_has_its_remedy(project, own_index, machine, remedy):
    assert remedy in project.run("doctor", env=machine(), expect=4).text


def test_a_disk_that_is_too_small_stops_a_run_before_its_downloads(project, own_index, tmp_path):
    project.matrix(environments={"torch": ["2.6.0", "2.7.1"]}, workloads=["two-layer"])
    with small_disk(tmp_path / "disk", "2G") as disk:
        for command in ("doctor", "run"):
            done = project.run(command, env={"TORCHMATRIX_CACHE": disk}, expect=4)
            assert "low disk: about 11" in done.text and not wheels(own_index)


def test_plan_and_run_say_what_is_downloaded_and_why(project, own_index):
    project.write("work.py", "import torch")
    project.matrix(environments={"torch": "2.6.0"}, workloads=["work.py"], repeats=1)
    said = "torch 2.6.0+cu124 (3.1 GB), because the index with the small CPU build is out of reach"
    assert said in project.run("plan").text
    assert said in project.run("run").stderr.splitlines()[0]
    assert "2.6.0+cu124 (" not in project.run("plan").text
    own_index.add_torch("2.7.1", "cpu")
    project.matrix(environments={"torch": "2.7.1"})
    assert "Downloads: torch 2.7.1+cpu (220 MB)." in project.run("plan").text


def test_a_wrong_hash_that_an_index_served_once_is_not_kept(project, own_index):
    (wheel,) = own_index.folder.glob("simple/helper/helper-2.0*")
    page = wheel.with_name("index.html")
    page.write_text(f'<a href="{wheel.name}#sha256={hashlib.sha256(b"").hexdigest()}">x</a>')
    project.write("work.py", "import helper")
    project.matrix(environments={"packages": "helper"}, workloads=["work.py"], repeats=1)
    assert "Hash mismatch" in project.run("run", expect=4).text
    page.unlink()
    project.run("run")


def inspections(**keys):
    request = Request(overrides={"engine": "venv", **keys})
    return {found.subject: found for found in doctor.examine(request)}


def test_a_rows_own_index_has_no_stand_in(tmp_path):
    row = {"torch": "2.6.0", "index": (tmp_path / "absent").as_uri()}
    found = inspections(environments=row)["indexes"]
    assert found.outcome == "failed"
    assert "which stops torch2.6.0. " in found.text and "mirror in `index`" in found.text


@pytest.mark.parametrize(("device", "outcome"), [("auto", "failed"), ("cpu", "note")])
def test_a_broken_gpu_fails_only_where_a_row_needs_it(monkeypatch, device, outcome):
    monkeypatch.setattr(hosts, "detect", lambda: hosts.Host(gpu_fault="NVML: Unknown Error"))
    assert inspections(device=device)["driver"].outcome == outcome


def test_a_malformed_base_does_not_stop_the_checks_of_other_rows():
    def inspect_image(name):
        if name != "good":
            raise APIError("invalid reference format")
        return {"Id": "sha256:1"}

    images = Images(SimpleNamespace(api=SimpleNamespace(inspect_image=inspect_image)))
    assert (images.has("good"), images.has("Bad:")) == (True, False)
    assert images.any_of(["Bad:", "good"]) == "sha256:1"
