"""Loads a matrix from a file, from the command line, or from both."""

from pathlib import Path
from typing import Any

from torchmatrix.basics import paths
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import suggestion
from torchmatrix.config import pyproject, reader
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.published import check_names
from torchmatrix.config.rows import fallback_of, rows_of
from torchmatrix.config.schema import MatrixSpec, RowSpec
from torchmatrix.config.section import validate
from torchmatrix.config.workloads import workloads_of

COMMAND_LINE = "command line"
DEFAULT_FILES = ("matrix.yaml", "matrix.yml")
_OF_THE_FILES_ROWS = ("baseline", "exclude", "fallback", "published")


def _read(file: Path | None) -> reader.Document:
    if file and file.suffix == ".toml":
        return pyproject.document_of(file)
    text = reader.read_text(file or paths.shipped("matrix.yaml"))
    return reader.parse(text, str(file or "the default matrix"))


def _overridden(document: reader.Document, overrides: dict[str, Any]) -> MatrixSpec:
    data, flags = document.data, reader.Document(COMMAND_LINE)
    if "environments" in overrides and isinstance(data, dict):
        dropped = (*_OF_THE_FILES_ROWS, "environments")
        data = {k: v for k, v in data.items() if reader.normal_key(k) not in dropped}
        data["environments"] = {}
    spec = validate(MatrixSpec, data, document)
    changed = validate(MatrixSpec, {"environments": {}, **overrides}, flags)
    given = {key: getattr(changed, key) for key in overrides}
    defaults = {key: value for key, value in changed.defaults if value}
    given.update(gate=spec.gate.overridden_by(changed.gate), defaults=spec.defaults.but(**defaults))
    return spec.but(**given)


def spec_of(file: Path | None, overrides: dict[str, Any]) -> tuple[MatrixSpec, reader.Document]:
    is_whole = "environments" in overrides and not file
    document = reader.Document(COMMAND_LINE, {}) if is_whole else _read(file)
    return _overridden(document, {k: v for k, v in overrides.items() if k != "device"}), document


def load(
    file: Path | None, root: Path, overrides: dict[str, Any] | None = None, **fixed: Any
) -> Matrix:
    """`overrides` are top-level keys, and `device` for every row.

    Without a file, they are the whole matrix if they name environments; otherwise they apply to
    the packaged default. `fixed` are validated values, which replace those of both.
    """
    overrides, flags = overrides or {}, reader.Document(COMMAND_LINE, {})
    spec, document = spec_of(file, overrides)
    spec = spec.but(**fixed)
    if device := overrides.get("device"):
        devices = validate(RowSpec, {"device": device}, flags).device
        spec = spec.but(
            environments=[row.but(device=devices) for row in spec.environments],
            fallback=[row.but(device=devices) for row in spec.fallback],
        )
    notes = list(document.notes)
    rows = rows_of(spec, flags if "environments" in overrides else document, root, notes)
    names = [row.name for row in rows]
    if spec.baseline and spec.baseline not in names:
        hint = suggestion(spec.baseline, names)
        raise UsageError(f"{document.where('baseline')}: no row is named `{spec.baseline}`. {hint}")
    source = flags if "workloads" in overrides else document
    workloads = workloads_of(spec, source, root, rows, notes)
    if "workloads" in overrides or device:  # the figures are for the file's own comparison
        spec = spec.but(published=[])
    check_names(spec.published, names, [workload.name for workload in workloads], document)
    return Matrix(
        root=root,
        rows=rows,
        fallback=fallback_of(spec, document, root),
        workloads=workloads,
        baseline=spec.baseline or names[0],
        settings=spec.settings(),
        notes=list(dict.fromkeys(notes)),
    )
