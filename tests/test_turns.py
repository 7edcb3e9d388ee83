"""Turns are checked by order, by counts and on made-up clocks, so that load changes no outcome.

A workload never works for a while and hopes that something has happened. It waits until it has.
"""

import itertools
import json
import os
import sys
import textwrap

import pytest

from bench import cores
from bench.process_monitor import Look, cpu_use
from torchmatrix.facts.host import Host, memory_limit
from torchmatrix.measure import schedule
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.samples import Sample
from torchmatrix.records.usage import Usage

PRELUDE = """
import os, signal, sys, threading, time
from pathlib import Path

ROW, SEED = os.environ["ROW"], int(os.environ["TORCHMATRIX_SEED"])
SHARED, SUPERVISOR = Path(os.environ["SHARED"]), os.getppid()
pilots = SHARED / "out/pilots.jsonl"
PILOT = not pilots.exists() or len(pilots.read_text().splitlines()) < 2

def until(happened):
    while not happened():
        pass

def status(pid, field):
    return Path(f"/proc/{pid}/status").read_text().split(f"\\n{field}:")[1].split()[0]

def spin(cpu_s):
    end = time.thread_time() + cpu_s
    until(lambda: time.thread_time() > end)

def turns(count):
    "Works until it has been stopped and continued so often."
    seen = []
    signal.signal(signal.SIGCONT, lambda *_: seen.append(1))
    until(lambda: PILOT or len(seen) >= count)

def looks(count, nap_s=0):
    "Goes on until the supervisor has woken so often, as it does to look at a pilot."
    woken = lambda: int(status(SUPERVISOR, "voluntary_ctxt_switches"))
    end = woken() + count
    while PILOT and ROW == "a" and woken() < end:
        time.sleep(nap_s)
"""

# A parent and its child both write their row's letter three times. In turns, each writes only once
# it has seen both processes of the other row stopped, and then waits for the three others.
TRACE = """
def is_stopped(letter):
    pid = SHARED / f"pid{ord(letter)}"
    return pid.is_symlink() and status(os.readlink(pid), "State") == "T"

if not PILOT:
    in_turns, child = sys.argv[1] == "turns", os.fork()
    letter, others = ROW if child else ROW.upper(), "bB" if ROW == "a" else "aA"
    (SHARED / f"pid{ord(letter)}").symlink_to(str(os.getpid()))
    with open(SHARED / "trace", "ab", buffering=0) as trace:
        for step in (1, 2, 3):
            until(lambda: all(map(is_stopped, others))) if in_turns else time.sleep(0.05)
            trace.write(letter.encode())
            if in_turns:
                until(lambda: min(map((SHARED / "trace").read_text().count, "abAB")) >= step)
    os.wait() if child else os._exit(0)
"""

# The row that has the socket keeps it until the other has tried, too.
SAME_SOCKET = """
import hashlib, socket
own = socket.socket(socket.AF_UNIX)
try:
    own.bind("\\0" + hashlib.sha256(bytes(SHARED)).hexdigest())
finally:
    PILOT or (SHARED / ROW).touch()
until(lambda: PILOT or all((SHARED / row).exists() for row in "ab"))
"""


@pytest.fixture
def run(project, tmp_path):
    """Runs code in the rows `a` and `b`. As `steps`, it is the timed part of the generator."""

    project.env["TORCHMATRIX_WRITABLE"] = tmp_path

    def run(code, kind="steps", args=(), expect=0, **keys):
        if kind == "steps":
            body = textwrap.indent(textwrap.dedent(code), "    ")
            code = f"def steps(params, device):\n    yield\n{body}\n    yield"
        project.write("work.py", f"{PRELUDE}\nLOADED = time.monotonic()\n{code}")
        workload = {kind: "python work.py" if kind == "command" else "work.py"}
        rows = [
            {"name": name, "interpreter": sys.executable, "env": {"ROW": name, "SHARED": tmp_path}}
            for name in "ab"
        ]
        workloads = [{**workload, "args": args} if args else workload]
        keys = {"repeats": 1, "timeout": 120, **keys}  # only a failing test waits for the timeout
        project.matrix(environments=rows, workloads=workloads, **keys)
        return project.run("run", "--out", tmp_path / "out", expect=expect)

    return run


