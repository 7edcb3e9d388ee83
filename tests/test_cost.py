"""A check makes few runs, within its time, and its shortcuts never change a verdict."""

import contextlib
import socket
import sys

import pytest
from support import need
from support.gpu import TORCH
from support.index import FileServer

from torchmatrix.basics import locking

UNTIMED = {"speed": "off"}
HEAD = """
import os, time, torch
NEW = os.environ["PLANT"] == "new"
def work(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
"""
TRAIN = """
model, x = torch.nn.Linear(64, 1), torch.randn(256, 64)
optimizer = torch.optim.SGD(model.parameters(), lr={rate})
for step in range({steps}):
    optimizer.zero_grad()
    (loss := (model(x) - 1).square().mean()).backward()
    optimizer.step()
    {each}
{after}
print("loss:", loss.item())
"""


def train(rate="0.01", steps=40, each="work(0.004)", after=""):
    return HEAD + TRAIN.format(rate=rate, steps=steps, each=each, after=after)


def stepping(project, steps, each, after=""):
    """Trains on the stand-in for torch, which many new Pythons import at no cost."""
    project.write("torch.py", TORCH)
    loop = f"for step in range({steps}):\n    optimizer.step()\n    {each}\n"
    return f"{HEAD}optimizer = torch.optim.Optimizer()\n{loop}{after}\nprint('loss: 0.25')"


def check(project, code, python=sys.executable, expect=0, options=(), **keys):
    project.write("train.py", code)
    project.matrix(
        defaults={"interpreter": python},
        environments=[{"name": name, "env": {"PLANT": name}} for name in ("old", "new")],
        workloads=[{"script": "train.py"}],
        **keys,
    )
    return project.run("check", *options, expect=expect)


def failing(done):
    return [finding for finding in done.results["new"]["findings"] if finding["fails"]]


