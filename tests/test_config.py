"""From a matrix file to rows and workloads."""

import pytest
from support.matrices import Files

from torchmatrix.config.load import load
from torchmatrix.facts import catalog


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_the_default_matrix(tmp_path):
    matrix = load(None, tmp_path)
    assert [row.name for row in matrix.rows] == [
        "torch2.6.0-cuda11.8",
        "torch2.6.0-cuda12.4",
        "torch2.6.0-cuda12.6",
        "torch2.6.0-cuda12.8-cu126",
        "torch2.7.1-cuda12.8",
    ]
    assert matrix.baseline == "torch2.6.0-cuda11.8"
    assert [workload.name for workload in matrix.workloads] == ["mnist-mlp", "mnist-resnet"]


def test_lists_expand_to_a_product(files):
    rows = files.load("environments: {torch: [2.6.0, 2.7.1], threads: [1, 2]}").rows
    assert [(row.name, row.torch, row.threads) for row in rows] == [
        ("torch2.6.0-threads1", "2.6.0", 1),
        ("torch2.6.0-threads2", "2.6.0", 2),
        ("torch2.7.1-threads1", "2.7.1", 1),
        ("torch2.7.1-threads2", "2.7.1", 2),
    ]


def test_versions_are_text_and_a_minor_means_its_newest_patch(files):
    rows = files.load("environments: [{torch: [2.10, 2.1, latest]}, {python: 3.10}]").rows
    assert [row.torch for row in rows[:3]] == ["2.10.0", "2.1.2", catalog.load().newest]
    assert rows[3].python == "3.10"


def test_defaults_merge_mappings_and_replace_lists(files):
    first, second = files.load("""
        defaults: {torch: 2.6.0, packages: [one, two], env: {A: 1, B: 2}, params: {epochs: 1}}
        environments:
          - {}
          - {torch: 2.7.1, packages: three, env: {B: 3, C: }, params: {lr: 1e-2}}
    """).rows
    assert (first.torch, first.packages, first.env) == (
        "2.6.0",
        ["one", "two"],
        {"A": "1", "B": "2"},
    )
    assert (second.torch, second.packages) == ("2.7.1", ["three"])
    assert second.env == {"A": "1", "B": "3", "C": None}
    assert second.params == {"epochs": 1, "lr": 0.01}


def test_a_ready_made_row_takes_no_defaults_about_installing(files):
    rows = files.load("""
        defaults: {torch: 2.6.0, packages: [one], threads: 2, interpreter: current}
        environments: [{image: "team/torch:1"}, {}]
    """).rows
    assert [(r.image, r.interpreter, r.torch, r.packages, r.threads) for r in rows] == [
        ("team/torch:1", None, None, [], 2),
        (None, "current", None, [], 2),
    ]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ("{torch: 2.6}", ["2.7.1 11.8", "2.7.1 12.6"]),
        ("{torch: 2.7.1, cuda: 11.8}", ["2.6.0 11.8", "2.6.0 12.6", "2.7.1 12.6"]),
        ("{torch: 2.7+cu118}", ["2.6.0 11.8", "2.6.0 12.6", "2.7.1 12.6"]),
        ("{wheel: cu126}", ["2.6.0 11.8", "2.7.1 11.8"]),
        ("[{cuda: 11.8.0}, {name: torch2.6.0-cuda12.6}]", ["2.7.1 12.6"]),
    ],
)
def test_exclude_removes_rows_by_subset(files, rule, left):
    matrix = files.load(
        f"environments: {{torch: [2.6.0, 2.7.1], cuda: [11.8, 12.6]}}\nexclude: {rule}"
    )
    assert [f"{row.torch} {row.cuda}" for row in matrix.rows] == left
    assert not matrix.notes


