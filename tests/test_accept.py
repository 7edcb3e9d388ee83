"""Accepting a known finding, and failing again when it grows."""

import os
import pty
import subprocess
import sys

import pytest
from support.summaries import stored

from torchmatrix.analysis.summarise import summarise
from torchmatrix.config import accepted
from torchmatrix.config.accepted import FILE, AcceptanceSpec
from torchmatrix.config.settings import Acceptance, Gate, Settings
from torchmatrix.records.store import Stored

SETTINGS = """
[tool.torchmatrix]
workloads = [{command = "train"}]
gate.speed = "off"
"""
BARE = ["check", "--from", "main", "--to", "HEAD"]
SIDES = ["--from", "2.6.0", "--to", "2.7.1", "--gate", "speed=off"]
TWO_CHANGES = """
import torch
NEW = torch.__version__ == "2.7.1"
print("loss:", 1 + NEW)
open("labels.txt", "w").write("dog" if NEW else "cat")
"""


def bump(repository, version):
    repository.index.add("helper", version)
    repository.pins("torch==2.6.0", f"helper=={version}")
    with (repository.path / "pyproject.toml").open("a") as file:
        file.write(SETTINGS)
    return repository.commit()


def test_a_bump_fails_is_accepted_passes_grows_and_fails_again(repository):
    repository.trains("print('loss:', torch.rand() + float(helper.__version__))")
    base = bump(repository, "1.0")
    repository.git("switch", "-qc", "bump")
    head = bump(repository, "2.0")
    done = repository.run(*BARE, "--format", "markdown", expect=1)
    for part in ("FAIL", base, head, "helper 1.0 -&gt; 2.0", "loss went from", "not tested"):
        assert part in done.stdout
    assert done.lines() == []

    assert "Accepted 1 of 1" in repository.run("accept", "--reason", "helper 2 adds one").stdout
    repository.commit()
    done = repository.run(*BARE)
    assert "PASS." in done.text and "apart from 1 accepted finding" in done.text
    assert "accepted numbers its output changes" in done.text
    assert "Reason: helper 2 adds one" in done.text
    assert done.results["HEAD"]["computed"]["outcome"] == "changed"
    for file in ("report.md", "report.html", "junit.xml", "summary.csv", "summary.json"):
        text = (done.folder / file).read_text()
        assert "accepted" in text and "not looked at: speed" in text

    bump(repository, "3.0")
    grown = f"It has grown since it was accepted ({FILE}:2): loss up is 2, and was 1."
    assert grown in repository.run(*BARE, expect=1).text

    bump(repository, "0.5")
    assert "`loss down` is new" in repository.run(*BARE, expect=1).text

    bump(repository, "1.0")
    assert f"{FILE}:2: this numbers finding no longer occurs" in repository.run(*BARE).text
    verdicts = [line.split()[3] for line in repository.run("history").stdout.splitlines()[2:]]
    assert verdicts == ["FAIL", "PASS", "FAIL", "FAIL", "PASS"]


def every_failure(done):
    found = done.results["torch2.7.1"]["findings"]
    return [one for first in found for one in (first, *first["same_cause"]) if one["fails"]]


def test_only_the_chosen_finding_is_accepted_and_a_person_is_asked(project):
    project.write("train.py", TWO_CHANGES)
    first = project.run("check", "train.py", *SIDES, expect=1)
    ids = [finding["id"] for finding in every_failure(first)]
    assert ids[1] in project.run("accept", "--reason", "which?", expect=2).stdout
    assert "no failing finding" in project.run("accept", "--finding", "speed", expect=2).text
    project.run("accept", first.folder, "--finding", ids[0], "--reason", "“known”: #1")
    second = project.run("check", "train.py", *SIDES, expect=1)
    assert [finding["id"] for finding in every_failure(second)] == ids[1:]

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"renamed\n")
    argv = [sys.executable, "-m", "torchmatrix", "accept"]
    subprocess.run(argv, cwd=project.path, stdin=terminal, check=True)
    assert [entry.reason for entry in accepted.read(project.path)] == ["“known”: #1", "renamed"]
    third = project.run("check", "train.py", *SIDES, "--out", first.folder, "--resume")
    assert "apart from 2 accepted findings" in third.text
    compared = project.run("report", second.folder, third.folder).text
    assert "verdict FAIL -> PASS" in compared and "accepted, numbers text stdout" in compared


def test_an_accepted_crash_passes_and_is_never_called_safe(project):
    project.write("train.py", "import torch\nassert torch.__version__ == '2.6.0'")
    project.run("check", "train.py", *SIDES, expect=1)
    project.run("accept", "--all", "--reason", "not used yet")
    done = project.run("check", "train.py", *SIDES)
    assert "but the workload crashes in torch2.7.1" in done.text and "replace" not in done.text
    assert 'errors="0"' in (done.folder / "junit.xml").read_text()
    project.write("train.py", "import torch\n\nassert torch.__version__ == '2.6.0'")
    project.run("check", "train.py", *SIDES)
    project.write("train.py", "import torch\nassert torch.__version__ == '2.6.0', 'another'")
    project.run("check", "train.py", *SIDES, expect=1)
    project.run("check", "train.py", *SIDES, "--gate", "crash=report")


@pytest.mark.parametrize(
    ("ratio", "noise", "verdict"),
    [
        (1.2, 0.004, "pass"),
        (1.05, 0.02, "pass"),
        (1.26, 0.02, "inconclusive"),
        (1.4, 0.004, "fail"),
    ],
)
def test_an_accepted_slowdown_is_held_to_its_size(ratio, noise, verdict):
    run = stored({"old": 1, "new": ratio}, command="check", noise=noise)
    known = Acceptance(workload="train", kind="speed", sizes={"time ratio": 1.2}, reason="known")
    settings = Settings(gate=Gate(accepted=[known]))
    results = Stored(run.run.but(settings=settings), run.pilots, run.samples, [])
    assert summarise(results).verdict == verdict


def test_editing_the_file_keeps_its_comments_and_other_entries(tmp_path):
    (tmp_path / FILE).write_text("# All were removed.\n")
    entry = AcceptanceSpec(reason="a", workload="w", kind="numbers", sizes={"x up": 1e-7})
    accepted.add(tmp_path, [entry, entry.but(kind="speed", reason="no")])
    text = (tmp_path / FILE).read_text().replace('- reason: "no"', '# Ask Ada.\n- reason: "no"')
    (tmp_path / FILE).write_text(text)
    accepted.add(tmp_path, [entry.but(reason="b", sizes={"1": 2.0})])
    found = [(entry.reason, entry.sizes) for entry in accepted.read(tmp_path)]
    assert found == [("b", {"1": 2.0}), ("no", {"x up": 1e-7})]
    assert (tmp_path / FILE).read_text().count("#") == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- {workload: w, kind: speed}", ":1: `reason`: is missing"),
        ("- {reason: a, workload: w, kind: speed}\n" * 2, ":2: this finding is also at"),
        ("reason: a", ":1: expected a list"),
        ("- reason: a\n  workload: w\n  kind: speed\n  sizes: {a: big}", ":4: `a`: expected a"),
        ("- reason: a\n  workload: w\n  kind: sped", "Did you mean `speed`?"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(project, text, said):
    project.write("train.py", "")
    project.write(FILE, text)
    assert said in project.run("check", "train.py", *SIDES, expect=2).text