def test_equal_results_take_one_run_of_each_side_and_no_lock(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHMATRIX_LOCKS", str(tmp_path))
    with locking.device("CPU"):
        done = check(project, "print('loss: 0.25')", gate=UNTIMED)
    assert [pilot["purpose"] for pilot in done.lines("pilots")] == ["observed"] * 2
    assert not done.lines("watches") and not done.lines() and "waiting for" not in done.text


def test_steady_steps_are_timed_in_short_forked_windows(project, real_torch):
    done = check(project, train(steps=300, each="work(0.008 if NEW else 0.004)"), real_torch, 1)
    assert [finding["key"] for finding in failing(done)] == ["steady steps"]
    assert all(s["is_window"] and s["is_warm"] and s["steps"] < 200 for s in done.lines())
    new = done.results["new"]
    assert new["ratio"] == new["timing"]["steady"]["ratio"] and new["memory_bytes"]
    assert "by chance" not in done.text and "a small slowdown" not in done.text


@pytest.mark.parametrize(
    ("each", "after", "key"),
    [
        ("work(0.024 if NEW and step > 135 else 0.004)", "", "steady steps"),
        ("work(0.004)", "work(0.6 * NEW)", "work after the last step"),
    ],
)
def test_a_slowdown_beyond_the_window_gets_whole_rounds(project, each, after, key):
    done = check(project, stepping(project, 170, each, after), expect=1, margin=0.25)
    assert [finding["key"] for finding in failing(done)] == [key]
    assert done.lines()[0]["is_window"] and not any(s.get("is_window") for s in done.lines()[-4:])


def test_a_changed_result_is_confirmed_by_short_forked_runs_and_not_timed(project, real_torch):
    done = check(project, train("0.011 if NEW else 0.01", 200, "pass"), real_torch, 1)
    assert "lr is 0.011, and was 0.01" in done.text and "speed: no round was timed" in done.text
    partial = [run for run in done.lines("watches") if run.get("is_partial")]
    assert len(partial) == 5 and all(run["steps"] < 20 for run in partial)
    cold = [run["purpose"] for run in done.lines("watches") if not run.get("is_warm")]
    assert cold == ["clock"] and not done.lines()


def test_a_program_that_sets_a_variable_before_its_import_is_never_forked(project, real_torch):
    code = "import os; os.environ['MKL_CBWR'] = 'COMPATIBLE'; import torch; print('loss: 0.5')"
    assert not check(project, code, real_torch, gate=UNTIMED).lines("pilots")[0].get("preload")


def test_what_a_fork_changes_is_not_taken_for_noise(project, real_torch):
    code = """
        import os, sys
        scale = (2 if "torch" in sys.modules else 1) * (1.1 if os.environ["PLANT"] == "new" else 1)
        import torch
        (scale * torch.ones(3, requires_grad=True)).sum().backward()
    """
    done = check(project, code, real_torch, 1, gate=UNTIMED)
    assert done.lines("pilots")[0]["preload"] == ["torch"]
    assert not any(run.get("is_warm") for run in done.lines("watches"))


def test_a_side_never_reaches_the_other_sides_server(project):
    free = (p for p in range(23_000, 23_100) if socket.socket().connect_ex(("127.0.0.1", p)))
    code = f"""
        import contextlib, os, socket, threading, time
        def serve():
            with contextlib.suppress(OSError), socket.create_server(address) as server:
                while True:
                    server.accept()[0].send(b"0.5" if os.environ["PLANT"] == "new" else b"0.25")
        address = ("127.0.0.1", {next(free)})
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(1.5)
        print("score:", socket.create_connection(address).recv(9).decode())
        time.sleep(0.5)
    """
    need(sys.platform == "linux", "/proc")
    assert "score went from 0.25 to 0.5" in check(project, code, expect=1, gate=UNTIMED).text


def test_max_time_ends_a_run_that_would_outlast_it(project):
    code = "import os, time; time.sleep(600 * (os.environ['PLANT'] == 'new')); print('loss: 0.5')"
    done = check(project, code, expect=3, max_time=3)
    assert "ran out of its 3 s. Nothing is settled" in done.text
    assert not done.summary["results"][1]["findings"]


def test_a_check_that_runs_out_of_time_says_what_is_settled_and_resumes(project, tmp_path):
    (gate := tmp_path / "closed").touch()
    code = f"""
        import os, time
        while os.environ["TORCHMATRIX_SEED"] == "2" and os.path.exists({str(gate)!r}):
            time.sleep(0.1)
        print("loss: 0.5")
    """
    done = check(project, code, expect=3, max_time=12)
    assert "The results are settled, and did not change" in done.text
    gate.unlink()
    resumed = project.run("check", "--resume", "--max-time", "5m")
    assert resumed.folder == done.folder and len(resumed.lines("pilots")) == 2


def test_a_time_that_the_program_takes_itself_is_never_inflated_in_silence(project):
    project.write("train.py", "import time; print('step_ms:', time.monotonic() % 1)")
    rows = [{"name": name, "interpreter": sys.executable} for name in ("old", "new")]
    workload = {"script": "train.py", "metrics": {"step_ms": r"step_ms: (\S+)"}}
    project.matrix(environments=rows, workloads=[workload], repeats=1, schedule="turns")
    assert "takes turns as asked, which inflates step_ms" in project.run("run").stdout
    project.write("train.py", "print('step_ms: 5')")
    done = project.run("check", "--gate", "speed=off", expect=(0, 3))
    assert "gave step_ms in an observed run" in " ".join(done.stdout.split())


def test_a_cost_that_is_paid_once_within_the_window_does_not_fail(project):
    once = "work(0.01 + 0.3 * (NEW and step == 12))"
    keys = {"expect": (0, 3), "margin": 0.3, "max_time": 25}  # the windows are in by then
    done = check(project, stepping(project, 250, once), **keys)
    assert not failing(done)


@pytest.mark.parametrize(("crashing", "status"), [([0], 0), ([0, 3, 4, 5, 6, 7, 8, 9], 1)])
def test_a_crash_that_does_not_come_again_at_once_is_not_forgotten(
    project, tmp_path, crashing, status
):
    (counter := tmp_path / "counted").mkdir()
    with contextlib.closing(FileServer(counter)) as server:
        # The server counts the runs, since none of them can leave a file behind.
        listing = server.server.RequestHandlerClass.func.list_directory

        def counting(handler, path):
            page = listing(handler, path)
            (counter / f"run{len(server.requests)}").touch()
            return page

        server.server.RequestHandlerClass.func.list_directory = counting
        code = f"""
            import os, urllib.request
            if os.environ["PLANT"] == "new":
                page = urllib.request.urlopen({server.url!r}).read()
                assert page.count(b"<li>") not in {crashing}
            print("loss: 0.25")
        """
        done = check(project, code, expect=status, gate=UNTIMED)
    assert ("crashes only in some runs" if status else "a rare crash: its first run") in done.text


def test_a_librarys_clock_runs_fast_although_torch_imports_that_library(project, real_torch):
    """As with tqdm, `torch.autograd.profiler` takes its clock before the program starts."""
    after = "from torch.autograd.profiler import perf_counter_ns as now; print('t', now() / 1e9)"
    done = check(project, train(each="pass", after=after), real_torch, gate=UNTIMED)
    assert not done.lines() and "from run to run" not in done.text
