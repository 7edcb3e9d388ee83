"""Turns are checked by what the processes saw and did, and never against a clock's budget."""

import itertools
import os
import sys

import pytest

from bench.watch import Look, cpu_use
from torchmatrix.facts.host import Host, memory_limit
from torchmatrix.measure import schedule
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.samples import Sample
from torchmatrix.records.usage import Usage

SPIN = """
import os, sys, time
def spin(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
"""
# A parent and its child both write their row's letter, about once a millisecond.
TRACE = f"""{SPIN}
child = os.fork()
with open(sys.argv[1] + os.environ["TORCHMATRIX_SEED"], "ab", buffering=0) as trace:
    for _ in range(150):
        spin(0.001)
        trace.write(os.environ["ROW"].encode() if child else os.environ["ROW"].upper().encode())
os.wait() if child else os._exit(0)
"""


# Hashing lets go of the GIL, so these two threads keep two cores busy.
HELPED = """
import hashlib, threading
fewest = {}
def work(name):
    data, until = bytes(1 << 18), time.thread_time() + 0.5
    while time.thread_time() < until:
        hashlib.sha256(data)
        fewest[name] = min(fewest.get(name, 9999), len(os.sched_getaffinity(0)))
helper = threading.Thread(target=work, args=["helper"])
helper.start(); work("main"); helper.join()
"""


def run(project, workload, start=None, **keys):
    rows = [{"name": name, "interpreter": sys.executable, "env": {"ROW": name}} for name in "ab"]
    project.matrix(environments=rows, workloads=[workload], **{"repeats": 2, **keys})
    return project.run("run", preexec_fn=start)


@pytest.mark.parametrize("kind", ["script", "command"])
@pytest.mark.parametrize(("wish", "least", "most"), [("turns", 4, 150), ("whole", 2, 2)])
def test_rows_alternate_with_all_their_processes(project, tmp_path, kind, wish, least, most):
    project.write("work.py", TRACE)
    target = {"script": "work.py"} if kind == "script" else {"command": "python work.py"}
    done = run(project, {**target, "args": [tmp_path / "trace"]}, schedule=wish)
    trace = (tmp_path / "trace2").read_text()
    assert sorted(trace) == sorted("abAB" * 150)
    assert least <= len(list(itertools.groupby(trace.lower()))) <= most
    assert {sample["schedule"] for sample in done.lines()} == {wish}


def test_a_sample_is_the_sum_of_its_own_turns(project):
    project.write(
        "work.py", f"{SPIN}\nbegan = time.monotonic(); spin(0.4); print(time.monotonic() - began)"
    )
    done = run(project, {"script": "work.py", "metrics": {"own_clock": r"[\d.]+"}})
    for sample in done.lines():
        assert sample["schedule"] == "turns"
        assert 0.39 < sample["seconds"] < sample["metrics"]["own_clock"] - 0.1


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("time.sleep(0.4)", "waits on sleep"),
        (
            "import socket; s = socket.socket(socket.AF_UNIX)\n"
            "s.bind(b'\\0' + os.environb[b'TORCHMATRIX_LOCKS'][-80:]); spin(0.2)",
            "same port",
        ),
        ("os.wait() if os.fork() else (os.setsid(), spin(0.4), os._exit(0))", "cannot be stopped"),
    ],
)
def test_auto_falls_back_to_whole_and_says_why(project, code, reason):
    project.write("work.py", f"{SPIN}\n{code}")
    done = run(project, "work.py", repeats=1)
    assert reason in done.text and {sample["schedule"] for sample in done.lines()} == {"whole"}


def test_waiting_for_the_supervisor_is_not_the_workloads_own_waiting():
    working = [Look(at, at + 0.01, at, waiting=False) for at in (1.1, 1.2, 1.3)]
    around = [Look(0.95, 1.01, 1, waiting=True), Look(1.39, 1.45, 1.4, waiting=True)]
    assert cpu_use(sorted(working + around), 1, 1.4)["waiting_share"] == 0


def test_a_look_that_was_held_up_does_not_make_one_thread_seem_like_two():
    looks = [Look(0, 0.001, 0, False), Look(0.3, 0.6, 0.6, False), Look(0.9, 0.901, 0.9, False)]
    use = cpu_use(looks, 0, 1)
    assert [use["cpu_mean"], use["cpu_peak"]] == pytest.approx([1, 1], rel=0.01)


two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


