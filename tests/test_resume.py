"""Going on with a run, making it again, and comparing two."""

import json
import math
import os
import shutil
import subprocess
import sys

import pytest
from support.cli import Project
from support.docker_daemon import BASE
from support.faults import FORMAT_1, Trial

from torchmatrix.analysis.across import compare_runs
from torchmatrix.basics import locking
from torchmatrix.plan.rows import NO_GPU
from torchmatrix.records.store import RunFolder, Stored


@pytest.fixture
def trial(project):
    return Trial(project)


def edit_run(folder, change):
    run = json.loads((folder / "run.json").read_text())
    change(run)
    (folder / "run.json").write_text(json.dumps(run))


def test_the_latest_run_is_resumed_and_reported(trial):
    trial.project.run("run", "--repeats", 1)
    later = trial.project.run("run", "--repeats", 2, "--seed", 5)
    resumed = trial.project.run("run", "--resume", "--repeats", 3)
    assert resumed.folder == later.folder
    assert [line["seed"] for line in resumed.lines()] == [6, 6, 7, 7, 8, 8]
    assert "however often they were looked at" in resumed.summary["method"]
    assert json.loads(trial.project.run("report", "--format", "json").stdout) == resumed.summary


def test_digests_of_another_version_are_not_mixed_with_new_ones(trial):
    trial.run()
    edit_run(trial.out, lambda run: run.update(digests="other"))
    assert "digests tensors in another way" in trial.run("--resume", expect=2).text


def test_what_has_changed_is_refused_by_name(trial):
    trial.run()
    stored = {name: (trial.out / name).read_text() for name in ("run.json", "samples.jsonl")}
    script = (trial.project.path / "work.sh").read_text()

    def refusal(*args):
        text = trial.run("--resume", *args, expect=2).text
        assert (trial.out / "samples.jsonl").read_text() == stored["samples.jsonl"]
        return text

    trial.project.write("work.sh", "true")
    trial.declare({"interpreter": sys.executable, "threads": 7})
    assert (
        "the row a has changed, the row b has changed, `seed` has changed and work.sh"
        in refusal("--seed", 1)
    )
    assert (trial.out / "run.json").read_text() == stored["run.json"]
    trial.project.write("work.sh", script)
    trial.declare()
    edit_run(trial.out, lambda run: run["host"].update(driver="550.54"))
    assert "the driver was 550.54, and is none" in refusal()
    (trial.out / "run.json").write_text(stored["run.json"])
    edit_run(trial.out, lambda run: run["environments"]["b"]["probe"].update(python="3.8.0"))
    assert "b has changed (Python 3.8.0 ->" in refusal()
    assert RunFolder(trial.out).load().run.finished


def test_a_folder_is_never_overwritten_and_a_run_never_becomes_a_check(trial):
    assert "there is no run to resume" in trial.project.run("run", "--resume", expect=2).text
    assert "other files in it" in trial.project.run("run", "--out", "control", expect=2).text
    trial.run("--repeats", 1)
    assert "Pass --resume" in trial.run(expect=2).text
    refused = trial.project.run("check", "--resume", "--out", trial.out, expect=2)
    assert "was made by `run`" in refused.text


def test_awkward_text_is_stored_and_secrets_are_not(trial):
    env = {
        "API_TOKEN": "hunter2-hunter2",
        "MAX_TOKENS": "131072",
        "URL": "http://h/?token=t0ps3cret",
    }
    workload = {"name": "測" * 70, "command": ["sh", "-c", "env", "--pad_token=x"]}
    rows = [{"name": "../" + "行" * 70}, {"name": "$(touch made); `b`"}]
    trial.declare(
        {"interpreter": sys.executable, "env": env},
        environments=rows,
        workloads=workload,
        repeats=1,
    )
    (trial.project.path / os.fsdecode(b"caf\xe9.txt")).touch()
    trial.run()
    trial.run("--resume", "--repeats", 2)
    run = RunFolder(trial.out).load().run
    assert (
        run.plan.rows[0].env["MAX_TOKENS"] == "131072" and "--pad_token=x" in run.workloads[0].args
    )
    stored = "".join(file.read_text() for file in trial.out.rglob("*") if file.is_file())
    assert "hunter2" not in stored and "t0ps3cret" not in stored
    assert len(list(trial.out.glob("logs/*.log"))) == 4
    assert not list(trial.project.path.rglob("made"))


