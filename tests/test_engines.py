"""One contract for every engine, on the real thing."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from support import free_port, need, nvml, wait_until
from support.cli import Project
from support.docker_daemon import HAS_CUDA_COMPAT, Daemon
from support.services import HAS_COMPILER, QUICK_SIF, Podman, derive, publish_tiny

from torchmatrix.basics.errors import RowError
from torchmatrix.engines import apptainer_images, containers
from torchmatrix.engines.apptainer import ApptainerEngine, exec_options
from torchmatrix.engines.base import Launch, Pins
from torchmatrix.engines.remote import with_gpus
from torchmatrix.facts.host import Gpu, Host, detect
from torchmatrix.install.environments import Installed
from torchmatrix.plan.rows import PlannedRow

IMAGE = "local/compiler:1"
CONTENT = f"{HAS_COMPILER} && {HAS_CUDA_COMPAT.removeprefix('RUN ')}"  # one step builds faster
REPORT = """
    import os, shutil, sys, helper, sibling
    print("helper:", helper.__version__)
    print("sibling:", sibling.VALUE)
    print("argument:", sys.argv[1])
    print("folder:", open("my, data/n.txt").read())
    print("file:", open("single.txt").read())
    print("writable:", sum(os.access(p, os.W_OK) for p in ("my, data", "single.txt")))
    print("variable:", os.environ["GIVEN"])
    print("leaked:", int("OF_THE_CALLER" in os.environ))
    print("uid:", os.getuid())
    print("input:", len(sys.stdin.read()))
    print("roomy:", int(min(shutil.disk_usage(p).total for p in ("/dev/shm", "/tmp")) > 2**28))
    print("fresh:", int(not os.path.exists("written")))
    open("written", "w").close()
    cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    print("cached:", int(os.path.exists(cache)))
    os.makedirs(cache, exist_ok=True)
    sys.stdout.write('\\n\\x1etorchmatrix {"ended": true}\\n')