def test_exclude_by_parameter_and_a_rule_that_matches_nothing(files):
    matrix = files.load("""
        environments: {torch: 2.6.0, params: {epochs: [1, 2, 3]}}
        exclude:
          - {params: {epochs: [1, 3]}}
          - {torch: 2.5}
    """)
    assert [row.params for row in matrix.rows] == [{"epochs": 2}]
    assert matrix.notes[0].endswith("matrix.yaml:4: this rule of `exclude` matches no row.")


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ("{torch: 2.6.0, python: [3.10, 3.11]}", ["torch2.6.0-py3.10", "torch2.6.0-py3.11"]),
        ("{torch: 2.6.0, device: [cpu, 'cuda:1']}", ["torch2.6.0-cpu", "torch2.6.0-cuda-1"]),
        ("{name: mine, torch: [2.6.0, 2.7.1]}", ["mine-torch2.6.0", "mine-torch2.7.1"]),
        ("[{packages: numpy<2}, {packages: numpy==2.1}]", ["numpy-below-2", "numpy2.1"]),
        ("[{torch: 2.6.0}, {torch: 2.6.0, env: {A: b}}]", ["torch2.6.0", "torch2.6.0-A=b"]),
        ("[{torch: 2.6.0}, {torch: 2.6.0, env: {TOKEN: b}}]", ["torch2.6.0", "torch2.6.0-2"]),
        ("[{torch: 2.6.0}, {torch: 2.6.0}]", ["torch2.6.0", "torch2.6.0-2"]),
        ("[{image: 'team/torch:1'}, {interpreter: old/bin/python}]", ["torch-1", "old"]),
    ],
)
def test_rows_are_named_for_what_tells_them_apart(files, rows, names):
    assert files.names(f"environments: {rows}") == names


def test_unpublished_pairs_drop_out_of_a_product_with_a_note(files):
    matrix = files.load("environments: {torch: [2.6.0, 2.7.1], cuda: [12.4, 12.8]}")
    assert [row.name for row in matrix.rows] == ["torch2.6.0-cuda12.4", "torch2.7.1-cuda12.8"]
    assert [note.partition(" (")[0] for note in matrix.notes] == [
        "Left out: torch 2.6.0 has no cu128 build",
        "Left out: torch 2.7.1 has no cu124 build",
    ]


def test_what_the_catalog_cannot_know_is_tried(files):
    rows = "[{torch: 99.0.0}, {torch: nightly}, {torch: 2.6.0, cuda: 12.8, index: 'file:///own'}]"
    assert len(files.names(f"environments: {rows}")) == 3


def test_a_workloads_lists_make_workloads_and_a_rows_parameters_win(files):
    files.write("train.py", "")
    matrix = files.load("""
        environments: [{name: a}, {name: b, params: {size: 9}}]
        workloads:
          - {steps: train.py, params: {size: [1, 2], shape: [[3, 4]], fast: yes, tag: "7"}}
          - train.py
          - {command: sh -c 'echo "one two"'}
    """)
    first, _, script, command = matrix.workloads
    assert [w.name for w in matrix.workloads] == ["train size=1", "train size=2", "train", "sh"]
    assert first.params == {"size": 1, "shape": [3, 4], "fast": True, "tag": "7"}
    assert [first.params_for(row)["size"] for row in matrix.rows] == [1, 9]
    assert (script.kind, command.args) == ("script", ["sh", "-c", 'echo "one two"'])


def test_options_override_the_file(files):
    text = "environments: {torch: 2.6.0, device: cuda}\nrepeats: 3\nseed: 4"
    matrix = files.load(text, repeats="auto", device="cpu")
    settings = matrix.settings
    assert (settings.repeats, settings.seed, matrix.rows[0].device) == ("auto", 4, "cpu")
    assert files.refusal(text, margin="much").startswith("command line: `margin`: expected a share")


