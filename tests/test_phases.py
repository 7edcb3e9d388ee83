"""A script's start-up, steps and exit, judged apart; its workers' memory; and cutting it short."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.summaries import stored

from bench import phases as marks
from torchmatrix.analysis.summarise import summarise
from torchmatrix.records.samples import Phases

USUAL = {"first_step_s": 2.0, "steady_s": 0.1, "after_s": 0.0}


def judged(used_gpu=False, kind="steps", **changed):
    """The candidate's result, where its phases differ from USUAL in `changed`."""
    results = stored({"old": 1, "new": 1}, command="check")

    def with_phases(sample):
        own = {**USUAL, **(changed if sample.environment == "new" else {})}
        own["first_step_s"] += own.pop("scatter_s", 0) * (-1) ** sample.round
        seconds = own["first_step_s"] + own["steady_s"] + own.pop("after_s")
        counts = {"count": 103, "steps_in_a_sample": 103, "steady_steps": 100, "late_steps": 50}
        phases = Phases(kind=kind, is_cut=False, **counts, **own)
        return sample.but(seconds=seconds, phases=phases, used_gpu=used_gpu)

    return summarise(replace(results, samples=[*map(with_phases, results.samples)])).results[1]


def said(result):
    return result.gate, [finding.key for finding in result.findings]


@pytest.mark.parametrize(
    ("before", "after", "imports", "expected"),
    [
        (0.75, 0.85, (0.7, 0.8), ("pass", [])),
        (0.75, 0.85, (0.7, 0.7), ("fail", [""])),
        (0.75, 0.45, (0.7, 0.2), ("pass", [""])),
        (0.75, 3.75, (0.7, 3.7), ("fail", ["import of libraries"])),
        (0.052, 0.057, (0, 0), ("pass", [])),
        (0.052, 0.072, (0, 0), ("fail", [""])),
    ],
)
def test_what_a_job_pays_once_does_not_make_a_short_script_slower(before, after, imports, expected):
    spent = dict(zip(("old", "new"), imports, strict=True))
    results = stored({"old": before, "new": after}, command="check", libraries_s=spent.get)
    script = results.run.workloads[0].but(kind="script")
    result = summarise(replace(results, run=results.run.but(workloads=[script]))).results[1]
    assert said(result) == expected
    assert result.ratio == pytest.approx((after - max(0, imports[1] - imports[0])) / before, 0.02)


def test_a_short_loop_of_steps_is_held_to_the_margin():
    assert summarise(stored({"old": 0.06, "new": 0.068}, command="check")).verdict == "fail"


def test_slower_steps_fail_behind_a_long_start_up():
    result = judged(steady_s=0.2)
    assert said(result) == ("fail", ["steady steps"])
    assert (result.speed, result.timing.steady.ratio) == ("same", pytest.approx(2))


def test_a_slower_start_up_is_a_note_until_it_costs_seconds():
    result = judged(first_step_s=2.5)
    assert said(result) == ("pass", []) and "start-up takes 2.50 s" in result.notes[0]
    assert said(judged(first_step_s=5)) == ("fail", ["start-up"])


def test_a_start_up_that_is_slower_only_on_average_is_left_open():
    result = judged(first_step_s=5, scatter_s=3)
    assert (said(result), result.needs_rounds) == (("inconclusive", []), True)


def test_slower_work_after_the_steps_fails():
    assert said(judged(after_s=0.5)) == ("fail", ["work after the last step"])


@pytest.mark.parametrize("where", [{"used_gpu": True}, {"kind": "calls"}])
def test_the_whole_decides_where_the_steps_do_not_stand_for_it(where):
    assert said(judged(first_step_s=2.5, **where)) == ("fail", [""])


def test_a_new_stall_is_named_and_a_leak_fails():
    assert "stalls at step 40" in judged(stalls=[(40, 0.3)]).findings[0].message
    assert said(judged(late_growth_bytes=5e7)) == ("fail", ["leak"])