@pytest.mark.parametrize("kind", ["script", "command"])
@pytest.mark.parametrize("wish", ["turns", "whole"])
def test_rows_alternate_with_all_their_processes(run, tmp_path, kind, wish):
    done = run(TRACE, kind, args=[wish], schedule=wish)
    trace = (tmp_path / "trace").read_text()
    assert sorted(trace) == sorted("abAB" * 3)
    stretches = len(list(itertools.groupby(trace.lower())))
    assert stretches >= 4 if wish == "turns" else stretches == 2
    assert {sample["schedule"] for sample in done.lines()} == {wish}


def test_a_sample_is_the_sum_of_its_own_turns(run):
    """Ten of a row's turns lie wholly on its clock, and no moment is on both rows' clocks."""
    code = "turns(12); yield {'before': LOADED, 'after': time.monotonic}"
    samples = run(code, schedule="turns").lines()
    before, after = (max(s["metrics"][name] for s in samples) for name in ("before", "after"))
    total = sum(sample["seconds"] for sample in samples)
    assert 2 * 10 * schedule.SHORTEST_TURN_S <= total <= after - before


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("looks(10, nap_s=0.4)", "waits on sleep"),
        (SAME_SOCKET, "same port"),
        ("yield {'step_ms': 3}", "step_ms may come from its own clock"),
        ("os.wait() if os.fork() else (os.setsid(), looks(5), os._exit(0))", "cannot be stopped"),
    ],
    ids=["sleep", "socket", "own time", "session"],
)
def test_auto_falls_back_to_whole_and_says_why(run, code, reason):
    done = run(code)
    assert reason in done.text and {sample["schedule"] for sample in done.lines()} == {"whole"}


def test_a_declared_time_is_never_taken_from_turns(project):
    project.write("work.py", "import time; print('cost', time.time()); sum(range(10**7))")
    rows = [{"name": name, "interpreter": sys.executable} for name in "ab"]
    workload = {"script": "work.py", "metrics": {"cost": r"cost (\S+)"}}
    project.matrix(environments=rows, workloads=workload, repeats=2)
    assert {sample["schedule"] for sample in project.run("run").lines()} == {"whole"}


def test_waiting_for_the_supervisor_is_not_the_workloads_own_waiting():
    working = [Look(at, at + 0.01, at, waiting=False) for at in (1.1, 1.2, 1.3)]
    around = [Look(0.95, 1.01, 1, waiting=True), Look(1.39, 1.45, 1.4, waiting=True)]
    assert cpu_use(sorted(working + around), 1, 1.4)["waiting_share"] == 0


def test_a_look_that_was_held_up_does_not_make_one_thread_seem_like_two():
    looks = [Look(0, 0.001, 0, False), Look(0.3, 0.6, 0.6, False), Look(0.9, 0.901, 0.9, False)]
    use = cpu_use(looks, 0, 1)
    assert [use["cpu_mean"], use["cpu_peak"]] == pytest.approx([1, 1], rel=0.01)


CORES = len(os.sched_getaffinity(0))
two_cores = pytest.mark.skipif(CORES < 2, reason="needs two cores")


@two_cores
@pytest.mark.parametrize("helped", [False, True])
def test_rows_share_a_core_only_if_one_thread_does_all_the_work(run, helped):
    code = f"""
    if PILOT:
        spin(0.25)
    if PILOT and {helped}:
        helper = threading.Thread(target=spin, args=[0.1]); helper.start(); helper.join()
    turns(3)
    yield dict(count=len(os.sched_getaffinity(0)), first=min(os.sched_getaffinity(0)))
    """
    a, b = (sample["metrics"] for sample in run(code, schedule="turns").lines())
    assert a == b and a["count"] == (CORES if helped else 1)


