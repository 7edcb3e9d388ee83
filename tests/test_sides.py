"""A repository as it is: its lock, its own package, its commits, and any package under test."""

import os
import sys

import pytest
from support import docker_daemon

from torchmatrix.basics.errors import UsageError
from torchmatrix.workflow.named_sides import SideNamer

UNTIMED = ["--gate", "speed=off"]
BREAKS = "assert torch.__version__ == '2.6.0' and helper.__version__ == '1.0', 'too new'"


def differences(done):
    return done.summary["environments"][1]["differences"]


def finding(done):
    return done.summary["results"][1]["findings"][0]["message"]


def test_a_project_that_pins_torch_is_checked_and_left_as_it_is(repository):
    command = ["uv", "run", "python", "-m", "pkg.train"]
    repository.commit()
    done = repository.run("check", "--to", "2.7.1", *UNTIMED, "--", *command)
    assert differences(done) == ["torch 2.6.0 -> 2.7.1"]
    assert "torch2.7.1 overrides the torch==2.6.0 that the project would install" in done.text
    assert done.results["torch2.7.1"]["computed"]["outcome"] == "identical"
    assert repository.git("status", "--porcelain", "--ignored") == "!! results/"
    repository.trains(BREAKS)
    done = repository.run("check", "--to", "2.7.1", "--", *command, expect=1)
    assert (
        finding(done)
        == "src/pkg/train.py:4: AssertionError: too new. Suspect: torch 2.6.0 -> 2.7.1"
    )


def test_it_works_in_docker(repository, daemon):
    repository.trains(BREAKS)
    rows = [{"project": "uv.lock"}, {"project": "uv.lock", "torch": "2.7.1"}]
    repository.project.matrix(
        environments=rows, defaults={"base": docker_daemon.BASE}, workloads=[{"command": "train"}]
    )
    done = repository.run("check", "--engine", "docker", expect=1, env={"DOCKER_HOST": daemon.host})
    assert finding(done).startswith("src/pkg/train.py:4: AssertionError: too new")


def test_an_environment_with_the_project_installed_is_the_baseline(repository):
    repository.trains(BREAKS)
    repository.uv("sync", "--python", sys.executable)
    (repository.path / "left-by-the-build").unlink()
    repository.commit()
    env = {"VIRTUAL_ENV": repository.path / ".venv"}
    for side, moved in (("2.7.1", "torch 2.6.0 -> 2.7.1"), ("helper==2.0", "helper 1.0 -> 2.0")):
        done = repository.run("check", "--to", side, "--", "train", expect=1, env=env)
        assert differences(done) == [moved] and finding(done).startswith("src/pkg/train.py:4:")
    assert repository.git("status", "--porcelain", "--ignored") == "!! .venv/\n!! results/"


def test_packages_move_together_and_extras_come_when_asked_for(repository):
    repository.write("tools/plot.py", "import plotter, pkg.train; open('../uv.lock'); print(0.5)")
    repository.project.path /= "tools"
    command = ["check", "plot.py", "--to", "2.7.1 helper==2.0", *UNTIMED]
    assert "No module named 'plotter'" in repository.run(*command, expect=4).text
    done = repository.run(*command, "--extra", "plots")
    assert list(done.results) == ["current", "torch2.7.1-helper2.0"]
    assert differences(done) == ["torch 2.6.0 -> 2.7.1", "helper 1.0 -> 2.0"]


@pytest.mark.parametrize("form", ["pyproject.toml", "requirements.txt", "pylock.toml"])
def test_other_files_that_name_packages(repository, form):
    if form != "pyproject.toml":
        repository.uv("export", "-o", form, "--no-emit-project")
    (repository.path / "uv.lock").unlink()
    repository.pins(*["torch==2.6.0", "helper<2"] * (form == "pyproject.toml"), locks=False)
    done = repository.run("check", "--to", "2.7.1", *UNTIMED, "--", "train")
    assert differences(done) == ["torch 2.6.0 -> 2.7.1"]
    assert "helper==1.0" in (done.folder / "locks/torch2.7.1.txt").read_text()


def test_each_commit_has_its_own_code_and_lock_and_bisect_finds_the_one_to_blame(repository):
    first = repository.commit()
    repository.git("switch", "-qc", "bump")
    repository.trains("print('loss:', torch.rand() * float(helper.__version__))")
    repository.commit()
    repository.pins("torch==2.6.0", "helper==2.0")
    culprit = repository.commit()
    repository.write("README.md", "Words.")
    last = repository.commit()
    repository.trains("raise SystemExit('not committed')")
    sides = ["--from", "main", "--to", "HEAD"]
    done = repository.run("check", *sides, *UNTIMED, "--", "train", expect=1)
    assert [row["commit"] for row in done.summary["environments"]] == [first, last]
    assert "helper 1.0 -> 2.0" in differences(done) and "loss went from" in finding(done)
    assert "HEAD is checked as it was committed" in done.text
    found = repository.run("bisect", *sides, "--", "train").stdout.splitlines()[-1]
    assert found == f"The first commit that shows it is {culprit[:12]}"