@pytest.mark.parametrize(
    ("third_line", "cause"),
    [
        ("  - {torhc: 2.7.1}", "unknown key `torhc`. Did you mean `torch`?"),
        ("  - {torch:2.7.1}", "Put a space after the colon"),
        ("  - {torch: two}", "`torch`: expected a version"),
        ("  - {torch: 2.6.7}", "not a known release (nearest: 2.5.1, 2.6.0, 2.7.0 and 2.7.1)"),
        ("  - {torch: 2.6.0, cuda: 12.8}", "no cu128 build (it has cu118, cu124 and cu126; the"),
        ("  - {torch: 2.6.0, python: 3.8}", "needs Python 3.9 to 3.13, not 3.8"),
        ("  - {cuda: 12.4, torch: 2.6.0+cu124, wheel: cu126}", "contradicts `wheel: cu126`"),
        ("  - {cuda: 10.2}", "no image of CUDA 10.2 is known"),
        ("  - {wheel: cu124}", "Add `torch`"),
        ("  - {torch: []}", "`torch` is an empty list"),
        ("  - {torch: 2.6.0, Torch: 2.7.1}", "`torch` is set twice"),
        ("  - {image: a, packages: b}", "`image` is used as it is"),
        ("  - {name: first}", "the name `first` is taken at matrix.yaml:2"),
        ("  - {name: “second”}", "curly quotes"),
        ("  - {packages: [numpy>=1,<2]}", "quote one that has a comma"),
        ("  - {requirements: absent.txt}", "there is no file absent.txt"),
        ("  - {env: {A=1}}", "write `NAME: value`"),
        ("  - {params: {lr: 0,001}}", "decimals with a point"),
        ("  - {params: {epoch: 1}}", "Did you mean `epochs`?"),
        ("  - {params: {epochs: 1.5}}", "expected a whole number"),
        ('  - {interpreter: "C:\\python"}', "Use single quotes around a backslash"),
        ("  - 2.7.1", "expected keys with values"),
        ("  - *absent", "undefined alias"),
        ("  - !!python/object:os.system {}", "means nothing here"),
        ("\t- {torch: 2.7.1}", "indented with a tab, and other lines with spaces"),
        ("environments: []", "already set on line 1"),
        ("repeat: 3", "Did you mean `repeats`?"),
        ("repeats: 0", "from 1 to 9999"),
        ("margin: 5", "write `5%`"),
        ("timeout: soon", "a time such as 90s"),
        ("gate: {rtol: small}", "`rtol`: expected a number"),
        ("baseline: frist", "Did you mean `first`?"),
        ("exclude: {name: first}", "leaves no row"),
        ("workloads: [mnist_mlp]", "Did you mean `mnist-mlp`?"),
        ("workloads: [absent.py]", "there is no absent.py"),
        ("workloads: []", "is empty"),
        ("workloads: {builtin: ops, command: ls}", "exactly one of"),
        ("workloads: {tests: pytest, max_steps: 3}", "cannot cut a test suite"),
        ("workloads: {command: ls, mounts: ..}", "must lie inside"),
        ("workloads: {command: ls, metrics: {a: '('}}", "not a regular expression"),
        ("workloads: {builtin: mnist-mlp, params: {epoch: 1}}", "Did you mean `epochs`?"),
        ("--- {repeats: 3}", "a second document"),
    ],
)
def test_an_error_has_its_line_and_cause(files, third_line, cause):
    message = files.refusal(f"environments:\n  - name: first\n{third_line}\n".encode())
    assert message.startswith("matrix.yaml:3: ") and cause in message


def test_the_command_prints_the_error_and_exits_with_2(project):
    project.write("matrix.yaml", "environments:\n  - {torhc: 2.6.0}\n")
    done = project.run("plan", expect=2)
    assert done.stderr == "error: matrix.yaml:2: unknown key `torhc`. Did you mean `torch`?\n"


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        ("command: pytest -q", "tests"),
        ("command: python, args: [-m, pytest]", "tests"),
        ("command: python train.py -m pytest", "command"),
        ("command: pytest -s, metrics: {loss: 'loss (.+)'}", "command"),
    ],
)
def test_a_command_that_runs_pytest_is_judged_test_by_test(files, entry, kind):
    matrix = files.load(f"environments: [{{name: a}}]\nworkloads: [{{{entry}}}]")
    assert [(w.kind, w.in_a_check().kind) for w in matrix.workloads] == [("command", kind)]