def test_a_step_that_a_turn_interrupted_gives_no_latency():
    ends = [0, 1, 2, 3, 4, 5, 16, 17, 18, 19]  # the row is stopped from 6 to 15
    pace = {"kind": "steps", "is_cut": False, "marks": ends, "effort": [8, 8, 1]}
    pace["levels"] = [[1, 900], [5, 10], [6, 11], [8, 13], [10, 15]]
    found = marks.of(pace, [0, 19], lambda start, end: end - start - 9 * (start < 6 < end), [6])
    assert (found["steady_s"], found["median_s"], found["p99_s"]) == (8, 1, 1)
    assert found["is_solo"] and found["late_growth_bytes"] == 5
    assert not marks.of(pace, [0, 19], lambda start, end: end - start, [])["is_solo"]  # it slept


def check(project, code, python=sys.executable, **keys):
    project.write("train.py", f"import os, time\nNEW = os.environ['ROW'] == 'new'\n{code}")
    rows = [{"name": name, "env": {"ROW": name}} for name in ("old", "new")]
    keys = {"repeats": 3, "workloads": "train.py", **keys}
    project.matrix(defaults={"interpreter": python}, environments=rows, **keys)
    return project.run("check", expect=None)


@pytest.mark.parametrize(
    "wait",
    [
        "time.sleep(0.4 * NEW)",
        "import atexit; atexit.register(time.sleep, 0.4 * NEW)",
        "import concurrent.futures as f; f.ThreadPoolExecutor().submit(time.sleep, 0.4 * NEW)",
        "import multiprocessing as m; m.Process(target=time.sleep, args=[0.4 * NEW]).start()",
    ],
)
def test_a_wait_is_on_the_clock_even_in_turns(project, wait):
    work = "until = time.process_time() + 0.3\nwhile time.process_time() < until: pass"
    done = check(project, f"{work}\n{wait}", schedule="turns", repeats=1)
    (sample,) = (sample for sample in done.lines() if sample["environment"] == "new")
    assert sample["seconds"] > 0.69 and "clock_s" not in sample


def test_a_script_may_end_with_a_hard_exit(project):
    assert check(project, "print('x: 1', flush=True); os._exit(0)").status == 0


def test_the_memory_of_a_worker_counts(project):
    work = "b'x' * (200_000_000 * NEW), time.sleep(1.5), os._exit(0)"
    code = f"os.wait() if os.fork() else ({work})"
    (finding,) = check(project, code, repeats=1).results["new"]["findings"]
    assert finding["fails"] and "processes that it starts rose" in finding["message"]


@pytest.mark.parametrize(("module", "status"), [("_dynamo", 0), ("other", 1)])
def test_the_memory_of_torchs_late_import_is_not_the_programs(project, module, status):
    project.write(
        "torch/__init__.py", (Path(__file__).parent / "support/standin/torch.py").read_text()
    )
    project.write(f"torch/{module}.py", "import __main__\nheld = b'x' * (10**8 * __main__.NEW)")
    done = check(project, f"import torch.{module}\nprint('x: 0.5')", gate={"speed": "off"})
    assert done.status == status and ("peak memory" in done.text) == bool(status)


def test_a_job_without_end_is_cut_to_the_same_work_in_every_row(project, real_torch):
    code = """
early = b"x" * (100_000_000 * NEW)
import torch
model = torch.nn.Linear(2, 2)
while True:
    model(torch.ones(2))
    time.sleep(0.01)
"""
    done = check(project, code, real_torch, max_time=60, repeats=2)
    counts = {sample["phases"]["count"] for sample in done.lines() + done.lines("pilots")}
    assert len(counts) == 1 and f"after its model's call {counts.pop()}," in done.text
    assert done.results["new"]["timing"]["step_median_s"] >= 0.01
    assert "the memory that it takes before importing torch rose" in done.text