@pytest.fixture
def earlier(trial, own_index, tmp_path):
    """A run that locked helper 2.0. Since then 3.0 has come out, and the cache has gone."""
    trial.declare({"packages": ["helper"], "env": {"HF_TOKEN": None}})
    trial.out = trial.run().folder.rename(trial.project.path / "earlier")
    own_index.add("helper", "3.0")
    trial.project.env.update(TORCHMATRIX_CACHE=tmp_path / "another cache")
    (trial.project.path / "matrix.yaml").unlink()
    source, trial.out = trial.out, trial.project.path / "out"
    return source


def test_from_shows_what_it_would_do_and_asks(trial, earlier, own_index):
    own_index.requests.clear()
    done = trial.run("--from", earlier, expect=2)
    for shown in ("b, on this host and as you", "installs helper==2.0", "work.sh", "pass --yes"):
        assert shown in done.text
    assert "passes on your HF_TOKEN" in done.text
    assert not own_index.requests and not trial.out.exists()


def test_from_hides_nothing_that_a_strangers_folder_would_do(trial, earlier, tmp_path):
    def tamper(run):
        run["plan"]["rows"][0]["index"] = "http://${MY_TOKEN}@127.0.0.1:9/simple"
        run["plan"]["rows"][0]["env"]["A"] = "\x1b]unseen\x07"
        run["workloads"][0]["args"].append("x?token=$(also-runs)")

    edit_run(earlier, tamper)
    (tmp_path / "private").mkdir()
    (trial.project.path / "data").symlink_to(tmp_path / "private")
    text = trial.run("--from", earlier, expect=2).text
    assert f"gives it your {tmp_path / 'private'}, through the link data" in text
    for shown in ("passes on your MY_TOKEN", r"A=\x1b]unseen\x07", "$(also-runs)"):
        assert shown in text


def test_from_does_not_pass_off_the_earlier_host_as_this_one(trial, earlier):
    def as_if_skipped(run):
        run["plan"]["rows"][1]["skip"] = NO_GPU
        run["plan"]["notes"] = ["No Docker daemon is running."]

    edit_run(earlier, as_if_skipped)
    done = trial.run("--from", earlier, "--yes")
    assert "did not run in the earlier run" in done.results["b"]["reason"]
    assert "In the earlier run: No Docker daemon is running." in done.summary["notes"]


def test_a_local_package_that_was_edited_is_not_resumed(trial, own_index, tmp_path):
    own_index.add("mine", "1.0")
    wheel = next((tmp_path / "index").rglob("mine-1.0*.whl"))
    source = Project(tmp_path / "mine", {})
    pyproject = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    source.write("pyproject.toml", pyproject)
    source.write(
        "backend.py",
        f"""
        import shutil
        def build_wheel(folder, *_, **__):
            shutil.copy({str(wheel)!r}, folder)
            return {wheel.name!r}
        """,
    )
    source.write("mine.py", "speed = 1")
    trial.declare({"packages": [source.path]}, repeats=1)
    trial.run()
    source.write("mine.py", "speed = 2")
    assert "the code of mine has changed in a" in trial.run("--resume", expect=2).text


def test_from_installs_the_same_locks_elsewhere_and_says_what_differs(trial, earlier, tmp_path):
    elsewhere = Project(tmp_path / "elsewhere", trial.project.env)
    shutil.copytree(trial.project.path, elsewhere.path, dirs_exist_ok=True)
    shutil.rmtree(trial.project.path)
    edit_run(elsewhere.path / "earlier", lambda run: run["host"].update(cpu="Pentium"))
    done = elsewhere.run("run", "--from", "earlier", "--yes")
    lock = (done.folder / "locks/b.txt").read_text()
    assert lock == (elsewhere.path / "earlier/locks/b.txt").read_text() and "--hash=sha256" in lock
    assert RunFolder(done.folder).load().run.environments["b"].probe.packages["helper"] == "2.0"
    assert "CPU: Pentium (" in done.text and "ratio to baseline" in done.text


def test_from_refuses_another_file_and_keeps_its_locks_for_resume(trial, earlier, own_index):
    own_index.add("helper", "2.0", code="changed = True")
    done = trial.run("--from", earlier, "--yes", expect=4)
    assert "Hash mismatch" in done.results["b"]["reason"]
    own_index.add("helper", "2.0")
    trial.assert_resumes()
    assert "helper==2.0" in (trial.out / "locks/b.txt").read_text()


