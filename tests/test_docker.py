"""What only the Docker engine does: pulling, baking, asking for a GPU, and giving way to uv."""

import contextlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from support import free_port, need
from support.docker_daemon import BASE, Registry
from support.index import FileServer, Index
from support.nvml import with_gpus
from support.services import HAS_COMPILER, derive, publish_tiny

from torchmatrix.basics.errors import RowError
from torchmatrix.engines.docker_client import Daemon
from torchmatrix.facts.host import Gpu

GPU = Gpu(uuid="GPU-1a", name="A100")
SCRIPT = "import torch\nprint('minor:', torch.__version__.split('.')[1])"
NOBODY = 65534


@pytest.fixture
def project(project, daemon):
    project.env["DOCKER_HOST"] = daemon.host
    project.write("work.py", SCRIPT)
    yield project
    assert not daemon.containers()


@pytest.fixture(scope="module")
def base(daemon):
    return derive(daemon.client, "local/compiler:1", HAS_COMPILER)


def with_cpu_builds(index):
    """A stand-in counts as large as its build, and baking a CUDA build asks for 22 GB of disk."""
    for version in ("2.5.1", "2.6.0", "2.7.1"):
        index.add_torch(version, "cpu")
    return index


def write_matrix(project, *rows, **keys):
    project.matrix(environments=list(rows), **{"workloads": ["work.py"], "repeats": 1, **keys})


def records(done):
    return json.loads((done.folder / "run.json").read_text())["environments"]


def test_two_versions_are_baked_on_a_pulled_base_and_never_rebuilt(
    project, own_index, daemon, registry
):
    with_cpu_builds(own_index)
    api, name = daemon.client.api, f"{registry.address}/base:1"
    api.push(derive(daemon.client, name, HAS_COMPILER, "ENV PUBLISHED=1"))
    api.remove_image(name)
    rows = [{"name": f"v{v[2]}", "torch": v, "base": name} for v in ("2.6.0", "2.7.1")]
    write_matrix(project, *rows, repeats=3, install="bake")

    first = project.run("run")
    assert f"pulling {name}" in first.stderr and "v6: baking torch" in first.stderr
    assert [result["metrics"]["minor"] for result in first.results.values()] == [6, 7]
    assert first.results["v7"]["ratio_low"] < first.results["v7"]["ratio_high"]
    assert records(first)["v6"]["pulled"].startswith(f"{registry.address}/base@sha256:")

    images = api.images(all=True, quiet=True)
    again = project.run("run", "--repeats", "1")
    assert not any(word in again.stderr for word in ("pulling", "installing", "baking"))
    assert sorted(api.images(all=True, quiet=True)) == sorted(images)

    write_matrix(project, {**rows[0], "packages": "helper"}, install="bake")
    changed = project.run("run")
    assert "baking packages" in changed.stderr and "baking torch" not in changed.stderr
    before, after = (
        api.inspect_image(records(done)["v6"]["image"])["RootFS"]["Layers"]
        for done in (first, changed)
    )
    assert before[:-1] == after[:-1] and before[-1] != after[-1]


def test_an_error_inside_the_pull_stream_fails_the_row(project, daemon, tmp_path):
    with contextlib.closing(Registry(tmp_path)) as registry:
        name = publish_tiny(daemon.client, registry, "damaged")
        for blob in tmp_path.glob("docker/**/data"):
            if blob.read_bytes().startswith(b"\x1f\x8b"):
                blob.write_bytes(bytes(blob.stat().st_size))
        write_matrix(project, {"image": name})
        text = project.run("run", expect=4).text
    assert "cannot be pulled" in text and "verification failed" in text


def test_an_error_inside_the_build_stream_fails_the_row_with_its_log(project, daemon):
    broken = "RUN printf '#!/bin/sh\\necho E: no mirror; exit 100' > /usr/bin/apt-get"
    name = derive(daemon.client, "local/no-apt:1", broken)
    write_matrix(project, {"name": "row", "torch": "2.6.0", "base": name})
    done = project.run("run", expect=4)
    failure = records(done)["row"]["failure"]
    assert "E: no mirror" in failure["message"]
    assert "non-zero code: 100" in (done.folder / failure["log"]).read_text()


def test_an_engine_without_the_toolkit_says_so_and_nothing_runs_on_the_cpu(project):
    need(not shutil.which("nvidia-container-runtime-hook"), "an engine without NVIDIA's toolkit")
    write_matrix(project, {"image": BASE})
    done = project.run("run", env=with_gpus("A100"), expect=4)
    assert "could not select device driver" in done.text
    assert "Install the NVIDIA Container Toolkit" in done.text
    assert not done.lines()


