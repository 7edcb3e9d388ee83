"""Matrix and requirements files as people save them, and as nobody should."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.matrices import Files

from torchmatrix.basics.errors import UsageError
from torchmatrix.config.reader import parse
from torchmatrix.config.schema import MatrixSpec, RowSpec, WorkloadSpec
from torchmatrix.facts.host import Gpu, Host
from torchmatrix.plan.rows import make_plan

CLEAN = """\
environments:
  - cuda: [11.8, 12.4]
    torch: 2.6.0
  - {torch: 2.6.0, wheel: cu124, name: 新しい}
workloads: [mnist-mlp]
margin: 5%
max_time: 90s
gate: {rtol: 0.001}
"""


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "私の project")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(files, encoding, end):
    assert files.meaning(CLEAN.replace("\n", end).encode(encoding)) == files.meaning(CLEAN)


@pytest.mark.parametrize(
    ("clean", "written"),
    [
        ("  ", "\t"),
        ("  ", "\xa0\xa0"),
        (": ", ":\t"),
        ("\n", "  # a comment\n\n"),
        ("environments:", "---\nEnvironments:"),
        ("0.001}\n", "1e-3}\n...\n"),
        ("0.001}\n", "0.001}\n---\n"),
        ("cuda:", "CUDA:"),
        ("max_time: 90s", "max-time: 1.5 min"),
        ("5%", "5 %"),
        ("5%", "0.05"),
        ("5%", "5％"),
        ("11.8", "cu118"),
        ("11.8", "11.8.0"),
        ("11.8", '"CUDA 11.8"'),
        ("torch: 2.6.0\n", "torch: v2.6\n"),
        ("torch: 2.6.0\n", "torch: [torch==2.6.0]\n"),
        ("2.6.0, wheel: cu124", "2.6.0+cu124"),
        ("[mnist-mlp]", "MNIST-MLP"),
        ("workloads: [mnist-mlp]", "baseline:"),
        ("新しい", json.dumps("新しい")),
    ],
)
def test_spellings(files, clean, written):
    assert files.meaning(CLEAN.replace(clean, written).encode()) == files.meaning(CLEAN)


def test_a_name_may_hold_any_visible_text(files):
    name = "新\u3000しい \U0001f468\u200d\U0001f3a8"
    assert files.names(f"environments: {{name: {name}}}") == [name]
    assert files.names(json.dumps({"environments": {"name": name}})) == [name]


@pytest.mark.parametrize("step", ["  ", "\t", "\xa0\xa0", "\xa0 ", " \xa0"])
@pytest.mark.parametrize("blank", ["\t", "\xa0"])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("a_b_# c", "a_b"),
        ("it's_a", "it's_a"),
        ("[a_b,_c]", ["a_b", "c"]),
        ("'_a_b_'", "_a_b_"),
        ('"a\\"_b\n~~c_d"', 'a"_b c_d'),
        ("|_# c\n~~a_b_\n~~_c\n~~  d", "a_b_\n_c\n  d\n"),
        (">-\n~~a_b\n~~c", "a_b c"),
    ],
)
def test_a_value_keeps_its_tabs_and_no_break_spaces(step, blank, written, value):
    text = f"top:\n~key:_{written}\n~next: 1\n".replace("~", step).replace("_", blank)
    expected = json.loads(json.dumps(value).replace("_", json.dumps(blank)[1:-1]))
    assert parse(text, "").data == {"top": {"key": expected, "next": "1"}}


@pytest.mark.parametrize("blank", ["\t", "\xa0"])
def test_a_block_may_start_with_a_blank_that_does_not_indent_the_file(blank):
    text = f"top:\n  key: |\n    {blank}a\n    b\n"
    assert parse(text, "").data == {"top": {"key": f"{blank}a\nb\n"}}


def test_anchors_and_merges(files):
    merged = """
        x-common: &common {torch: &old 2.6.0, threads: 2}
        environments: [{<<: *common, threads: 1}, {torch: *old}]
    """
    plain = "environments: [{torch: 2.6.0, threads: 1}, {torch: 2.6.0}]"
    assert files.meaning(merged) == files.meaning(plain)


@pytest.mark.parametrize(("word", "encoding"), [("café", "cp1252"), ("比較表", "shift_jis")])
def test_a_legacy_encoding_matters_only_outside_comments(files, word, encoding):
    assert files.names(f"environments: {{name: a}} # {word}".encode(encoding)) == ["a"]
    message = files.refusal(f"environments:\n  name: {word}".encode(encoding))
    assert message.startswith("matrix.yaml:2: ") and "Save the file as UTF-8" in message


def aliases(levels, leaf, times):
    lines = [f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * times)}]" for n in range(levels)]
    return "\n".join([f"x-0: &a0 {leaf}", *lines, "environments: {}"])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 1_000_001, "limit of 1 MB"),
        (aliases(9, "ha", 9), "20,000 values"),
        (aliases(1, "a" * 10_000, 1000), "passes 1 MB"),
        ("environments: &self [*self]", "20 levels"),
        ("environments: " + "[" * 100_000, "nested too deeply"),
        ("environments:\n" + "- 1\n" * 200_000, "20,000 values"),
        (f"environments: {{threads: {[*range(1, 18)]}, params: {{a: {[*range(16)]}}}}}", "256"),
        ("environments: [" + "{threads: [1, 2]}," * 129 + "]", "limit is 256 rows"),
    ],
    ids=range(8),
)
def test_limits(files, text, limit):
    assert limit in files.refusal(text)


def with_requirements(files, content, name="requirements.txt"):
    files.write(name, content)
    return files.load(f"environments: {{requirements: {name}}}").rows[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_requirements_as_pip_and_powershell_write_them(files, encoding):
    text = (
        "# café\r\n\r\n  numpy == 1.26.4\t# why\r\nrich[jupyter]>=13; os_name == 'posix'\r\n"
        "six==1.16.0 \\\r\n    --hash=sha256:ab \\\r\n    --hash=sha256:cd\r\n    # via x\r\n"
        "own @ https://example.invalid/own.zip#sha256=ef"
    )
    assert with_requirements(files, text.encode(encoding)).packages == [
        "numpy == 1.26.4",
        "rich[jupyter]>=13; os_name == 'posix'",
        "six==1.16.0 --hash=sha256:ab --hash=sha256:cd",
        "own @ https://example.invalid/own.zip#sha256=ef",
    ]


def test_options_includes_and_paths_in_requirements(files):
    files.write("pyproject.toml", "")
    files.write("wheels/own-1-py3-none-any.whl", "")
    files.write("needs/base 基本.txt", "numpy\n")
    files.write("needs/limits.txt", "numpy<2\n")
    text = """
        -i https://example.invalid/simple --trusted-host=example.invalid
        -r "base 基本.txt"
        -climits.txt
        --find-links ../wheels
        --prefer-binary
        -e .[dev]
        wheels/own-1-py3-none-any.whl
    """
    row = with_requirements(files, text, "needs/dev.txt")
    assert row.constraints == ["numpy<2"]
    assert row.packages == [
        "--index-url https://example.invalid/simple",
        "--trusted-host example.invalid",
        "numpy",
        "--find-links ./wheels",
        "./.[dev]",
        "./wheels/own-1-py3-none-any.whl",
    ]


def test_a_rows_torch_overrides_the_pins_that_come_with_torch(files):
    pins = "torch==2.5.1+cu121\ntorchaudio==2.5.1\nnvidia-cudnn-cu12==9.1\nnvidia-ml-py==12.0\n"
    files.write("requirements.txt", pins)
    matrix = files.load("environments: {torch: 2.6.0, requirements: requirements.txt}")
    assert matrix.rows[0].packages == ["nvidia-ml-py==12.0", "torchaudio"]
    assert "`torch` overrides torch==2.5.1+cu121, torchaudio==2.5.1 and" in matrix.notes[0]


@pytest.mark.parametrize(
    ("names", "overridden"),
    [
        ("nvidia-cublas nvidia_cudnn_cu13 nvidia-cuda-runtime-cu11 nvidia-cusparselt-cu12", True),
        ("nvidia-nvshmem-cu12 nvidia-nvjitlink cuda-toolkit cuda-bindings pytorch-triton", True),
        ("nvidia-physicsnemo nvidia-ml-py nvidia-dali-cuda120 nvidia-pyindex cuda-python", False),
        ("nvidia-cudnn-frontend nvidia-cuda-nvcc-cu12 nvidia-cutlass-dsl nvidia-npp-cu12", False),
    ],
)
def test_only_torchs_own_libraries_come_with_it(files, names, overridden):
    pins = [f"{name}==1.0" for name in names.split()]
    row = files.load(json.dumps({"environments": {"torch": "2.6.0", "packages": pins}})).rows[0]
    assert row.packages == ([] if overridden else pins)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"numpy=1.26.4=py311", "is not a requirement"),
        (b"numpy pandas", "is not a requirement"),
        (b"--upgrade", "is not an option"),
        (b"-r absent.txt", "there is no file absent.txt"),
        (b"-r requirements.txt", "Does one include itself?"),
        (b"./caf\xe9", "Save the file as UTF-8"),
    ],
)
def test_an_error_in_requirements_has_its_line(files, line, cause):
    files.write("requirements.txt", b"six\n" + line)
    message = files.refusal("environments: {requirements: requirements.txt}")
    assert message.startswith("requirements.txt:2: ") and cause in message


WORDS = st.sampled_from(
    [
        *[
            "2.6.0",
            "2.7",
            "2.6.0+cpu",
            "nightly",
            "1!2.0",
            "12.4",
            "cu118",
            "cu000",
            "3.11",
            "3.99",
        ],
        *["cpu", "cuda:9", "auto", "5%", "1", "0", "-1", "1e999", "nan", "9" * 5000, "²", "٣", ""],
        *["ops", "mnist-mlp", "epochs", "a.py", ".", "..", "/", "~nobody/x", "a" * 300, "\ud800"],
        *["numpy<2", "torch==2.5.1", "./x", "(", "'", "\0", "\x1b[2J", "日本", "<<", "x-a"],
    ]
)
KEYS = st.sampled_from([k for m in (MatrixSpec, RowSpec, WorkloadSpec) for k in m.model_fields])
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | WORDS, inner, max_size=3),
    max_leaves=4,
)


def section(model):
    keys = st.sampled_from(list(model.model_fields))
    return st.dictionaries(keys, WORDS | VALUES, max_size=2)


def plans_or_says_why(files, content):
    with contextlib.suppress(UsageError):
        matrix = files.load(content)
        for host in (Host(), Host(gpus=[Gpu(uuid="0", name="A100", sm=80)], driver="550.54")):
            for engine in ("venv", "docker"):
                make_plan(matrix, host, engine).model_dump_json()


@settings(max_examples=600)
@given(
    st.one_of(
        section(MatrixSpec),
        st.fixed_dictionaries({"environments": section(RowSpec)}),
        st.fixed_dictionaries({"defaults": section(RowSpec)}),
        st.fixed_dictionaries({"exclude": section(RowSpec)}),
        st.fixed_dictionaries({"workloads": section(WorkloadSpec)}),
    )
)
def test_no_value_gives_a_traceback(files, keys):
    files.write("a.py", "")
    plans_or_says_why(files, json.dumps({"environments": [{"torch": "2.6.0"}, {}], **keys}))


def edited(text):
    marks = st.sampled_from([*"\t\n\r :-,[]{}&*!|>'\"%@#?\\=;.\0\x85", "<<: ", "&a ", "*a", "-r "])
    edit = st.tuples(
        st.integers(0, len(text)), st.integers(0, 6), marks.map(str.encode) | st.binary(max_size=2)
    )

    def apply(edits):
        data = text.encode()
        for at, removed, added in edits:
            data = data[:at] + added + data[at + removed :]
        return data

    return st.lists(edit, min_size=1, max_size=4).map(apply)


@settings(max_examples=500)
@given(edited(CLEAN))
def test_no_slip_of_the_keyboard_gives_a_traceback(files, content):
    plans_or_says_why(files, content)


@settings(max_examples=300)
@given(edited("-f wheels\n-e .[a]\nsix==1.0 \\\n --hash=sha256:a\nb @ file:///b ; os_name=='c'\n"))
def test_no_requirements_file_gives_a_traceback(files, content):
    files.write("r.txt", content)
    plans_or_says_why(files, "environments: {torch: 2.6.0, requirements: r.txt}")
