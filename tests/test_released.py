"""What version 0.1.0 (commit 8bd6d5b) decided, printed and accepted still holds.

Each folder in fixtures/released is a run that it made on the stand-in torch, with a neutral host.
`expected/` has what its `report` printed for that folder, and interface.json has its commands,
flags and matrix keys. They are a record of the release, so never make them again from later code.
"""

import json
import shutil
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from torchmatrix.cli.commands import app

RELEASED = Path(__file__).parent / "fixtures/released"
SCHEMA = Path(__file__).parents[1] / "matrix.schema.json"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())

# Each run's `exit_status`, and its kinds of finding.
RUNS = {
    "run": (0, set()),
    "command": (0, set()),
    "skipped-gpu": (0, set()),
    "pass": (0, set()),
    "warning": (0, {"warning"}),
    "random-stream": (0, {"random-stream"}),
    "crash": (1, {"crash", "warning"}),
    "numbers": (1, {"numbers"}),
    "slower": (1, {"speed"}),
    "memory": (1, {"memory", "speed"}),
    "not-learning": (1, {"not-learning", "numbers"}),
    "numbers-undecided": (3, {"random-stream"}),
    "speed-undecided": (3, set()),
    "broken-baseline": (4, set()),
    "build-failed": (4, set()),
    "unfinished": (3, set()),
}


def expected(run, file):
    return (RELEASED / run / "expected" / file).read_text("utf-8")


def report(run, format):
    done = CliRunner().invoke(app, ["report", run, "--format", format], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(autouse=True)
def among_the_runs(monkeypatch, tmp_path):
    """Each run has its summary, as the release left it. A report names the folder as given."""
    for run in RUNS:
        shutil.copytree(RELEASED / run, tmp_path / run)
        shutil.copy(RELEASED / run / "expected/summary.json", tmp_path / run)
    monkeypatch.chdir(tmp_path)


def as_far_as(released, today):
    """`today` without the fields that were added since."""
    if isinstance(released, dict) and isinstance(today, dict):
        return {key: as_far_as(released[key], today[key]) for key in released if key in today}
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        return list(map(as_far_as, released, today))
    return today


FINISHED = [run for run in RUNS if run != "unfinished"]


@pytest.mark.parametrize("run", RUNS)
def test_without_its_summary_a_run_gets_the_same_status_from_its_samples(run):
    Path(run, "summary.json").unlink()
    assert json.loads(report(run, "json"))["exit_status"] == RUNS[run][0]


@pytest.mark.parametrize("run", FINISHED)
@pytest.mark.parametrize(("format", "file"), [("csv", "summary.csv"), ("junit", "junit.xml")])
def test_a_text_report_is_unchanged(run, format, file):
    assert report(run, format) == expected(run, file)


@pytest.mark.parametrize("run", FINISHED)
def test_the_report_for_people_has_the_stored_conclusion_and_failures(run):
    released, text = json.loads(expected(run, "summary.json")), report(run, "table")
    failures = (f for result in released["results"] for f in result["findings"] if f["fails"])
    for words in [released["conclusion"], *(f["message"] for f in failures if released["verdict"])]:
        assert "".join(words.split()) in "".join(text.split())


@pytest.mark.parametrize("run", FINISHED)
def test_every_json_field_keeps_its_value(run):
    released = json.loads(expected(run, "summary.json"))
    today = json.loads(report(run, "json"))
    # As text, because `true`, `1` and `1.0` are equal in Python and not to every reader.
    assert json.dumps(as_far_as(released, today), indent=1) == json.dumps(released, indent=1)
    kinds = {finding["kind"] for result in today["results"] for finding in result["findings"]}
    assert (today["exit_status"], kinds) == RUNS[run]


def parameters_of(command):
    """Each spelling of each flag, with what it takes. Arguments go by their position."""
    found = {}
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        takes = "nothing" if getattr(one, "is_flag", False) else "a value"
        takes = "values" if one.multiple or one.nargs == -1 else takes
        names = [*one.opts, *one.secondary_opts]
        for name in [f"argument {arguments.index(one) + 1}"] if one in arguments else names:
            found[name] = takes
    return found


def commands_of(app):
    main = get_command(app)
    return {
        name: parameters_of(one) for name, one in {"torchmatrix": main, **main.commands}.items()
    }


def keys_of(node, definitions, path=""):
    """Each key by its path, and each word that a key allows, such as `schedule=turns`."""
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    words = [node["const"]] if "const" in node else node.get("enum", [])
    found = {f"{path}={word}" for word in words}
    for key, inner in node.get("properties", {}).items():
        place = f"{path}.{key}".lstrip(".")
        found |= {place, *keys_of(inner, definitions, place)}
    choices = [inner for name in ("anyOf", "oneOf", "allOf") for inner in node.get(name, [])]
    for inner in [*choices, node.get("items"), node.get("additionalProperties")]:
        found |= keys_of(inner, definitions, path)
    return found


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_a_command_keeps_its_flags(command):
    released = INTERFACE["commands"][command]
    assert as_far_as(released, commands_of(app)[command]) == released


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_the_other_formats_still_show_a_released_run(format):
    assert "does not learn" in report("not-learning", format)


def test_every_matrix_key_still_exists():
    schema = json.loads(SCHEMA.read_text())
    assert set(INTERFACE["matrix"]) - keys_of(schema, schema.get("$defs")) == set()