def listing(*names):
    return {"DiscoveredDevices": [{"Source": "cdi", "ID": f"nvidia.com/gpu={n}"} for n in names]}


@pytest.mark.parametrize(
    ("daemon_facts", "expected"),
    [
        (Daemon({}), {"DeviceIDs": ["GPU-1a"], "Capabilities": [["gpu"]]}),
        (
            Daemon(listing("GPU-1a", "all")),
            {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-1a"]},
        ),
        (Daemon(listing("0", "all")), {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}),
        (
            Daemon({"KernelVersion": "5.15.167.4-microsoft-standard-WSL2"}),
            {"Count": -1, "Capabilities": [["gpu"]]},
        ),
        (Daemon({}, podman="5.4.0-dev"), {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}),
    ],
    ids=["legacy", "cdi", "cdi-without-uuids", "wsl", "podman"],
)
def test_the_device_request(daemon_facts, expected):
    assert {k: v for k, v in daemon_facts.device_request([GPU]).items() if v} == expected


def test_the_hook_is_asked_for_each_card():
    request = Daemon({}).device_request([GPU, GPU.but(uuid="GPU-2b")])
    assert request["DeviceIDs"] == ["GPU-1a", "GPU-2b"]


def test_podman_before_5_4_gets_no_request_to_drop():
    with pytest.raises(RowError, match=r"Upgrade to 5\.4"):
        Daemon({}, podman="5.3.2").device_request([GPU])


@pytest.mark.parametrize(
    ("models", "visible", "expected"),
    [
        ("A100,H100", None, "A100, H100"),
        ("A100,H100", "1", "H100"),
        ("A100,H100", "GPU-1,7,0", "H100"),
        ("withheld,H100", "0", "H100"),
        ("A100", "MIG-5f", "A100 MIG 1g.5gb"),
        ("A100", "NoDevFiles", "none"),
        ("A100", "3", "CUDA_VISIBLE_DEVICES=3 names none of its GPUs"),
    ],
)
def test_the_gpus_that_may_be_used(models, visible, expected):
    ask = (
        "from torchmatrix.facts import host; h = host.detect()\n"
        "print(h.gpu_fault or h.hardware()['GPU'])"
    )
    env = {**os.environ, **with_gpus(*models.split(","), visible=visible)}
    env = {name: value for name, value in env.items() if value is not None}
    assert (
        subprocess.check_output([sys.executable, "-c", ask], env=env, text=True) == f"{expected}\n"
    )


def test_no_secret_reaches_an_image_a_log_or_a_result(project, daemon, base, tmp_path):
    project.env["TORCHMATRIX_CACHE"] = tmp_path / "cache"  # so the private index is asked
    secret = f"s{os.urandom(8).hex()}"
    project.write(
        "work.py", "import os\nprint('length:', len(os.environ['API_TOKEN']), os.environ)"
    )
    row = {"name": "row", "torch": "2.5.1", "base": base, "env": {"API_TOKEN": None}}
    write_matrix(
        project, row, {"name": "absent", "base": base, "packages": "helper==9"}, install="bake"
    )
    proxy = f"http://me:{secret}@127.0.0.1:{free_port()}"
    with contextlib.closing(Index(tmp_path / "private", f"me:{secret}").stock()) as index:
        env = {**with_cpu_builds(index).variables, "API_TOKEN": secret, "HTTPS_PROXY": proxy}
        done = project.run("run", env=env, expect=4)
    assert done.results["row"]["metrics"]["length"] == len(secret)
    assert "baking torch" in done.stderr

    image = b"".join(daemon.client.api.get_image(records(done)["row"]["image"]))
    files = [file.read_bytes() for file in done.folder.rglob("*") if file.is_file()]
    assert not any(secret.encode() in data for data in [image, done.text.encode(), *files])


@pytest.fixture
def as_nobody(daemon):
    """Runs the command line as a user who owns a project folder and nothing else."""
    need(shutil.which("setpriv"), "setpriv")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.chown(folder, NOBODY, NOBODY)

        def run(command, may_use_docker):
            group = os.stat(daemon.host.removeprefix("unix://")).st_gid
            user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}"]
            user += [f"--groups={group}" if may_use_docker else "--clear-groups"]
            # Only to read: the Python that runs these tests may be in root's home.
            user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
            env = {"HOME": name, "TORCHMATRIX_CACHE": f"{name}/cache", "TORCHMATRIX_LOCKS": name}
            return subprocess.run(
                [*user, sys.executable, "-m", "torchmatrix", command],
                cwd=folder,
                env={**os.environ, **env, "DOCKER_HOST": daemon.host, "DOCKER_CONFIG": name},
                capture_output=True,
                text=True,
            )

        workload = {"command": ["sh", "-c", 'touch "$HOME/x" x && echo uid: $(id -u)']}
        matrix = {"environments": [{"image": BASE}], "workloads": [workload], "repeats": 1}
        (folder / "matrix.yaml").write_text(json.dumps(matrix))
        yield folder, run


