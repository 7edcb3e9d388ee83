"""Rounds in the jobs of a real Slurm."""

import contextlib
import json
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from support import need, wait_until
from support.docker_daemon import BASE
from support.nvml import with_gpus
from support.services import QUICK_SIF, Slurm

from torchmatrix.basics.errors import UsageError
from torchmatrix.config.load import load

# A round waits while `gates/<its number>` exists, and says so with `gates/<its number>.reached`.
GATED = """
    import os, time
    gate = os.path.join(os.environ["GATES"], os.environ["TORCHMATRIX_SEED"])
    while os.path.exists(gate):
        open(gate + ".reached", "w").close()
        time.sleep(0.05)
    print("x: 1")
"""


@pytest.fixture(scope="module")
def slurm():
    with contextlib.closing(Slurm()) as cluster:
        yield cluster


@pytest.fixture
def gates(slurm, project, tmp_path):
    project.env.update(slurm.variables, TORCHMATRIX_WRITABLE=tmp_path / "gates")
    project.write("work.py", GATED)
    (tmp_path / "gates").mkdir()
    yield tmp_path / "gates"
    assert not slurm.cancel_all()


def write_matrix(project, gates, rows=({"name": "a"}, {"name": "b"}), slurm=None, **keys):
    project.matrix(
        **{"engine": "venv", "workloads": ["work.py"], "repeats": 3, **keys},
        environments=list(rows),
        defaults={"env": {"GATES": gates}},
        slurm={"gpus": 0, "cpus": 2, "time": "5m", **(slurm or {})},
    )


def start_and_hold(project, gates, round_number):
    gate = gates / str(round_number)
    gate.touch()
    runner = project.start("run", "--out", "out")
    reached = Path(f"{gate}.reached")
    wait_until(lambda: reached.exists() or runner.poll() is not None, "the round", 120)
    return runner, gate


def rounds_of(done):
    return Counter(sample["round"] for sample in done.lines())


def test_jobs_in_apptainer_give_every_round_although_one_is_cancelled(
    slurm, daemon, project, gates
):
    need(shutil.which("apptainer"), "apptainer")
    project.env.update(QUICK_SIF, DOCKER_HOST=daemon.host)
    project.write("work.py", "import helper, time\ntime.sleep(0.3)\nprint('x: 1')")
    rows = [{"name": f"v{n}", "base": BASE, "packages": f"helper=={n}.0"} for n in (1, 2)]
    write_matrix(project, gates, rows, engine="auto", repeats=7)
    runner = project.start("run", "--out", "out")
    samples = project.path / "out/samples.jsonl"

    def is_midway():
        return runner.poll() is not None or (
            samples.exists() and samples.read_text().count("\n") > 2
        )

    wait_until(is_midway, "a second round", 200)
    cancelled, _ = slurm.jobs()
    slurm.ask("scancel", cancelled)
    done = project.finish(runner)

    assert rounds_of(done) == dict.fromkeys(range(1, 8), 2)
    assert {(s["status"], s["node"]) for s in done.lines()} == {("ok", "node1")}
    assert f"job {cancelled} ended early" in done.text
    assert "Apptainer" in done.summary["method"]
    run = json.loads((done.folder / "run.json").read_text())
    assert run["environments"]["v2"]["probe"]["packages"] == {"helper": "2.0"}
    assert len(list(done.folder.glob("logs/slurm-*.log"))) >= 4


def test_ctrl_c_cancels_the_jobs_and_keeps_their_rounds(slurm, project, gates):
    write_matrix(project, gates)
    runner, gate = start_and_hold(project, gates, 2)
    runner.send_signal(signal.SIGINT)
    done = project.finish(runner, expect=130)
    wait_until(lambda: not slurm.jobs(), "the jobs to be cancelled")
    assert rounds_of(done)[1] == 2

    gate.unlink()
    done = project.run("run", "--out", "out", "--resume")
    assert rounds_of(done) == {1: 2, 2: 2, 3: 2}
    assert {sample["status"] for sample in done.lines()} == {"ok"}


