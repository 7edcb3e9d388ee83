"""Each kind of finding, from stand-in torch 2.6.0 to 2.7.1, and scripts on a real torch."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

HEAD = """import os, sys, time, warnings, torch
NEW = torch.__version__ == "2.7.1"
"""
SPIN = """
def spin(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
"""


def check(project, code, *flags, expect, env=None):
    project.write("train.py", HEAD + code)
    return project.run(
        "check", "train.py", "--from", "2.6.0", "--to", "2.7.1", *flags, expect=expect, env=env
    )


def findings(done, row="torch2.7.1"):
    return [(finding["kind"], finding["fails"]) for finding in done.results[row]["findings"]]


def test_an_unchanged_script_passes_and_says_what_was_not_tested(project):
    done = check(project, "print('loss:', torch.rand(), 'time:', time.time())", expect=0)
    assert done.stdout.startswith("PASS.") and findings(done) == []
    assert (
        "CUDA was not exercised" in done.text and "speed: the timed work takes under" in done.text
    )
    assert "Reproduce: torchmatrix check train.py --from 2.6.0 --to 2.7.1\n" in done.stdout


def test_a_crash_ends_the_check_and_names_the_warning_that_announced_it(project, tmp_path):
    code = (
        "(warnings.warn('int() will refuse this', FutureWarning) if not NEW else int('\\x1b[1mx'))"
    )
    step_summary = tmp_path / "step.md"
    done = check(
        project,
        code,
        "--junit",
        "out/junit.xml",
        expect=1,
        env={"GITHUB_STEP_SUMMARY": step_summary},
    )
    assert findings(done) == [("crash", True)] and done.lines() == []
    assert "train.py:3: ValueError" in done.text
    assert "announced it. FutureWarning at train.py:3: int() will refuse this" in done.text
    assert step_summary.read_text().startswith("### FAIL.")
    suite = ElementTree.parse(project.path / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")


def test_a_segmentation_fault_names_the_users_line(project):
    done = check(project, "NEW and os.kill(os.getpid(), 11)", expect=1)
    assert "train.py:3: killed by signal 11" in done.text


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('loss:', torch.rand() * (1.01 if NEW else 1))", [("numbers", True)]),
        ("NEW and torch.rand(); print('loss:', torch.rand())", [("random-stream", False)]),
        (
            "torch.manual_seed(1); NEW and torch.rand(); print('x:', torch.rand())",
            [("random-stream", True)],  # five seeds do not show it to be harmless
        ),
        ("torch.manual_seed(time.time_ns()); torch.rand(); print('x: 1')", []),
        (
            "print('sum:', 2 if NEW else 1); NEW and torch.rand(); print('x:', torch.rand())",
            [("numbers", True), ("random-stream", False)],
        ),
        ("data = b'x' * (150_000_000 if NEW else 1)", [("memory", True)]),
        ("NEW and warnings.warn('odd')", [("warning", False)]),
        ("warnings.warn(f'odd at /build/{NEW}.cpp:{torch.__version__}')", []),
        (
            "warnings.filterwarnings('ignore'); NEW and warnings.warn('old', DeprecationWarning)",
            [("warning", False)],
        ),
    ],
)
def test_findings(project, code, expected):
    done = check(project, code, "--repeats", "5", expect=None)
    assert [f for f in findings(done) if f[0] != "speed"] == expected
    assert done.status == 1 or not any(fails for _, fails in expected)


def test_a_slowdown_fails_and_points_to_explain(project):
    done = check(project, SPIN + "spin(0.3 if NEW else 0.1)", expect=1)
    assert findings(done) == [("speed", True)]
    assert "torchmatrix explain train.py --from 2.6.0 --to 2.7.1" in done.stdout


def test_too_few_rounds_are_inconclusive_and_say_how_many_it_takes(project):
    done = check(project, SPIN + "spin(0.4 if NEW else 0.1)", "--repeats", "2", expect=3)
    assert done.summary["verdict"] == "inconclusive" and "rounds in all" in done.text


def test_deprecations_in_the_baseline_are_shown_and_new_warnings_can_fail(project):
    project.write(
        "train.py",
        HEAD + "warnings.warn('gone soon', DeprecationWarning); NEW and warnings.warn('odd')",
    )
    project.matrix(
        environments=[{"torch": ["2.6.0", "2.7.1"]}],
        workloads=["train.py"],
        gate={"warnings": "fail"},
    )
    done = project.run("check", expect=1)
    assert "already deprecated: DeprecationWarning at train.py:3 (hidden by default)" in done.text
    assert "its results: no printed number, file, tensor or value was seen" in done.text


def test_a_check_never_passes_on_what_it_did_not_test(project):
    broken = check(project, "assert NEW", expect=4).text
    assert "baseline torch2.6.0 does not work" in broken and "`--with`" not in broken
    assert "`--with`" in check(project, "import undeclared", expect=4).text
    assert "no candidate" in project.run("check", "train.py", expect=2).text
    project.write("train.py", "print('x: 1')")
    project.matrix(environments=[{"torch": "2.6.0", "cuda": [12.4, 12.6]}], workloads=["train.py"])
    assert "--device cpu" in project.run("check", expect=2).text
    assert "no candidate" in project.run("check", "--device", "cpu", "--control", expect=2).text
    done = project.run("check", "train.py", "--from", "2.6.0", "--to", "2.9.1", expect=4)
    assert done.summary["verdict"] == "inconclusive"


def test_candidates_keep_the_current_packages_where_they_can(project, own_index, tmp_path):
    own_index.add("sympy", "1.0")
    own_index.add("sympy", "2.0")
    own_index.add("unlisted", "1.0", under="elsewhere")
    own_index.add_torch("2.7.1", requires=["sympy>=2"])
    uv, env = find_uv_bin(), tmp_path / "mine"
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, env], check=True)
    indexes = [
        "--default-index",
        f"{own_index.url}/simple",
        "--index",
        f"{own_index.url}/elsewhere",
    ]
    wanted = ["torch==2.6.0", "helper==1.0", "sympy==1.0", "unlisted"]
    subprocess.run([uv, "pip", "install", "-qn", "-p", env, *indexes, *wanted], check=True)
    project.write("train.py", "import helper, torch; print('helper:', helper.__version__)")
    done = project.run("check", "train.py", "--to", "2.7.1", env={"VIRTUAL_ENV": env})
    assert done.results["torch2.7.1"]["metrics"] == {"helper": 1.0}
    assert "had to move: sympy 1.0 -> 2.0 and unlisted 1.0 -> none" in done.text
    project.write("train.py", "import unlisted")
    done = project.run("check", "train.py", "--to", "2.7.1", env={"VIRTUAL_ENV": env}, expect=4)
    assert "unlisted could not be installed" in done.text


def test_a_script_runs_unmodified(project):
    project.write("tools/json_helper.py", "FACTOR = 3")
    project.write("small.txt", "2")
    project.write("big/data.txt", "5")
    project.write(".gitignore", "big/\n")
    project.write(
        "tools/train.py",
        """
        import os, sys
        os.environ["EARLY"] = str("torch" in sys.modules)
        import torch
        from json_helper import FACTOR
        assert __name__ == "__main__" and sys.argv[1:] == ["--lr", "a b"] and not sys.stdin.read()
        assert os.environ["EARLY"] == "False" and not os.path.exists("weights.pt")
        open("weights.pt", "w").close()
        print("product:", FACTOR * int(open("small.txt").read()) * int(open("big/data.txt").read()))
        sys.exit(0)
        """,
    )
    command = ["check", "tools/train.py", "--from", "2.6.0", "--to", "2.7.1", "--max-steps", "3"]
    done = project.run(*command, "--mount", "big", "--", "--lr", "a b")
    assert done.results["torch2.7.1"]["metrics"] == {"product": 30}
    assert "`max_steps` had no effect" in done.text and not (project.path / "weights.pt").exists()


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_real_training_with_workers_is_cut_short(project, real_torch, start_method):
    project.write(
        "train.py",
        f"""
        import torch

        class Points(torch.utils.data.Dataset):
            def __len__(self):
                return 64

            def __getitem__(self, index):
                return torch.full((4,), index / 64)

        if __name__ == "__main__":
            torch.set_num_threads(2)
            print("own:", torch.get_num_threads())
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            loader = torch.utils.data.DataLoader(
                Points(), 8, num_workers=1, multiprocessing_context="{start_method}"
            )
            while True:
                for step, batch in enumerate(loader):
                    print("step:", step)
                    model(batch).square().mean().backward()
                    optimizer.step()
        """,
    )
    workload = {"script": "train.py", "max_steps": 4}
    project.matrix(
        environments=[{"name": "a", "interpreter": real_torch}], workloads=[workload], repeats=1
    )
    assert project.run("run").results["a"]["metrics"] == {"own": 2, "step": 3}


def test_a_tutorial_never_fails_against_its_own_environment(project, real_torch, mnist):
    project.write("train.py", (Path(__file__).parent / "tutorials/two_layer.py").read_text())
    command = ["check", "train.py", "--from", real_torch, "--to", real_torch]
    command += ["--repeats", "1"]
    twin = project.run(*command, "--", mnist, expect=(0, 3)).summary["results"][1]
    assert (
        twin["findings"] == []
        and "Loss" in twin["metrics"]
        and "elapsed_time" not in twin["metrics"]
    )
    assert not (project.path / "weights.pth").exists()


def test_a_declared_metric_that_never_matches_is_said_at_once_and_ends_the_rounds(project):
    project.write("train.py", "print('loss: 1')")
    workload = {"script": "train.py", "metrics": {"accuracy": r"acc (\S+)"}}
    project.matrix(environments={"torch": ["2.6.0", "2.7.1"]}, workloads=[workload], max_time="1h")
    done = project.run("check", expect=3)
    assert done.stderr.index("no output matches the metric accuracy") < done.stderr.index("rounds")
    assert done.results["torch2.7.1"]["n"] == 5


def test_a_secret_argument_is_never_run_in_its_hidden_form(project):
    done = check(project, "print('x: 1')", "--repeats", "3", "--", "ftp://me:pw@host/", expect=0)
    for again in (["--resume"], ["--from", done.folder, "--yes"]):
        assert "held a secret, which is not stored" in project.run("run", *again, expect=2).text