def test_a_user_who_is_not_root_owns_the_workload_and_every_result(as_nobody):
    folder, run = as_nobody
    done = run("run", may_use_docker=True)
    assert done.returncode == 0, done.stderr
    (summary,) = folder.glob("results/*/summary.json")
    assert json.loads(summary.read_text())["results"][0]["metrics"] == {"uid": NOBODY}
    made = [file for file in folder.rglob("*") if file.name != "matrix.yaml"]
    assert {file.lstat().st_uid for file in made} == {NOBODY}


def test_a_refused_socket_is_an_error_and_no_fall_back(as_nobody):
    done = as_nobody[1]("run", may_use_docker=False)
    assert done.returncode == 4
    assert "Add yourself to the `docker` group" in done.stderr


def test_without_a_daemon_all_rows_run_in_uv(project, tmp_path):
    write_matrix(project, {"name": "row", "torch": "2.6.0", "base": BASE})
    done = project.run("run", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert "No Docker daemon is running, so all rows run in uv environments" in done.text
    assert records(done)["row"]["engine"] == "venv"


def test_without_a_registry_all_rows_run_in_uv(project, base):
    unreachable = f"127.0.0.1:{free_port()}/base:1"
    write_matrix(project, {"torch": "2.6.0", "base": base}, {"torch": "2.7.1", "base": unreachable})
    done = project.run("run")
    assert f"The registry of {unreachable} is out of reach" in done.text
    assert {record["engine"] for record in records(done).values()} == {"venv"}


def test_a_missing_tag_is_an_error_and_no_fall_back(project, registry):
    write_matrix(project, {"name": "row", "torch": "2.6.0", "base": f"{registry.address}/base:no"})
    done = project.run("run", expect=4)
    assert "That tag does not exist" in done.text
    assert records(done)["row"]["engine"] == "docker"


@pytest.fixture
def python_downloads(base_archive, tmp_path):
    """A list of Pythons for uv, with Debian's repacked as the standalone builds are laid out."""
    with contextlib.closing(FileServer(tmp_path / "pythons")) as server:
        packed = server.folder / "python.tar.gz"
        with (
            tarfile.open(base_archive) as debian,
            tarfile.open(packed, "w:gz", compresslevel=1) as out,
        ):
            for member in debian:
                wanted = member.name.startswith(("./usr/lib/python3.11", "./usr/bin/python3"))
                if wanted and member.isfile() and "__pycache__" not in member.name:
                    data = io.BytesIO(debian.extractfile(member).read())
                    member.name, member.pax_headers = member.name.replace("./usr", "python"), {}
                    out.addfile(member, data)
            link = tarfile.TarInfo("python/bin/python3")
            link.type, link.linkname = tarfile.SYMTYPE, "python3.11"
            out.addfile(link)
        entry = {
            "name": "cpython",
            "arch": {"family": platform.machine(), "variant": None},
            "os": "linux",
            "libc": "gnu",
            "major": 3,
            "minor": 11,
            "patch": 2,
            "prerelease": "",
            "url": f"{server.url}/{packed.name}",
            "sha256": None,
        }
        (server.folder / "list.json").write_text(json.dumps({"cpython-3.11.2": entry}))
        yield f"{server.url}/list.json"


def test_a_base_without_python_gets_a_standalone_one(project, own_index, daemon, python_downloads):
    with_cpu_builds(own_index)
    remove = "RUN rm -r /usr/bin/python3* /usr/lib/python3*"
    name = derive(daemon.client, "local/no-python:1", HAS_COMPILER, remove)
    write_matrix(project, {"name": "row", "torch": "2.6.0", "base": name})
    assert "could not be downloaded" in project.run("run", expect=4).text

    env = {"UV_PYTHON_DOWNLOADS": None, "UV_PYTHON_DOWNLOADS_JSON_URL": python_downloads}
    for install in ("bake", "mount"):
        done = project.run("run", "--install", install, env=env)
        assert done.results["row"]["metrics"] == {"minor": 6}
        assert records(done)["row"]["probe"]["python"] == "3.11.2"