@two_cores
@pytest.mark.parametrize(
    ("start", "its_id"),
    [("threading.Thread", "native_id"), ("multiprocessing.get_context('fork').Process", "pid")],
    ids=["thread", "process"],
)
def test_what_only_a_later_round_starts_gets_every_core(run, start, its_id):
    code = f"""
    if PILOT:
        spin(0.25)
    if SEED == 1:
        yield dict(cores=len(os.sched_getaffinity(0)))
        return
    import multiprocessing
    wait, release = os.pipe()
    late = {start}(target=os.read, args=[wait, 1]); late.start()
    turns(3)
    yield dict(cores=len(os.sched_getaffinity(late.{its_id})))
    os.write(release, b"x"); late.join()
    """
    samples = run(code, schedule="turns", repeats=2).lines()
    assert [sample["metrics"]["cores"] for sample in samples] == [1, 1, CORES, CORES]


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([1, 1, 1], [{0, 1, 2}, {1}, {2}]),
        ([1, 1, 0.1], [{0, 1, 2}] * 3),
        ([1, 1, 1, 1], [{0, 1, 2}] * 4),
    ],
    ids=["filled", "one core free", "more threads than cores"],
)
def test_threads_that_fill_all_cores_are_spread_and_the_main_one_stays_free(
    monkeypatch, shares, expected
):
    """Each thread's made-up CPU clock goes on by its share of a turn."""
    main = 2**23  # beyond any real id
    threads = range(main, main + len(shares))
    allowed, cpu_s = {thread: {0, 1, 2} for thread in (0, *threads)}, dict.fromkeys(threads, 0)
    monkeypatch.setattr(os, "sched_getaffinity", allowed.get)
    monkeypatch.setattr(os, "sched_setaffinity", allowed.__setitem__)
    monkeypatch.setattr(cores, "_cpu_s_by_thread", lambda _: dict(cpu_s))
    placement = cores.Placement(main)
    for _ in range(3):
        for thread, share in zip(threads, shares, strict=True):
            cpu_s[thread] += share * 0.05
        placement.review(0.05)
    assert [allowed[thread] for thread in threads] == expected


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [([{0, 1}, {0, 1}], 0.25), ([{0, 1}, {1}], 0.25), ([{0}, {0}], 0), ([{0, 1}] * 3, 0)],
    ids=["free", "spread", "bound by the program", "more threads than cores"],
)
def test_threads_that_queue_for_each_other_lose_nothing_to_other_programs(
    monkeypatch, allowed, expected
):
    by_thread = dict(enumerate(allowed, 2**23))
    monkeypatch.setattr(os, "sched_getaffinity", lambda thread: by_thread.get(thread, {0, 1}))
    times = dict.fromkeys(by_thread, cores.Times(running_s=3, queued_s=1))
    monkeypatch.setattr(cores, "times_by_thread", lambda _: times)
    assert cores.queued_share(2**23, {}) == expected


def test_a_file_that_a_script_left_open_is_written_in_every_round(run, tmp_path):
    code = "log = open(SHARED / 'log', 'a'); log.write('' if PILOT else str(SEED))"
    run(code, "script", repeats=2)
    assert (tmp_path / "log").read_text() == "1122"


def decide(device="cpu", wish="auto", seconds=0.1, limit=None, **usage):
    rows = [PlannedRow(device=device, threads=1)] * 2
    usage = Usage(**{"processes": 1, "cpu_peak": 1, **usage})
    pilot = Sample(workload="w", environment="e", round=0, usage=usage)
    host = Host(system="Linux", cores=3, memory_bytes=100, memory_limit_bytes=limit)
    return schedule.decide(wish, rows, [pilot.but(seconds=seconds)] * 2, host)


def test_turns_that_are_forced_against_a_reason_come_with_it():
    assert "times may be wrong: it waits" in decide(wish="turns", waiting_share=0.9).caveat
    assert decide(wish="turns").caveat is None


def test_turns_are_not_used_on_a_gpu_or_beyond_the_memory():
    assert "not the default" in decide("cuda").why_whole
    assert "no steps were found" in decide("cuda", "turns").why_whole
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


def test_auto_stops_when_settled_or_out_of_time(run, project, tmp_path):
    """Resumes from made-up times. A round that is taken after them crashes, so it is the last."""
    out = tmp_path / "out"
    real = run("assert SEED == 1", repeats="auto", max_time=5000, expect=4).lines()[:2]
    stored = json.loads((out / "run.json").read_text())

    def rounds_after(ratios, round_s):
        samples = [
            {**sample, "round": number, "seed": number, "round_s": round_s}
            | {"seconds": ratio if sample["environment"] == "b" else 1}
            for number, ratio in enumerate(ratios, 1)
            for sample in real
        ]
        (out / "samples.jsonl").write_text("".join(json.dumps(s) + "\n" for s in samples))
        (out / "run.json").write_text(json.dumps({**stored, "finished": False}))
        return project.run("run", "--resume", "--out", out, expect=(0, 4)).lines()[-1]["round"]

    slower, unclear = [5, 5.1, 4.9, 5, 5.1], [0.5, 2, 0.6, 1.8, 1]
    assert rounds_after(slower, round_s=10) == 5
    assert rounds_after(slower[:4], round_s=10) == 5  # too few to stop on
    assert rounds_after(unclear, round_s=10) == 6
    assert rounds_after(unclear, round_s=900) == 5  # a sixth would not fit