def test_a_lock_file_is_a_side_and_a_stale_lock_is_not_trusted(repository, tmp_path):
    (old := tmp_path / "old.lock").write_text((repository.path / "uv.lock").read_text())
    repository.pins("torch==2.6.0", "helper==2.0", locks=False)
    done = repository.run("check", "--from", old, "--to", ".", *UNTIMED, "--", "train")
    assert differences(done) == ["helper 1.0 -> 2.0"]
    assert "uv.lock is behind pyproject.toml, so these were taken: helper==2.0" in done.text


def test_bisect_halves_any_packages_releases(repository):
    for version in ("1.1", "1.2", "1.3rc1", "1.3", "1.4"):
        repository.index.add("helper", version)
    repository.trains("assert helper.__version__ < '1.3'")
    done = repository.run("bisect", "--to", "helper==2.0", "--", "train")
    assert done.stdout.splitlines()[-1] == "The first release that shows it is helper==1.3"


def test_torchvision_follows_torch_only_if_the_baseline_has_it(repository):
    repository.pins("torch==2.6.0", "torchvision==0.21.0", "helper==1.0")
    done = repository.run("check", "--to", "2.7.1", *UNTIMED, "--", "train")
    assert differences(done) == ["torch 2.6.0 -> 2.7.1", "torchvision 0.21.0 -> 0.22.1"]


def test_a_side_that_names_nothing_is_bad_usage(project):
    project.write("train.py", "")
    for sides in (["--from", "nowhere", "--to", "2.7.1"], ["--from", "2.6.0", "--to", "no/venv"]):
        assert "names nothing" in project.run("check", "train.py", *sides, expect=2).text
    assert "after `--`" in project.run("check", "trian", "--to", "2.7.1", expect=2).text


def test_two_environments_of_one_name_are_told_apart_by_their_folders(project):
    for name in ("old", "new"):
        (python := project.path / name / ".venv/bin/python").parent.mkdir(parents=True)
        os.symlink(sys.executable, python)
    project.write("train.py", "print('loss: 0.5')")
    done = project.run("check", "train.py", "--from", "old/.venv", "--to", "new/.venv", *UNTIMED)
    assert list(done.results) == ["venv-old", "venv-new"]


@pytest.mark.parametrize(
    ("text", "candidates"),
    [
        ("2.7.1,2.8.0", [{"torch": "2.7.1"}, {"torch": "2.8.0"}]),
        ("a==1, b >= 2,<3", [{"torch": "2.6.0", "upgrade": ["a==1", "b>=2,<3"]}]),
        ("a[x,y]==1 torch==2.7.1", [{"torch": "torch==2.7.1", "upgrade": ["a[x,y]==1"]}]),
        ("a==1,a==2", [{"torch": "2.6.0", "upgrade": [spec]} for spec in ("a==1", "a==2")]),
    ],
)
def test_how_a_side_is_written(tmp_path, text, candidates):
    namer = SideNamer(tmp_path, tmp_path, takes_project=True, in_containers=False)
    assert namer.rows("2.6.0", [text], None)[1:] == candidates
    with pytest.raises(UsageError, match="not one release"):
        namer.rows("2.6.0", ["torch>=2"], None)


def test_absolute_paths_and_tags_lead_to_each_sides_own_code(repository):
    repository.write("main.py", "import flat; print('loss:', flat.LOSS, 1)")
    repository.write("lib/flat.py", "LOSS = 1")
    repository.commit()
    repository.git("tag", "v2.6.0")
    repository.write("main.py", "import flat; print('loss:', flat.LOSS, 2)")
    repository.write("lib/flat.py", "LOSS = 5")
    repository.commit()
    command = ["check", "--from", "v2.6.0", "--to", "HEAD", *UNTIMED, "--", "python"]
    env = {"PYTHONPATH": repository.path / "lib"}
    done = repository.run(*command, repository.path / "main.py", env=env, expect=1)
    assert "- loss: 1 1 + loss: 5 2" in done.text


def test_a_member_of_a_workspace_gets_its_lock(repository):
    repository.write("app/t.py", "import helper; print('loss:', helper.__version__)")
    member = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['helper', 'torch']"
    repository.write("app/pyproject.toml", member)
    with (repository.path / "pyproject.toml").open("a") as file:
        file.write("[tool.uv.workspace]\nmembers = ['app']")
    repository.uv("lock")
    repository.project.path /= "app"
    done = repository.run("check", "t.py", "--to", "helper==2.0", *UNTIMED, expect=1)
    assert differences(done) == ["helper 1.0 -> 2.0"]
    done = repository.run("check", "t.py", "--to", "helper==1.0", *UNTIMED)
    assert "an upgrade of helper: the baseline has 1.0 too" in done.text


def test_a_package_beside_the_project_is_installed(repository):
    repository.write("../app/requirements.txt", "-e ../project")
    repository.write("../app/t.py", "from pkg.train import main; main()")
    repository.project.path = repository.path.parent / "app"
    done = repository.run("check", "t.py", "--to", "2.7.1", *UNTIMED)
    assert differences(done) == ["torch 2.6.0 -> 2.7.1"]
