"""Reading a run's folder: an old one, a damaged one, and a stranger's."""

import contextlib
import copy
import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.faults import FORMAT_1

from torchmatrix.analysis.across import compare_runs
from torchmatrix.analysis.summarise import summarise
from torchmatrix.basics.errors import TorchmatrixError, UsageError
from torchmatrix.cli.options import Format
from torchmatrix.records.run import Request
from torchmatrix.records.store import RunFolder
from torchmatrix.report.files import in_format
from torchmatrix.report.layout import render
from torchmatrix.report.other_blocks import of_changes
from torchmatrix.workflow import preview
from torchmatrix.workflow.replay import replay_setup

SERIES = ("pilots", "samples", "profiles")


@pytest.fixture
def folder(project):
    return shutil.copytree(FORMAT_1, project.path / "theirs")


def stored():
    """run.json and the series, as plain data."""
    lines = {name: (FORMAT_1 / f"{name}.jsonl").read_text().splitlines() for name in SERIES}
    series = {name: [json.loads(line) for line in lines[name]] for name in SERIES}
    return {"run": json.loads((FORMAT_1 / "run.json").read_text()), **series}


def store(folder, data):
    (folder / "run.json").write_text(json.dumps(data["run"]))
    for name in SERIES:
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(s)}\n" for s in data[name]))


def leaves(value, place=()):
    if not isinstance(value, dict | list) or not value:
        return {place: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, (*place, key)).items()}


def test_a_format_1_run_opens_whole():
    """The fixture is a real run. It is never made again: a new format gets a new one."""
    results = RunFolder(FORMAT_1).load()
    read = {name: [s.model_dump(mode="json") for s in getattr(results, name)] for name in SERIES}
    found = leaves({"run": results.run.model_dump(mode="json"), **read})
    assert {place: found.get(place, "lost") for place in leaves(stored())} == leaves(stored())


def test_a_format_1_run_gives_its_figures_again(project):
    then = json.loads((FORMAT_1 / "summary.json").read_text())
    now = json.loads(project.run("report", FORMAT_1, "--format", "json").stdout)
    assert (now["baseline"], now["verdict"]) == (then["baseline"], then["verdict"])
    keys = ["workload", "environment", "status", "n", "speed", "gate"]
    keys += ["mean_s", "variance_s2", "ratio", "ratio_low", "ratio_high"]
    for before, after in zip(then["results"], now["results"], strict=True):
        assert [after[key] for key in keys] == pytest.approx([before[key] for key in keys])


def test_a_checkout_on_windows_reads_the_same(folder):
    for file in [folder / "run.json", *folder.glob("*.jsonl")]:
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert RunFolder(folder).load() == RunFolder(FORMAT_1).load()


