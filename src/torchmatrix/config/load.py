"""A matrix from a file, from the command line, or from both."""

from pathlib import Path
from typing import Any

from torchmatrix.basics import paths
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import suggestion
from torchmatrix.config import reader
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.published import check_names
from torchmatrix.config.rows import fallback_of, rows_of
from torchmatrix.config.schema import MatrixSpec, RowSpec
from torchmatrix.config.section import validate
from torchmatrix.config.workloads import workloads_of

COMMAND_LINE = "command line"


def load(file: Path | None, root: Path, overrides: dict[str, Any] | None = None) -> Matrix:
    """`overrides` are top-level keys, and `device` for every row.

    Without a file, they are the whole matrix if they name environments; otherwise they apply to
    the packaged default.
    """
    overrides = dict(overrides or {})
    device = overrides.pop("device", None)
    flags = reader.Document(COMMAND_LINE)
    if "environments" in overrides:
        document, spec = flags, validate(MatrixSpec, overrides, flags)
    else:
        text = reader.read_text(file or paths.shipped("matrix.yaml"))
        document = reader.parse(text, str(file or "the default matrix"))
        spec = validate(MatrixSpec, document.data, document)
        changed = validate(MatrixSpec, {**overrides, "environments": {}}, flags)
        spec = spec.but(**{key: getattr(changed, key) for key in overrides})
    if device:
        devices = validate(RowSpec, {"device": device}, flags).device
        spec = spec.but(
            environments=[row.but(device=devices) for row in spec.environments],
            fallback=[row.but(device=devices) for row in spec.fallback],
        )
    notes: list[str] = []
    rows = rows_of(spec, document, root, notes)
    names = [row.name for row in rows]
    if spec.baseline and spec.baseline not in names:
        hint = suggestion(spec.baseline, names)
        raise UsageError(f"{document.where('baseline')}: no row is named `{spec.baseline}`. {hint}")
    workloads = workloads_of(spec, flags if "workloads" in overrides else document, root, rows)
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
