"""The manual's matrix files are valid, and it leaves out no key or field."""

import re
import textwrap
from pathlib import Path

import pytest
import yaml
from support.matrices import Files

from torchmatrix.analysis.summary import Result, Summary
from torchmatrix.config.reader import Document, parse
from torchmatrix.config.schema import GateSpec, MatrixSpec, RowSpec, WorkloadSpec
from torchmatrix.config.section import validate

ROOT = Path(__file__).parents[1]


def examples():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text()
        for block in re.finditer(r"(?ms)^ *```ya?ml\n(.*?)^ *```", text):
            example = textwrap.dedent(block[1])
            if not re.search(r"(?m)^jobs:|^- reason:", example):  # a workflow, or accepted findings
                yield pytest.param(example, id=f"{page.name}:{text.count(chr(10), 0, block.end())}")


@pytest.mark.parametrize("example", list(examples()))
def test_an_example_is_a_valid_matrix(example, tmp_path):
    files, keys = Files(tmp_path), yaml.safe_load(example)
    for name in re.findall(r"\w[\w/.-]*\.(?:py|txt)\b", example):
        files.write(name, "")
    for workload in keys.get("workloads", []):
        for mount in workload.get("mounts", []) if isinstance(workload, dict) else []:
            (tmp_path / mount).mkdir(parents=True, exist_ok=True)
    if "environments" not in keys:  # part of a file, which may name rows that are not shown
        validate(MatrixSpec, {**parse(example, "example").data, "environments": {}}, Document(""))
        example = yaml.safe_dump({"environments": {}, "workloads": keys.get("workloads")})
    assert files.load(example).rows


@pytest.mark.parametrize(
    ("page", "model"),
    [
        *(("matrix.md", model) for model in (MatrixSpec, RowSpec, WorkloadSpec)),
        ("gate.md", GateSpec),
        *(("results.md", model) for model in (Summary, Result)),
    ],
)
def test_every_key_has_its_line(page, model):
    first_cells = "".join(re.findall(r"(?m)^\|[^|]*", (ROOT / "docs" / page).read_text()))
    keys = [field.serialization_alias or name for name, field in model.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in first_cells] == []