def replace_with(make):
    def damage(file):
        file.unlink()
        make(file)

    return damage


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("run.json", os.unlink, "run.json: missing"),
        ("run.json", lambda file: file.write_text('{"format": 2}'), "Upgrade torchmatrix"),
        ("run.json", lambda file: file.write_text("[" * 100_000), "run.json: damaged"),
        ("run.json", lambda file: os.truncate(file, 10**9), "not a run's file"),
        ("pilots.jsonl", lambda file: file.write_text("{\n{}\n"), "pilots.jsonl:1: damaged"),
        ("samples.jsonl", replace_with(os.mkfifo), "not a run's file"),
        ("samples.jsonl", replace_with(lambda file: file.symlink_to(file)), "not a run's file"),
        ("samples.jsonl", replace_with(lambda file: file.symlink_to("../own")), "leads out of"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(folder, name, damage, cause):
    damage(folder / name)
    with pytest.raises(UsageError, match=cause):
        RunFolder(folder).load()


def test_reporting_a_strangers_folder_writes_nothing_and_obeys_nothing(project, folder):
    data = stored()
    name = data["run"]["plan"]["rows"][1]["name"]
    hostile = "=1+1 \x1b]0;title\x07\x1b[2J<script>alert(1)</script> $(touch made) ../.."
    data["run"].update(reproduce=hostile, version=hostile)
    store(folder, json.loads(json.dumps(data).replace(json.dumps(name), json.dumps(hostile))))
    before = {file: file.stat().st_mtime_ns for file in project.path.rglob("*")}
    assert "\x1b" not in project.run("report", folder).text
    assert "\x1b" not in project.run("report", FORMAT_1, folder).text
    assert {file: file.stat().st_mtime_ns for file in project.path.rglob("*")} == before
    results = RunFolder(folder).load()
    shown = {kind.value: in_format(kind.value, summarise(results), results) for kind in Format}
    assert not any("\x1b" in text for text in shown.values())
    assert "<script>alert" not in shown["html"] + shown["junit"]
    assert ",=1+1" not in shown["csv"]


def replay(folder):
    source = RunFolder(folder)
    setup = replay_setup(source, source.load().run, Request(overrides={"engine": "venv"}))
    return "\n".join(preview.what_will_run(setup, source.run()))


def put(data, place, value):
    for key in place[:-1]:
        data = data[key]
    data[place[-1]] = value


ROW = ("run", "plan", "rows", 1)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ((*ROW, "python"), "3.11; touch made", "expected a Python version"),
        ((*ROW, "device"), "cuda:x", "expected auto, cpu"),
        ((*ROW, "env"), {"A=B": ""}, "not a variable's name"),
        ((*ROW, "builds"), ["../.."], "damaged"),
        (("run", "workloads", 1, "mounts"), ["../own"], "outside its project"),
        (("run", "workloads", 1, "target"), "/own.py", "outside its project"),
        (("run", "workloads", 0, "project"), "\0", "null character"),
        (("run", "workloads", 0, "params"), {"epochs": 0}, "damaged"),
        (("run", "host", "memory_bytes"), 2**1100, "damaged"),
        (("run", "environments", "torch2.7.1", "lock"), "x" * 300, "missing"),
        (("run", "workloads", 0, "target"), "os", "no built-in `os`"),
        (("run", "environments", "torch2.7.1", "lock"), "../own", "leads out of"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_from_refuses_what_no_matrix_file_could_say(folder, monkeypatch, place, value, cause):
    monkeypatch.chdir(folder / "project")
    data = stored()
    put(data, place, value)
    store(folder, data)
    with pytest.raises(UsageError, match=cause):
        replay(folder)


def test_from_cannot_be_made_to_promise_a_container(folder, monkeypatch):
    monkeypatch.chdir(folder / "project")
    data = stored()
    put(data, (*ROW, "interpreter"), "theirs/python")
    put(data, ("run", "environments", "torch2.7.1", "pulled"), "harmless:1")
    store(folder, data)
    assert "torch2.7.1, on this host and as you, with theirs/python:" in replay(folder)


ODD = st.sampled_from(
    [
        *[None, True, False, 0, 1, -1, 10**14, 10**400, 1e-9, 1e9, 1e308, -1e308, [], {}, [0]],
        *[float("nan"), float("inf"), "", " ", "\0", "x" * 5000, "{0}", "/", "auto", "cuda", "run"],
        *["crashed", "torch2.6.0", {"status": "oom", "message": ""}, [[1, 1e308]], {"": 1e308}],
    ]
)


def places(data):
    """Each field once, where a list repeats it."""
    every = {place[:n]: 0 for place in leaves(data) for n in range(2, len(place) + 1)}
    return [p for p in every if all(k < 2 for k in p if isinstance(k, int)) and len(p) < 7]


def reports_or_says_why(folder):
    with contextlib.suppress(TorchmatrixError):
        results = RunFolder(folder).load()
        summary = summarise(results)
        for kind in Format:
            assert in_format(kind.value, summary, results).encode()
        render(of_changes(compare_runs(results, RunFolder(FORMAT_1).load())))
        replay(folder)


def test_no_stored_value_gives_a_traceback(folder, monkeypatch):
    monkeypatch.chdir(folder / "project")
    whole = stored()
    for sample in whole["profiles"]:
        del sample["profile"]["operators"][3:]

    @settings(max_examples=200)
    @given(st.lists(st.tuples(st.sampled_from(places(whole)), ODD), min_size=1, max_size=2))
    def holds(edits):
        data = copy.deepcopy(whole)
        for place, value in edits:
            with contextlib.suppress(LookupError, TypeError):  # the first edit took it away
                put(data, place, copy.deepcopy(value))
        store(folder, data)
        reports_or_says_why(folder)

    holds()


@settings(max_examples=40)
@given(st.sampled_from(SERIES), st.lists(st.integers(0, 99), max_size=8), st.binary(max_size=3))
def test_no_choice_of_lines_gives_a_traceback(folder, name, chosen, end):
    shutil.copytree(FORMAT_1, folder, dirs_exist_ok=True)
    lines = (folder / f"{name}.jsonl").read_bytes().splitlines(keepends=True)
    (folder / f"{name}.jsonl").write_bytes(b"".join(lines[n % len(lines)] for n in chosen) + end)
    reports_or_says_why(folder)