def test_jobs_go_on_without_the_login_shell_and_resume_collects_them(slurm, project, gates):
    write_matrix(project, gates)
    runner, gate = start_and_hold(project, gates, 2)
    runner.send_signal(signal.SIGHUP)
    project.finish(runner, expect=130)
    assert slurm.jobs()

    resumed = project.start("run", "--out", "out", "--resume")
    gate.unlink()
    done = project.finish(resumed)
    assert rounds_of(done) == {1: 2, 2: 2, 3: 2}
    assert "submitted" not in done.stderr
    assert json.loads((done.folder / "run.json").read_text())["environments"]["a"]["probe"]


def test_a_round_that_slurm_suspended_is_taken_again(slurm, project, gates):
    write_matrix(project, gates, repeats=2, workloads=[{"script": "work.py"}])
    project.write("work.py", f"{GATED}\n    print('held:', int(os.path.exists(gate + '.reached')))")
    runner, gate = start_and_hold(project, gates, 2)
    (job,) = slurm.jobs()
    slurm.ask("scontrol", "suspend", job)
    slurm.ask("scontrol", "resume", job)
    wait_until(lambda: slurm.jobs("RUNNING"), "the job to go on")
    gate.unlink()
    done = project.finish(runner)
    assert (done.folder / f"logs/slurm-{job}.log").read_text().count("round 2 done") == 2
    assert rounds_of(done) == {1: 2, 2: 2}


def test_the_jobs_gpus_count_and_not_the_login_nodes(slurm, project, gates, tmp_path):
    node = tmp_path / "node-gpus"
    node.write_text("A100")
    project.env.update(with_gpus(in_job=node))
    write_matrix(project, gates, slurm={"gpus": 1})
    runner, gate = start_and_hold(project, gates, 1)
    node.write_text("H100")
    gate.unlink()
    done = project.finish(runner)

    hardware = {sample["round"]: sample["hardware"] for sample in done.lines()}
    assert hardware == {1: "A100", 2: "H100", 3: "H100"}
    assert done.results["b"]["mean_s"] is None
    assert done.results["b"]["mean_s_by_hardware"].keys() == {"A100", "H100"}
    assert done.results["b"]["ratio"]
    assert done.summary["environments"][0]["ran"].endswith("on A100 and H100")
    run = json.loads((done.folder / "run.json").read_text())
    assert run["environments"]["a"]["probe"]["device"] == "cuda"
    assert run["host"]["gpus"][0]["name"] == "A100"


def test_a_job_without_its_gpu_never_falls_to_the_cpu(project, gates, tmp_path):
    (tmp_path / "node-gpus").write_text("")
    project.env.update(with_gpus(in_job=tmp_path / "node-gpus"))
    write_matrix(project, gates, slurm={"gpus": 1})
    done = project.run("run", expect=4)
    assert "3 times in a row" in done.text
    assert "the job got no usable GPU" in done.text
    assert not done.lines()


def test_explain_gives_a_verdict_and_a_row_that_fails_its_probe_stays_out(
    project, gates, own_index
):
    own_index.add_torch("2.3.1", "cpu", really="cu121")
    project.write("work.py", "import torch\nprint('x: 1')")
    rows = [
        {"name": "a", "torch": "2.6.0"},
        {"name": "b", "torch": "2.7.1"},
        {"name": "false", "torch": "2.3.1", "wheel": "cpu"},
    ]
    write_matrix(project, gates, rows, repeats="auto", max_time="2s")
    done = project.run("explain", expect=(1, 4))
    assert done.results["false"]["status"] == "build-failed"
    assert "its label is false" in done.text
    assert done.results["a"]["n"] == done.results["b"]["n"] >= 1
    assert {sample["environment"] for sample in done.lines("profiles")} == {"a", "b"}


