"""Each fault really happens, and leaves a message, the right status and every complete round."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
from support import wait_until
from support.docker_daemon import BASE
from support.faults import HANG, Trial, Unwell, small_disk

from torchmatrix.basics import locking

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@pytest.fixture
def trial(project):
    return Trial(project)


@pytest.fixture
def contained(project, daemon):
    return Trial(project, daemon)


@pytest.fixture(params=["trial", "contained"])
def either(request):
    return request.getfixturevalue(request.param)


def stop(trial, process, number):
    """Ctrl-C goes to the whole foreground job, and `kill` to one process."""
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    done = trial.project.finish(process, -number if number == signal.SIGKILL else 130, timeout=90)
    assert number == signal.SIGKILL or done.stderr.endswith("interrupted\n")
    return done


def kill_and_interrupt(trial, reached, *args, signals=(signal.SIGKILL, signal.SIGINT)):
    """`reached` gets the process, and returns when it is in the phase."""
    for number in signals:
        process = trial.start("--resume", *args)
        reached(process)
        done = stop(trial, process, number)
        trial.assert_nothing_is_left()
    return done


def asks(server):
    def reached(_):
        server.requests.clear()  # an earlier process's
        wait_until(lambda: server.requests, "a request")

    return reached


def says(text):
    def reached(process):
        assert any(text in line for line in iter(process.stderr.readline, ""))

    return reached


def test_stopped_while_fetching_data(trial, tmp_path):
    trial.declare(workloads=["mnist-mlp"])
    with Unwell() as mirror:
        trial.project.env.update(TORCHMATRIX_MNIST_MIRRORS=mirror.url, TORCHMATRIX_CACHE=tmp_path)
        kill_and_interrupt(trial, asks(mirror))
    assert not list(tmp_path.glob("tm-data/MNIST/raw/*ubyte"))


def test_stopped_while_installing(trial, own_index, tmp_path):
    """In the middle of a package's own build, which is a grandchild of the run."""
    pyproject = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    trial.project.write("slow/pyproject.toml", pyproject)
    trial.project.write("slow/backend.py", "import os\nos.execvp('sleep', ['sleep', '9999'])\n")
    trial.declare({"packages": ["./slow"]})
    kill_and_interrupt(trial, lambda _: trial.wait_until_hung())


def test_stopped_while_the_index_stalls(trial, own_index):
    trial.declare({"packages": ["helper"]})
    with Unwell() as stalling:
        trial.project.env.update(UV_DEFAULT_INDEX=stalling.url)
        kill_and_interrupt(trial, asks(stalling))
    trial.project.env.update(own_index.variables)
    trial.assert_resumes()


def test_stopped_while_pulling(contained):
    with Unwell() as registry:
        contained.declare({"image": f"{registry.address}/stalls:1"})
        kill_and_interrupt(contained, says("pulling"))


def test_stopped_while_building_an_image(contained):
    api = contained.daemon.client.api
    container = api.create_container(BASE, "true")
    hang = f"ONBUILD RUN TRIAL={contained.mark} sleep 9999"
    api.commit(container, "local/hangs", "1", changes=hang)
    api.remove_container(container)
    contained.declare({"base": "local/hangs:1"}, install="bake")
    kill_and_interrupt(contained, lambda _: contained.wait_until_hung())


def test_stopped_while_probing(trial, tmp_path):
    torch = tmp_path / "torch.py"
    torch.write_text("import os\nos.execvp('sleep', ['sleep', '9999'])\n")
    trial.declare({"interpreter": sys.executable, "env": {"PYTHONPATH": tmp_path}})
    kill_and_interrupt(trial, lambda _: trial.wait_until_hung())
    torch.unlink()
    trial.assert_resumes()


def test_stopped_while_waiting_for_the_machine(trial):
    with locking.device("CPU"):
        kill_and_interrupt(trial, says("waiting for the CPU"))
    trial.assert_resumes()


def test_stopped_in_a_pilot(trial):
    trial.inject(HANG, round=1)
    kill_and_interrupt(trial, lambda _: trial.wait_until_hung())


def test_stopped_in_a_round(either):
    either.inject(HANG, round=3)
    # With both rows under way, one of them is stopped at any moment.
    done = kill_and_interrupt(either, lambda _: either.wait_until_hung(2), signals=SIGNALS)
    assert either.rounds() == [1, 2]
    assert "This run is unfinished" in " ".join(done.stdout.split())
    assert [result["n"] for result in done.results.values()] == [2, 2]
    either.assert_resumes()


def test_stopped_while_reporting(trial, tmp_path):
    os.mkfifo(tmp_path / "unread.md")
    kill_and_interrupt(trial, lambda p: p.stdout.readline(), "--markdown", tmp_path / "unread.md")
    assert trial.rounds() == [1, 2, 3]


