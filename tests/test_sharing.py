"""Sharing a machine: two runs at once, `clean`, and what a container is given."""

import os
import signal

import pytest
from support import wait_until
from support.docker_daemon import BASE
from support.faults import HANG, Trial

from torchmatrix.basics import locking
from torchmatrix.basics.errors import UsageError
from torchmatrix.facts.host import Gpu
from torchmatrix.measure.sampler import Contender
from torchmatrix.measure.workload_runner import devices_held


def test_the_second_run_waits_for_the_first_and_says_for_whom(project):
    trial = Trial(project)
    trial.inject(HANG, round=2)
    first = trial.start()
    trial.wait_until_hung()
    assert f"in use by torchmatrix process {first.pid}" in trial.run("--resume", expect=2).text
    assert "the cache is in use" in project.run("clean", "--yes", expect=2).text

    second = project.start("run", "--out", "second", "--repeats", 1)
    assert f"waiting for the CPU, in use by torchmatrix process {first.pid}" in (
        second.stderr.readline()
    )
    assert not (project.path / "second/pilots.jsonl").exists()
    first.kill()
    project.finish(first, -signal.SIGKILL)
    assert project.finish(second).results["b"]["n"] == 1


def test_a_run_on_one_gpu_leaves_the_others_free():
    contender = Contender(None, None, None, [Gpu(uuid="GPU-0", name="A100")])
    with devices_held([contender]):
        with locking.device("GPU-1", wait=False), locking.device("CPU", shared=True, wait=False):
            pass
        for name in ("GPU-0", "CPU"):
            with pytest.raises(UsageError, match="is in use"), locking.device(name, wait=False):
                pass


def test_runs_that_start_together_share_an_install_and_never_overlap(project, own_index, tmp_path):
    trial = Trial(project)
    trial.declare({"torch": "2.6.0", "packages": ["helper"]}, repeats=2)
    project.env["TORCHMATRIX_WRITABLE"] = tmp_path
    trial.inject(f"echo $RUN >> '{tmp_path}/order'")
    runs = [project.start("run", env={"RUN": name}) for name in "xyz"]
    assert [project.finish(run).results["b"]["n"] for run in runs] == [2, 2, 2]
    order = (tmp_path / "order").read_text().split()
    assert order == sorted(order, key=order.index) and len(order) == 18
    assert len(list(tmp_path.glob("cache/tm-environments/env-*/"))) == 1


def test_scratch_of_a_killed_run_goes_with_the_next_and_a_live_runs_stays(project, tmp_path):
    trial = Trial(project)
    project.env.update(TORCHMATRIX_CACHE=tmp_path)
    trial.inject(HANG, round=2, row="a")
    process = trial.start("--schedule", "whole")
    trial.wait_until_hung()
    scratch = set(tmp_path.glob("tm-scratch/*"))
    project.run("run", "--repeats", 1, env={"TORCHMATRIX_LOCKS": tmp_path / "another machine"})
    assert set(tmp_path.glob("tm-scratch/*")) == scratch
    process.kill()
    project.finish(process, -signal.SIGKILL)
    trial.assert_nothing_is_left()
    assert list(tmp_path.glob("tm-scratch/*"))
    trial.assert_resumes()
    assert not list(tmp_path.glob("tm-scratch/*"))


@pytest.fixture
def contained(project, daemon):
    return Trial(project, daemon)


def test_clean_frees_what_was_made_and_nothing_else(contained, project, own_index, tmp_path):
    contained.declare({"base": BASE, "packages": ["helper"]}, install="bake", repeats=1)
    contained.run()
    client, cache = contained.daemon.client, tmp_path / "cache"
    client.images.list("torchmatrix")[0].tag("team/torchmatrix", "kept")
    client.volumes.create("theirs")
    container = client.containers.create("team/torchmatrix:kept", "true")
    (cache / "theirs.txt").touch()
    (cache / "tm-homes").mkdir(exist_ok=True)
    (cache / "tm-homes/link").symlink_to(project.path)

    def names():
        tags = {tag for image in client.images.list() for tag in image.tags}
        return tags | {volume.name for volume in client.volumes.list()}

    try:
        before = names()
        shown = project.run("clean").text
        for part in ("image torchmatrix:", "volume torchmatrix-", "installed environments"):
            assert part in shown
        assert "Nothing was removed" in shown
        assert names() == before and list(cache.glob("tm-environments/*"))
        project.run("clean", "--yes")
    finally:
        container.remove()  # which fails if `clean` has removed it
    assert names() == {name for name in before if not name.startswith("torchmatrix")}
    assert {BASE, "team/torchmatrix:kept", "theirs"} <= names()
    assert not list(cache.glob("tm-*/*"))
    assert (cache / "theirs.txt").exists() and contained.rounds() == [1]


def test_a_container_has_no_privileges_and_only_what_was_declared(contained):
    contained.project.env.update(UNDECLARED="private", PASSED="on")
    contained.declare({"base": BASE, "env": {"PASSED": None}})
    report = (
        "env; grep -E 'CapEff|NoNewPrivs' /proc/self/status; find / -xdev -type s; "
        "for place in control /torchmatrix/project /torchmatrix/bench /opt/torchmatrix/env; do "
        "touch $place/new; done; touch work.sh own"
    )
    contained.inject(f'[ "$TORCHMATRIX_SEED" = 2 ] && {HANG}; {report}')
    process = contained.start()
    contained.wait_until_hung()
    container = wait_until(contained.daemon.client.containers.list, "a container")[0].attrs
    os.kill(process.pid, signal.SIGTERM)
    contained.project.finish(process, 130)

    limits = container["HostConfig"]
    assert not any(limits[k] for k in ("Privileged", "CapAdd", "Devices", "PidMode", "Binds"))
    assert "host" not in (limits["NetworkMode"], limits["IpcMode"])
    binds = [mount for mount in container["Mounts"] if mount["Type"] == "bind"]
    assert binds and not any("sock" in mount["Source"] for mount in binds)
    (writable,) = (mount["Source"] for mount in binds if mount["RW"])
    assert writable.endswith("/tm-homes/models")
    assert "PASSED" not in " ".join(container["Config"]["Env"])  # `docker inspect` shows these

    log = (contained.out / "logs/work-a-first.log").read_text()
    assert "CapEff:\t0000000000000000" in log and "NoNewPrivs:\t1" in log
    assert log.count("Read-only file system") == 4 and ".sock" not in log
    assert "PASSED=on" in log and "UNDECLARED" not in log and "DOCKER_HOST" not in log
    assert not (contained.project.path / "own").exists()