@two_cores
@pytest.mark.parametrize(("work", "shared"), [("spin(0.4)", True), (HELPED, False)])
def test_rows_share_a_core_only_if_one_thread_does_all_the_work(project, work, shared):
    report = "cores = os.sched_getaffinity(0); print(f'count: {len(cores)} first: {min(cores)}')"
    project.write("work.py", f"{SPIN}\n{work}\n{report}")
    done = run(project, "work.py", repeats=1, schedule="turns")
    a, b = (sample["metrics"] for sample in done.lines())
    assert a == b and a["count"] == (1 if shared else len(os.sched_getaffinity(0)))


@two_cores
@pytest.mark.parametrize("start", ["threading.Thread", "multiprocessing.Process"])
def test_what_only_a_later_round_starts_gets_every_core(project, start):
    code = f"""
import multiprocessing, threading
def report():
    spin(0.2); print("cores:", len(os.sched_getaffinity(0)))
if os.environ["TORCHMATRIX_SEED"] == "1":
    spin(0.2); report()
else:
    late = {start}(target=report); late.start(); late.join()
"""
    project.write("work.py", SPIN + code)
    done = run(project, "work.py", schedule="turns")
    cores = [sample["metrics"]["cores"] for sample in done.lines()]
    assert cores == [1, 1, *[len(os.sched_getaffinity(0))] * 2]


@two_cores
def test_threads_that_fill_all_cores_are_spread_and_the_main_one_stays_free(project):
    project.write("work.py", SPIN + HELPED + "for name in fewest: print(f'{name}: {fewest[name]}')")
    both = sorted(os.sched_getaffinity(0))[:2]
    done = run(project, "work.py", start=lambda: os.sched_setaffinity(0, both), repeats=1)
    assert [sample["metrics"] for sample in done.lines()] == [{"main": 2, "helper": 1}] * 2


def test_a_file_that_a_script_left_open_is_written_in_every_round(project, tmp_path):
    project.write("work.py", f"{SPIN}\nlog = open({str(tmp_path / 'log')!r}, 'a')\nlog.write('x')")
    run(project, "work.py", repeats=2)
    assert len((tmp_path / "log").read_text()) == 8  # two rows, each with two pilots


def decide(device="cpu", seconds=0.1, grows_by=0, limit=None, **usage):
    rows = [PlannedRow(device=device, threads=1)] * 2
    usage = Usage(**{"processes": 1, "cpu_peak": 1, **usage})
    pilot = Sample(workload="w", environment="e", round=0, usage=usage)
    host = Host(system="Linux", cores=3, memory_bytes=100, memory_limit_bytes=limit)
    return schedule.decide(
        "auto", rows, [pilot.but(seconds=seconds, memory_bytes=grows_by)] * 2, host
    )


def test_turns_are_not_used_on_a_gpu_or_beyond_the_memory():
    assert "GPU" in decide("cuda").why_whole
    assert "memory" in decide(peak_resident_bytes=31).why_whole
    assert decide(peak_resident_bytes=29).turns
    assert "memory" in decide(peak_resident_bytes=29, limit=50).why_whole


def test_the_memory_limit_is_the_lowest_of_the_enclosing_cgroups(tmp_path):
    for name, limit in {
        "job/step/memory.max": "max",
        "job/memory.max": "900",
        "memory/old/memory.limit_in_bytes": "700",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert memory_limit("0::/job/step", tmp_path) == 900
    assert memory_limit("4:memory:/old\n3:cpuset:/job\n0::/", tmp_path) == 700
    assert memory_limit("0::/other", tmp_path) is None


def test_warmed_memory_follows_the_rows_growth_and_never_crowds_them():
    assert decide(grows_by=4, peak_resident_bytes=10).spare_bytes == 8
    assert decide(grows_by=20, peak_resident_bytes=25).spare_bytes == 5


def test_longer_work_gets_longer_turns_within_bounds():
    lengths = [decide(seconds=seconds).turn_s for seconds in (0.01, 0.6, 600)]
    assert lengths == pytest.approx([0.02, 0.03, 0.05])


def test_parallel_rows_get_longer_turns():
    assert decide(cpu_peak=1.9).turn_s == decide(processes=3).turn_s > decide().turn_s


def test_a_slower_row_gets_longer_turns_so_that_all_end_together():
    lengths = schedule.turn_lengths(
        schedule.Schedule(turns=True), {"a": [1.0, 1.0], "b": [3.0, 3.0]}
    )
    assert lengths["b"] == pytest.approx(3 * lengths["a"])


def test_auto_stops_when_settled_or_out_of_time(project):
    project.write("work.py", f"{SPIN}\nspin(0.05 if os.environ['ROW'] == 'a' else 0.25)")
    result = run(project, "work.py", repeats="auto").results["b"]
    assert result["speed"] == "slower" and 5 <= result["n"] < 40
    assert run(project, "work.py", repeats="auto", max_time=0.01).results["b"]["n"] == 1