def test_a_signal_that_is_delivered_twice_still_gives_the_table(trial):
    trial.inject(HANG, round=2)
    process = trial.start()
    trial.wait_until_hung()
    process.send_signal(signal.SIGINT)
    assert "This run is unfinished" in stop(trial, process, signal.SIGTERM).text


@pytest.mark.parametrize(
    "send",
    [
        "threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()",
        "weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)",
    ],
    ids=["to another thread", "in a finaliser"],
)
def test_a_signal_that_python_would_lose_ends_a_wait(send):
    code = f"""
import signal, threading, weakref
from torchmatrix.cli.interrupts import Interrupts
Interrupts().install()
try:
    {send}
    threading.Event().wait()
except KeyboardInterrupt:
    print("interrupted")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")


def test_killed_at_twenty_random_moments_it_ends_with_exactly_its_rounds(trial, tmp_path):
    """Whole runs, which store a round in two steps. The last round waits for the last kill."""
    rounds, draws = 20, random.Random(7)
    trial.project.env.update(TORCHMATRIX_CACHE=tmp_path)
    trial.declare(repeats=rounds, schedule="whole")
    trial.inject(HANG, round=rounds)
    kept, began = [], time.monotonic()
    process = trial.start()
    says("first runs")(process)
    start_s = time.monotonic() - began  # so that the moments spread alike on any machine
    for kill in range(20):
        if kill % 3:
            says("rounds")(process)
        time.sleep(draws.uniform(0, start_s * (0.4 if kill % 3 else 1)))
        stop(trial, process, signal.SIGKILL)
        before, kept = kept, trial.samples()
        assert kept[: len(before)] == before
        process = trial.start("--resume") if kill < 19 else None
    assert kept
    trial.assert_nothing_is_left()
    done = trial.assert_resumes(rounds)
    assert len(done.lines("pilots")) == 2
    assert not list(tmp_path.glob("tm-scratch/*")) + list(trial.out.glob(".*.partial"))


def test_a_torn_last_line_costs_at_most_its_round(trial):
    trial.run()
    file = trial.out / "samples.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    assert trial.rounds() == [1, 2, 3]
    for end in (b"\0" * 40, b"\n", b""):
        file.write_bytes(whole[:-40] + end)
        assert trial.rounds() == [1, 2]
    trial.assert_resumes()


def test_the_daemon_dying(contained, daemon):
    contained.inject(HANG, round=3)
    for number in (signal.SIGTERM, signal.SIGKILL):
        process = contained.start("--resume")
        contained.wait_until_hung(2)
        daemon.process.send_signal(number)
        try:
            done = contained.project.finish(process, 4)
        finally:
            daemon.process.wait()
            # Its containerd dies with it, but would be taken for alive until it is reaped.
            (daemon.folder / "exec/containerd/containerd.pid").unlink(missing_ok=True)
            daemon.start()
        assert "the Docker daemon stopped answering" in done.text
        assert [(r["status"], r["n"]) for r in done.results.values()] == [("ok", 2)] * 2
        contained.assert_nothing_is_left()
    contained.assert_resumes()


def test_the_disk_of_the_results_filling_up(trial, tmp_path):
    with small_disk(tmp_path / "disk", "2m") as disk:
        trial.out = disk / "out"
        trial.project.env.update(TORCHMATRIX_WRITABLE=disk)
        trial.declare(repeats=40)  # it fails once its file needs another block
        trial.inject(f"head -c 9M /dev/zero > '{disk}/filler' 2> /dev/null", round=3, row="b")
        done = trial.run(expect=4)
        assert "No space left on device" in done.text and "torchmatrix clean" in done.text
        assert "This run is unfinished" in " ".join(done.stdout.split())
        assert 2 <= len(trial.rounds()) < 40
        trial.assert_nothing_is_left()
        (disk / "filler").unlink()
        trial.declare(repeats=(rounds := len(trial.rounds()) + 1))
        trial.assert_resumes(rounds)


def test_a_full_disk_under_a_workload_is_not_the_rows_crash(trial, tmp_path):
    with small_disk(tmp_path / "disk", "2m") as disk:
        trial.project.env.update(TORCHMATRIX_CACHE=disk, TORCHMATRIX_WRITABLE=disk)
        trial.inject(f"head -c 9M /dev/zero > '{disk}/filler' || exit 1", round=3, row="b")
        done = trial.run(expect=4)
        assert "No space left on device" in done.stderr
        assert [(r["status"], r["n"]) for r in done.results.values()] == [("ok", 2)] * 2
        (disk / "filler").unlink()
        trial.assert_resumes()


def test_low_disk_is_caught_before_a_download(trial, own_index, tmp_path):
    trial.declare({"torch": "2.6.0"})
    with small_disk(tmp_path / "disk", "200m") as disk:
        trial.project.env.update(TORCHMATRIX_CACHE=disk)
        done = trial.run(expect=4)
        assert "low disk: about 5.6 GB is needed" in done.text
        assert not list(disk.glob("tm-environments/*/"))
    trial.project.env.update(TORCHMATRIX_CACHE=tmp_path / "larger")
    trial.assert_resumes()


def assert_only_b_failed(trial, done, status, cause):
    """In the second round. The first stays, and the other row goes on to the end."""
    a, b = done.results["a"], done.results["b"]
    assert (a["status"], a["n"], b["status"], b["n"]) == ("ok", 3, status, 1)
    assert cause in b["reason"] and cause in done.text
    trial.assert_nothing_is_left()


def test_an_out_of_memory_kill(contained):
    grow = "exec python -c 'b\"x\" * 2**29'"
    contained.inject(f"until grep -q go control/go; do sleep 1; done; {grow}", round=2, row="b")
    contained.project.write("control/go", "no")
    process = contained.start()
    contained.wait_until_hung()
    for container in contained.daemon.client.containers.list():
        container.update(mem_limit="100m", memswap_limit="100m")
    contained.project.write("control/go", "go")
    done = contained.project.finish(process, 4)
    assert_only_b_failed(contained, done, "oom", "killed for lack of memory")


def test_a_hang(either):
    either.inject(f"trap '' TERM INT; {HANG}", round=2, row="b")
    done = either.run("--timeout", "1s", expect=4)
    assert_only_b_failed(either, done, "timeout", "still running after 1 s")


def test_a_workload_that_forks_and_exits(either):
    either.inject("setsid sleep 9999 & exit 0", round=2, row="b")
    assert_only_b_failed(either, either.run(expect=4), "crashed", "left processes running")


def test_a_missing_compiler_is_no_crash_of_the_workload(trial):
    trial.inject("echo 'RuntimeError: Failed to find C compiler.' >&2; exit 1", round=2, row="b")
    assert_only_b_failed(trial, trial.run(expect=4), "build-failed", "it needs g++")


def test_a_workload_that_kills_its_supervisor(trial):
    trial.inject(f"setsid sleep 9999 & kill -9 $PPID; {HANG}", round=2, row="b")
    assert_only_b_failed(trial, trial.run(expect=4), "crashed", "the supervisor was killed")


def test_a_workload_that_ends_its_supervisor_in_a_container(contained):
    """There the supervisor is process 1, which the kernel shields from SIGKILL."""
    contained.inject(f"setsid sleep 9999 & kill $PPID; {HANG}", round=2, row="b")
    assert_only_b_failed(contained, contained.run(expect=4), "crashed", "the supervisor was killed")


def test_a_workload_that_floods_its_output(either):
    either.inject("head -c 50000000 /dev/zero | tr '\\0' '.'; echo", round=1, row="b")
    done = either.run("--repeats", 1, "--schedule", "whole", "--timeout", "2000h")
    log = (either.out / "logs/work-b-round1.log").read_text()
    assert len(log) < 1.1e6 and "bytes of output left out" in log
    assert done.results["b"]["metrics"] == {"loss": 0.5}
    either.assert_nothing_is_left()


def test_a_workload_that_writes_to_its_containers_own_output(contained):
    contained.inject("head -c 50000 /dev/zero > /proc/1/fd/1")
    assert contained.run("--repeats", 1).results["b"]["status"] == "ok"


def test_a_truncated_wheel_is_never_installed(trial, own_index):
    trial.declare({"packages": ["helper==1.0"]})
    wheel = next(own_index.folder.glob("simple/helper/helper-1.0-*"))
    whole = wheel.read_bytes()
    wheel.write_bytes(whole[: len(whole) // 2])
    done = trial.run(expect=4)
    assert [result["status"] for result in done.results.values()] == ["build-failed"] * 2
    assert "helper" in done.results["b"]["reason"]
    wheel.write_bytes(whole)
    trial.assert_resumes()


@pytest.mark.parametrize(
    ("status", "cause"), [(429, "rate limit is reached"), (None, "did not answer for 1 s")]
)
def test_a_registry_that_refuses_or_stalls(contained, status, cause):
    body = b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "Slow down."}]}'
    with Unwell(status, body) as registry:
        rows = [{"name": "a"}, {"name": "b", "base": f"{registry.address}/base:1"}]
        contained.declare(environments=rows, repeats=1)
        contained.project.env.update({} if status else {"TORCHMATRIX_PULL_TIMEOUT": 1})
        done = contained.run(expect=4)
    assert [result["status"] for result in done.results.values()] == ["ok", "build-failed"]
    assert cause in done.text
    contained.assert_nothing_is_left()
