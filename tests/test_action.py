"""The GitHub Action, step by step, against a stand-in."""

import contextlib
import re
import shutil
import subprocess

import pytest
import yaml
from support import github, need
from support.github import ACTION, ROOT

ARGS = "--gate speed=off -- train"


@pytest.fixture
def api():
    with contextlib.closing(github.Api()) as server:
        yield server


def test_a_bump_gets_one_comment_that_is_kept_up_to_date(repository, api, tmp_path):
    repository.trains("import os; print(helper.__version__, os.environ.get('GITHUB_TOKEN', 0) + 1)")
    start = repository.commit()
    repository.git("switch", "-qc", "bump")
    repository.pins("torch==2.6.0", "helper==2.0")
    head = repository.commit()
    repository.git("switch", "-q", "main")
    repository.write("README.md", "Main has moved on.")
    base = repository.commit()
    repository.git("switch", "-qc", "merged")
    repository.git("merge", "-q", "--no-edit", "bump")
    clone = tmp_path / "clone"
    repository.git("clone", "-q", "--depth=1", repository.path.as_uri(), str(clone))
    event = {"pull_request": {"number": 7, "base": {"sha": start}, "head": {"sha": head}}}

    def act(event=event, **inputs):
        return github.run_action(
            api, clone, tmp_path / "temp", event, repository.project.env, **inputs
        )

    api.add("A first remark.", "User")
    api.add("A second.", "User")
    assert act(args=ARGS)[0] == 1
    body = api.comments[-1]["body"]
    for part in ("### FAIL", base, repository.git("rev-parse", "HEAD"), "helper 1.0 -&gt; 2.0"):
        assert part in body
    cached = next(step for step in ACTION["runs"]["steps"] if step["id"] == "save")["with"]["path"]
    kept = re.findall(r"tm-\w+", cached)
    for folder in (tmp_path / "temp/torchmatrix-cache").glob("tm-*/"):
        if folder.name not in kept:
            shutil.rmtree(folder)

    api.comments[0]["body"] = body  # a person quotes it
    fetched = len(repository.index.requests)
    (clone / "pyproject.toml").write_text("[tool.torchmatrix]\ngate.numbers = 'report'")
    assert act(args=ARGS)[0] == 0 and len(repository.index.requests) == fetched
    assert len(api.comments) == 3 and "### PASS" in api.comments[2]["body"]
    assert api.comments[0]["body"] == body

    assert act({"before": base}, args=ARGS, **{"from": "nowhere"})[0] == 2
    assert len(api.comments) == 3 and "names nothing" in api.comments[2]["body"]
    api.may_write = False
    status, log = act(args=ARGS)
    assert status == 0 and "::warning::The comment could not be written" in log


def test_actionlint_passes_the_documented_workflow_and_the_actions_own_steps(tmp_path):
    need(shutil.which("actionlint"), "actionlint")
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    page = (ROOT / "docs/pull-requests.md").read_text()
    documented = re.search(r"(?s)```yaml\n(# \.github.*?)```", page)[1]
    (workflows / "a.yml").write_text(re.sub(r"\S+/torchmatrix@\S+", "./", documented))
    # actionlint reads no steps of an action, so they become those of a job.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "b.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