def test_from_keeps_its_locks_when_killed_before_installing(trial, earlier):
    with locking.device("CPU"):
        process = trial.start("--from", earlier, "--yes")
        assert any("waiting" in line for line in iter(process.stderr.readline, ""))
        process.kill()
        trial.project.finish(process, -9)
    trial.assert_resumes()
    assert "helper==2.0" in (trial.out / "locks/b.txt").read_text()


def test_from_pulls_the_same_digest_after_the_tag_has_moved(project, daemon, registry):
    api, repository = daemon.client.api, f"{registry.address}/moving"

    def publish(edition):
        container = api.create_container(BASE, "true")
        api.commit(container, repository, "latest", changes=f"ENV EDITION={edition}")
        api.remove_container(container)
        assert "error" not in api.push(repository, "latest")

    trial = Trial(project, daemon)
    trial.inject("echo edition: $EDITION")
    trial.declare({"image": repository}, repeats=1)
    publish(1)
    first = project.run("run").folder
    api.remove_image(repository)
    publish(2)
    done = trial.run("--from", first, "--yes")
    assert f"in a container of {repository}@sha256:" in done.text
    assert done.results["b"]["metrics"]["edition"] == 1


def test_two_runs_are_compared_as_weaker_evidence(trial):
    first = trial.project.run("run").folder
    trial.declare({"interpreter": sys.executable, "params": {"size": 2}}, schedule="whole")
    second = trial.project.run("run").folder
    text = trial.project.run("report", first, second / "run.json").text
    for shown in ("Weaker evidence", "schedule: turns -> whole", "b: size none -> 2"):
        assert shown in text
    edit_run(second, lambda run: run["workloads"][0].update(name="other"))
    (second / "samples.jsonl").unlink()
    assert "in common" in trial.project.run("report", first, second, expect=2).text


def test_a_row_that_broke_between_two_runs_is_named_and_not_called_the_same(trial):
    first = trial.project.run("run", "--repeats", 4).folder
    trial.inject("echo gone wrong >&2; exit 3", round=4, row="b")
    second = trial.project.run("run", "--repeats", 4, expect=4).folder
    assert (
        "b, on work: ok -> crashed (gone wrong" in trial.project.run("report", first, second).text
    )
    changes = json.loads(trial.project.run("report", first, second, "--format", "json").stdout)
    assert [change["environment"] for change in changes["changes"]] == ["a"]
    assert "did not run" in (second / "report.html").read_text().partition("</header>")[0]


@pytest.mark.parametrize(
    ("factors", "noise", "speeds", "ratio"),
    [
        ((1, 1), 0.002, ["same", "same"], "holds"),
        ((2, 2), 0.002, ["slower", "slower"], "holds"),
        ((1, 0.8), 0.002, ["same", "faster"], "changed"),
        ((1, 1), 0.3, ["unclear", "unclear"], "unclear"),
    ],
)
def test_whether_a_ratio_holds(factors, noise, speeds, ratio):
    stored = RunFolder(FORMAT_1).load()
    rows, workload = [row.name for row in stored.run.plan.rows], stored.run.workloads[0].name

    def timed(factors):
        samples = [
            stored.samples[0].but(
                workload=workload,
                environment=row,
                round=number,
                seconds=factor * (1 + place) * math.exp(noise * math.sin(number * (place + 1))),
            )
            for number in range(1, 9)
            for place, (row, factor) in enumerate(zip(rows, factors, strict=True))
        ]
        return Stored(stored.run, [], samples, [])

    changes = compare_runs(timed((1, 1)), timed(factors)).changes
    assert [change.time.speed for change in changes] == speeds
    assert [change.time.ratio for change in changes] == pytest.approx(factors)
    assert [change.ratio_holds for change in changes] == [None, ratio]


@pytest.mark.parametrize("ignored", ["", "*.txt"])
def test_output_that_is_redirected_into_the_project_does_not_stop_a_resume(project, ignored):
    project.write(".gitignore", ignored)
    project.write("train.py", "print(1)")
    project.matrix(environments={"torch": "2.6.0"}, workloads="train.py", repeats=1)
    command = f"{sys.executable} -m torchmatrix run"
    for ending in ("> out.txt 2>&1", "--resume --repeats 2 >> out.txt", "--resume | tee b.txt"):
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", f"{command} {ending}"], cwd=project.path, check=True
        )
    assert len(project.run("run", "--resume").lines()) == 2