def test_later_jobs_warm_up_and_no_variable_overrides_the_file(project, gates):
    project.env.update(SBATCH_JOB_NAME="mine", SBATCH_PARTITION="absent", SBATCH_EXPORT="NONE")
    workloads = {"command": ["sh", "-c", "echo $TORCHMATRIX_SEED >> $GATES/seeds"]}
    write_matrix(
        project, gates, [{"name": "a"}], {"partition": "main", "jobs": 1}, workloads=workloads
    )
    done = project.run("run")
    assert (gates / "seeds").read_text().split() == ["1", "1", "1", "2", "3"]
    assert rounds_of(done) == {1: 1, 2: 1, 3: 1} and len(done.lines("pilots")) == 1


def test_a_refused_job_shows_slurms_reason(project, gates):
    write_matrix(project, gates, slurm={"partition": "absent"})
    assert "invalid partition" in project.run("run", expect=4).text.lower()


def test_a_waiting_job_says_why(slurm, project, gates):
    write_matrix(project, gates, slurm={"partition": "closed"})
    runner = project.start("run")
    assert any("waiting in the queue (PartitionDown)" in line for line in runner.stderr)
    runner.send_signal(signal.SIGINT)
    project.finish(runner, expect=130)


def test_the_plan_keeps_cuda_rows_apart_on_a_login_node_without_a_gpu(project):
    rows = [{"torch": "2.6.0", "cuda": ["11.8", "12.4"]}]
    project.matrix(environments=rows, engine="venv", slurm={})
    text = project.run("plan").text
    assert "cu118" in text and "cu124" in text and "Slurm" in text
    assert "cannot run" not in text and "not be exercised" not in text
    assert "cannot use Docker" in project.run("plan", "--engine", "docker", expect=2).text


def settings_of(project, text):
    file = project.write("matrix.yaml", f"environments: [{{torch: 2.6.0}}]\nslurm: {text}")
    return load(file, project.path).settings.slurm


def test_the_keys_become_sbatch_options(project):
    slurm = settings_of(
        project,
        "{partition: gpu, gpus: 'a100:1', memory: 16GB, time: '1-02:00:00', "
        "options: {account: lab, exclusive: , mail_type: END}}",
    )
    assert slurm.time == 26 * 3600
    common = {"partition": "gpu", "cpus-per-task": "4", "mem": "16G"}
    common.update({"account": "lab", "exclusive": True, "mail-type": "END"})
    assert slurm.sbatch_options(on_gpu=True) == {**common, "gres": "gpu:a100:1"}
    assert slurm.sbatch_options(on_gpu=False) == common
    assert "gres" not in settings_of(project, "{options: {gpus: 1}}").sbatch_options(on_gpu=True)
    assert type(slurm).model_validate_json(slurm.model_dump_json()) == slurm


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{time: 30}", "has no unit"),
        ("{gpus: many}", "such as a100:1"),
        ("{memory: 16}", "such as 16G"),
        ("{options: {time: 5}}", "set this as `time`"),
        ("{options: {array: 1-5}}", "Leave it out"),
        ("{options: {A: lab}}", "long name"),
        ('{options: {account: "a\\nb"}}', "one line"),
        ("{partion: gpu}", "Did you mean `partition`"),
    ],
)
def test_a_bad_key_gets_its_line_and_what_to_write(project, text, problem):
    with pytest.raises(UsageError, match=f"matrix.yaml:2.*{problem}"):
        settings_of(project, text)


def test_a_resumed_run_gives_the_jobs_the_real_arguments(project, gates):
    project.write("work.py", "import sys; print('length:', len(sys.argv[1]))")
    url = "ftp://me:a-long-password@host/"
    write_matrix(project, gates, workloads=[{"script": "work.py", "args": [url]}], repeats=1)
    project.run("run", "--out", "out")
    done = project.run("run", "--out", "out", "--resume", "--repeats", "2")
    assert [sample["metrics"]["length"] for sample in done.lines()] == [len(url)] * 4