"""


@dataclass
class Place:
    name: str
    engine: str
    server: Daemon | Podman | None

    def project(self, path):
        return Project(path, {"DOCKER_HOST": self.server.host, **QUICK_SIF} if self.server else {})

    def write_matrix(self, project, rows, workload, **keys):
        base = {} if self.engine == "venv" else {"base": IMAGE}
        rows = [row if "image" in row else {**base, **row} for row in rows]
        project.matrix(environments=rows, workloads=[workload], engine=self.engine, **keys)

    def containers(self):
        return self.server.containers() if self.server else []


@pytest.fixture(scope="module")
def podman(base_archive):
    with contextlib.closing(Podman(base_archive)) as service:
        derive(service.client, IMAGE, CONTENT)
        yield service


@pytest.fixture(scope="module")
def remote(base_archive, tmp_path_factory):
    """Under another name, and with an empty folder where the projects and the cache are."""
    hide = 'mount -t tmpfs none "$0" && echo gpubox >/proc/sys/kernel/hostname && exec "$@"'
    prefix = ["unshare", "--mount", "--uts", "sh", "-c", hide, tmp_path_factory.getbasetemp()]
    with contextlib.closing(Daemon(prefix, f"tcp://127.0.0.1:{free_port()}")) as far:
        derive(far.import_base(base_archive).client, IMAGE, CONTENT)
        yield far


@pytest.fixture(scope="module")
def local(daemon):
    derive(daemon.client, IMAGE, CONTENT)
    return daemon


@pytest.fixture(scope="module")
def current(gpu_daemon):
    derive(gpu_daemon.client, IMAGE, CONTENT)
    return gpu_daemon


# A group runs in one pytest worker, so that its server and its images are made once.
ON = {name: pytest.mark.xdist_group(name) for name in ("current", "podman", "remote", "apptainer")}


@pytest.fixture(
    scope="module", params=["venv", "docker", *(pytest.param(n, marks=ON[n]) for n in ON)]
)
def place(request):
    name = request.param
    if name == "venv":
        return Place(name, name, None)
    if name == "apptainer":
        need(shutil.which("apptainer"), "apptainer")
        return Place(name, name, request.getfixturevalue("local"))
    return Place(name, "docker", request.getfixturevalue("local" if name == "docker" else name))


def stored(done):
    return json.loads((done.folder / "run.json").read_text())


def processes_with(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] if mark in process.cmdline() else []
    return found


def test_rows_get_their_own_packages_their_inputs_and_a_fresh_copy(place, tmp_path):
    project = place.project(tmp_path / "a project")
    for name, text in {
        "report.py": REPORT,
        "sibling.py": "VALUE = 3",
        "my, data/n.txt": "5",
        "single.txt": "6",
    }.items():
        project.write(name, text)
    rows = [
        {"name": "old", "torch": "2.6.0", "packages": "helper==1.0", "env": {"GIVEN": 7}},
        {"name": "new", "torch": "2.7.1", "packages": "helper==2.0", "env": {"GIVEN": 7}},
    ]
    workload = {"script": "report.py", "args": ["4"], "mounts": ["my, data", "single.txt"]}
    place.write_matrix(project, rows, workload, repeats=2, schedule="turns")
    done = project.run("run", env={"OF_THE_CALLER": "1", "APPTAINERENV_OF_THE_CALLER": "1"})

    same = {"sibling": 3, "argument": 4, "folder": 5, "file": 6, "variable": 7, "input": 0}
    same.update(uid=os.getuid(), roomy=1, fresh=1, cached=1)
    same.update(
        {"leaked": 1, "writable": 2} if place.name == "venv" else {"leaked": 0, "writable": 0}
    )
    assert len(done.lines()) == 4
    for sample in done.lines():
        assert sample["metrics"] == {**same, "helper": {"old": 1, "new": 2}[sample["environment"]]}
        assert sample["schedule"] == "turns"
    records = stored(done)["environments"]
    assert [records[row]["probe"]["torch"] for row in ("old", "new")] == ["2.6.0", "2.7.1"]
    assert records["old"]["engine"] == ("podman" if place.name == "podman" else place.engine)
    assert not (project.path / "written").exists()
    assert not place.containers()


def test_a_crash_a_hang_and_a_bad_package_leave_the_other_row_alone(place, tmp_path):
    project = place.project(tmp_path)
    project.write("fail.py", "import os, time\nexec(os.environ.get('DO', ''))\n")
    working = {"name": "works"} if place.engine == "venv" else {"name": "works", "image": IMAGE}
    rows = [
        working,
        {"name": "crashes", "env": {"DO": "1 / 0"}},
        {"name": "hangs", "env": {"DO": "time.sleep(600)"}},
        {"name": "absent", "packages": "helper==9"},
    ]
    place.write_matrix(project, rows, "fail.py", repeats=1, timeout=4, install="mount")
    done = project.run("run", expect=4)
    statuses = {name: result["status"] for name, result in done.results.items()}
    assert statuses == {
        "works": "ok",
        "crashes": "crashed",
        "hangs": "timeout",
        "absent": "build-failed",
    }
    assert "ZeroDivisionError" in done.text
    assert not place.containers()


@pytest.mark.parametrize(
    "name", ["local", *(pytest.param(n, marks=ON[n]) for n in ("current", "podman"))]
)
def test_a_row_without_the_driver_check_sees_no_compat_library(name, request, tmp_path):
    place = Place(name, "docker", request.getfixturevalue(name))
    project = place.project(tmp_path)
    rows = [
        {"name": value, "image": IMAGE, "env": {"NVIDIA_DISABLE_REQUIRE": value}}
        for value in ("false", "true")
    ]
    command = ["sh", "-c", "echo files: $(ls /usr/local/cuda-12.8/compat | wc -l)"]
    place.write_matrix(project, rows, {"command": command}, repeats=1)
    results = project.run("run").results
    assert [results[row]["metrics"]["files"] for row in ("false", "true")] == [1, 0]


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, signal.SIGKILL],
    ids=["ctrl-c", "kill"],
)
def test_nothing_outlives_the_runner(place, tmp_path, number):
    project, mark = place.project(tmp_path), os.urandom(8).hex()
    command = ["python", "-c", "import time; time.sleep(600)", mark]
    place.write_matrix(project, [{"name": "row"}], {"command": command}, install="mount")
    runner = project.start("run")
    wait_until(lambda: processes_with(mark) or runner.poll() is not None, "the workload", 200)
    runner.send_signal(number)
    project.finish(runner, expect=130 if number == signal.SIGINT else -9)
    wait_until(lambda: not processes_with(mark), "the workload to end", 20)
    wait_until(lambda: not place.containers(), "the containers to go", 20)


@ON["remote"]
def test_a_remote_engine_gets_one_copy_and_tells_its_own_hardware(remote, project):
    project.write("work.py", "print('x: 1')")
    project.matrix(environments=[{"image": IMAGE}], workloads=["work.py"], repeats=3)
    assert not Path(f"/proc/{remote.process.pid}/root{project.path}").exists()
    env = {"DOCKER_HOST": None, "DOCKER_CONTEXT": "far", "DOCKER_CONFIG": project.path.parent}
    assert "context `far` cannot be found" in project.run("plan", env=env, expect=4).text
    need(shutil.which("docker"), "the docker command")
    for action in (["create", "far", "--docker", f"host={remote.host}"], ["use", "far"]):
        subprocess.run(["docker", "--config", project.path.parent, "context", *action], check=True)
    # This machine seems to have a GPU and one core. Neither is true of the engine's.
    env.update(nvml.with_gpus("A100"))
    one_core = {min(os.sched_getaffinity(0))}
    done = project.run("run", env=env, preexec_fn=lambda: os.sched_setaffinity(0, one_core))

    assert "the rows run on gpubox" in done.text
    assert stored(done)["host"]["gpus"] == []
    assert stored(done)["host"]["cores"] == detect().cores
    assert stored(done)["host"]["cpu"] == detect().cpu
    copies = [line for line in done.stderr.splitlines() if line.startswith("copying")]
    assert len(copies) <= 3  # bench for the probe and for the run, and the project
    assert len(done.lines()) == 3
    assert not remote.client.api.volumes({"label": "org.torchmatrix=input"})["Volumes"]


@ON["remote"]
def test_a_remote_engine_is_not_compared_with_this_machine(remote, project):
    project.matrix(environments=[{"name": "here", "interpreter": "current"}, {"image": IMAGE}])
    done = project.run("plan", env={"DOCKER_HOST": remote.host}, expect=2)
    assert "here would run on this machine and the containers on gpubox" in done.text


@pytest.mark.parametrize("scheme", ["tcp", "ssh"])
def test_a_remote_engine_that_is_down_is_an_error_and_no_local_run(project, scheme):
    done = project.run("plan", env={"DOCKER_HOST": f"{scheme}://127.0.0.1:{free_port()}"}, expect=4)
    assert "Docker cannot be reached" in done.text


def test_remote_gpus_are_read_from_nvidia_smi():
    new = "GPU-1a-2b, 570.86.10, 81559, NVIDIA H100 80GB HBM3, 9.0\n"
    old = 'Field "compute_cap" is not a valid field to query.\nGPU-3c, 470.57.02, [N/A], Tesla T4\n'
    host = with_gpus(Host(), "", new)
    assert host.driver == "570.86.10"
    assert host.gpus == [
        Gpu(uuid="GPU-1a-2b", name="NVIDIA H100 80GB HBM3", sm=90, memory_bytes=81559 * 2**20)
    ]
    assert with_gpus(Host(), "", old).gpus == [Gpu(uuid="GPU-3c", name="Tesla T4")]
    refusal = 'could not select device driver "" with capabilities: [[gpu]]'
    assert with_gpus(Host(), "pci=0x8086,0x060000", refusal) == Host()
    assert "Container Toolkit" in with_gpus(Host(), "pci=0x10de,0x030200", refusal).gpu_fault


@ON["podman"]
def test_an_old_podman_refuses_a_gpu_row_instead_of_dropping_the_request(podman, project):
    project.matrix(environments=[{"image": IMAGE}], workloads=[{"command": "true"}])
    env = nvml.with_gpus("A100")
    done = project.run("run", env={**env, "DOCKER_HOST": podman.host}, expect=4)
    assert "drops GPU requests" in done.text or "CDI" in done.text
    assert not podman.containers()


def test_apptainer_binds_the_driver_only_for_a_gpu(tmp_path):
    gpu = Launch({}, [Gpu(uuid="GPU-1", name="A100")])
    assert "--nv" in exec_options(gpu, {}, tmp_path, tmp_path)
    assert "--nv" not in exec_options(Launch({}), {}, tmp_path, tmp_path)


def test_apptainer_pulls_once_and_finds_the_image_again(daemon, registry, tmp_path):
    need(shutil.which("apptainer"), "apptainer")
    name = publish_tiny(daemon.client, registry, "for-apptainer")
    image, pulled = apptainer_images.obtain(name, tmp_path)
    # Apptainer 1.4 does not record the digest.
    assert pulled == name or pulled.startswith(f"{registry.address}/for-apptainer@sha256:")
    assert apptainer_images.obtain(pulled, tmp_path) == (image, pulled)

    shutil.copy(apptainer_images.file_of(image), tmp_path / "own.sif")
    own, _ = apptainer_images.obtain("own.sif", tmp_path)
    assert apptainer_images.file_of(own).samefile(tmp_path / "own.sif")
    with pytest.raises(RowError, match="there is no"):
        apptainer_images.obtain("absent.sif", tmp_path)
    with pytest.raises(RowError, match=r"(?i)cannot be pulled.*manifest unknown"):
        apptainer_images.obtain(f"{registry.address}/for-apptainer:absent", tmp_path)


def test_apptainer_takes_a_spare_for_a_deleted_base(tmp_path, monkeypatch):
    def obtain(name, root):
        if name == "gone":
            raise RowError("gone cannot be pulled: MANIFEST_UNKNOWN: manifest unknown")
        return name, name

    fitted = containers.Fitted(Installed("", tmp_path, None, []), None, needs_compiler=False)
    monkeypatch.setattr(shutil, "which", str)
    monkeypatch.setattr(apptainer_images, "obtain", obtain)
    monkeypatch.setattr(containers, "fit", lambda *_: fitted)
    row = PlannedRow(name="row", base="gone", spare_bases=["spare"])
    found = ApptainerEngine(tmp_path).prepare(row, Pins())
    assert found.pulled == "spare" and "gone no longer exists" in found.notes[0]


def test_a_missing_apptainer_says_what_to_do(project):
    done = project.run("plan", "--engine", "apptainer", env={"PATH": project.path}, expect=4)
    assert "`apptainer` is not on PATH" in done.text
