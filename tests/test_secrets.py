"""Secrets stay out of what a run stores, and a run that needs one is not rebuilt wrongly."""

import json

import pytest

from torchmatrix.basics.text import redact


@pytest.mark.parametrize(
    ("name", "value", "text", "hidden"),
    [
        ("DB_PASSWORD", "abc12", "as abc12. x=abc12,", "as ****. x=****,"),
        ("DB_PASSWORD", "4711", "pin 4711, loss 0.4711", "pin ****, loss 0.4711"),
        ("API_KEY", "test", "test in tests/test.py", "**** in tests/test.py"),
        ("AWS_SECRET", "/k+Zq8fT1xW", "a /k+Zq8fT1xW", "a ****"),
        ("TOKEN_FILE", "/run/absent", "/run/absent", "/run/absent"),
        ("MAX_TOKENS", "100000000", "100000000", "100000000"),
        ("USE_TOKEN", "true", "true", "true"),
    ],
)
def test_what_is_hidden(name, value, text, hidden):
    assert redact(text, {name: value}) == hidden


def test_a_short_secret_reaches_no_file(project):
    project.write("train.py", "import os\nraise KeyError(os.environ['API_KEY'])")
    project.matrix(environments={"torch": "2.6.0"}, workloads="train.py")
    done = project.run("run", env={"API_KEY": "zq7x"}, expect=4)
    texts = [file.read_text() for file in done.folder.rglob("*") if file.is_file()]
    assert "KeyError: '****'" in done.text and not any("zq7x" in text for text in texts)


def test_rows_that_differ_in_a_secret_are_not_run_again_as_twins(project):
    project.write("train.py", "import os\nassert os.environ['MODEL_KEY'] == 'small'")
    rows = [{"name": n[0], "torch": "2.6.0", "env": {"MODEL_KEY": n}} for n in ("small", "large")]
    project.matrix(environments=rows, workloads="train.py")
    folder = project.run("check", expect=1).folder
    again = ["run", "--from", folder, "--yes"]
    said = "MODEL_KEY may differ between its rows"
    assert said in project.run(*again, env={"MODEL_KEY": "small"}, expect=2).text
    as_first_released = json.loads((folder / "run.json").read_text())
    del as_first_released["differing_secrets"]
    (folder / "run.json").write_text(json.dumps(as_first_released))
    assert said in project.run(*again, env={"MODEL_KEY": "small"}, expect=2).text


def test_a_secret_that_all_rows_share_has_to_be_given_again(project):
    project.write("train.py", "import os\nos.environ['HF_TOKEN']")
    row = {"torch": "2.6.0", "env": {"HF_TOKEN": "hf_abc"}}
    project.matrix(environments=row, workloads="train.py", repeats=1)
    again = ["run", "--from", project.run("run").folder, "--yes"]
    assert "HF_TOKEN is not set here" in project.run(*again, env={"HF_TOKEN": None}, expect=2).text
    project.run(*again, env={"HF_TOKEN": "hf_abc"})
