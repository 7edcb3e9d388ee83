"""Expands `workloads` to one workload for each combination of parameters."""

import difflib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchmatrix.basics import protocol
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import slug, suggestion
from torchmatrix.config.builtins import BUILTINS
from torchmatrix.config.kinds import KINDS
from torchmatrix.config.matrix import Row, Workload
from torchmatrix.config.naming import numbered, params_label
from torchmatrix.config.reader import Document, read_text
from torchmatrix.config.rows import MAX_ROWS, product
from torchmatrix.config.schema import MatrixSpec, WorkloadSpec
from torchmatrix.config.section import validate


def _within(path: str, folder: Path) -> str | None:
    relative = os.path.relpath(path, folder)
    return None if relative.split(os.sep)[0] == os.pardir else relative


def _existing(name: str, root: Path, where: str) -> str:
    path = os.path.abspath(root / os.path.expanduser(name))
    if not os.path.exists(path):
        raise UsageError(f"{where}: there is no {name}. Paths start at {root}.")
    return path


def _require_python_notebook(path: str) -> None:
    try:
        notebook = json.loads(Path(path).read_bytes())
        has_code = any(cell["cell_type"] == "code" and cell["source"] for cell in notebook["cells"])
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
    except json.JSONDecodeError as error:
        cause = f"this is not a notebook ({error.msg})"
        raise UsageError(f"{path}:{error.lineno}: {cause}. Save it again in Jupyter.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{path}: not a notebook of format 4. Save it again in Jupyter.") from None
    if not (has_code and str(language).lower().startswith("python")):
        raise UsageError(f"{path}: this notebook has no Python to run. Name another.")


def _require_requests(path: str) -> None:
    try:
        protocol.requests_in(read_text(Path(path)))
    except ValueError as error:
        raise UsageError(f"{os.path.relpath(path)}:{error}") from None


def _refuse_misfits(spec: WorkloadSpec, kind: str, where: str) -> None:
    if spec.serve and (kind not in ("script", "command", "requests") or spec.max_steps):
        raise UsageError(
            f"{where}: a server's client is a script, a command or a file of requests, and runs "
            "to its end. For a test suite, set the server up in a fixture."
        )
    if kind == "requests" and not spec.serve:
        raise UsageError(f"{where}: `requests` needs a server. Add `serve`.")
    if spec.reader and (spec.serve or not KINDS[kind].prints):
        raise UsageError(f"{where}: `reader` goes with a script, notebook or command that saves.")


def _locate(spec: WorkloadSpec, root: Path, where: str) -> dict[str, Any]:
    """Returns what to run, and the folder that is copied for it."""
    kinds = [kind for kind in KINDS if getattr(spec, kind)]
    if len(kinds) != 1:
        raise UsageError(f"{where}: a workload needs exactly one of {', '.join(KINDS)}.")
    project, args = root, spec.args
    if spec.builtin:
        if spec.builtin not in BUILTINS:
            hint = suggestion(spec.builtin, BUILTINS)
            raise UsageError(f"{where}: there is no built-in workload `{spec.builtin}`. {hint}")
        name = target = spec.builtin
    elif command := spec.command or spec.tests:
        if spec.tests and spec.max_steps:
            raise UsageError(f"{where}: `max_steps` cannot cut a test suite. Name fewer tests.")
        name, target, args = slug(Path(command[0]).name), "", command + args
    else:
        path = _existing(getattr(spec, kinds[0]), root, where)
        if not os.path.isfile(path):
            raise UsageError(f"{where}: {path} is not a file. Name the Python file to run.")
        project = root if _within(path, root) else Path(path).parent
        name, target = Path(path).stem, os.path.relpath(path, project)
        if kinds == ["notebook"] or path.endswith(".ipynb"):
            kinds = ["notebook"]
            _require_python_notebook(path)
        elif kinds == ["requests"]:
            _require_requests(path)
    _refuse_misfits(spec, kinds[0], where)
    cwd = _within(_existing(spec.cwd, project, where), project)
    if cwd is None or not (project / cwd).is_dir():
        raise UsageError(f"{where}: `cwd` must be a folder inside {project}.")
    mounts = [_within(_existing(mount, root, where), project) for mount in spec.mounts]
    if None in mounts or "." in mounts:
        raise UsageError(f"{where}: `mounts` must lie inside {project}. Put a link there.")
    if spec.serve and kinds == ["script"]:
        kinds, target, args = ["command"], "", ["python", os.path.relpath(target, cwd), *args]
    return {
        "name": spec.name or name,
        "kind": kinds[0],
        "target": target,
        "project": os.path.relpath(project, root),
        "cwd": cwd,
        "args": args,
        "serve": spec.serve,
        "reader": spec.reader,
        "mounts": mounts,
        "gpu_only": spec.gpu_only,
    }


def _check_row_params(rows: list[Row], workloads: list[Workload]) -> None:
    builtins = {w.builtin.params for w in workloads if w.builtin}
    known = {name for params in builtins for name in params.model_fields}
    for row in rows:
        unknown = sorted(set(row.params) - known)
        if unknown and all(workload.builtin for workload in workloads):
            hint = suggestion(unknown[0], known)
            raise UsageError(f"{row.origin}: no workload has a parameter `{unknown[0]}`. {hint}")
        for params in builtins:
            own = {name: value for name, value in row.params.items() if name in params.model_fields}
            validate(params, own, Document(row.origin))


def _unfilled(args: list[str], known: set[str], where: str) -> Iterator[str]:
    """Braces may be the program's own, so only a near miss of a parameter is refused."""
    for name in re.findall(r"(?<![${])\{( *[^\W\d][\w./-]* *)\}", " ".join(args)):
        if name in known:
            continue
        alike = {other.lower(): other for other in known}
        problem = f"{where}: `{{{name}}}` names no parameter"
        if close := difflib.get_close_matches(name.strip().lower(), alike, n=1, cutoff=0.75):
            raise UsageError(f"{problem}. Did you mean `{{{alike[close[0]]}}}`?")
        yield f"{problem}, so it is passed on as it is written."


def workloads_of(
    spec: MatrixSpec, document: Document, root: Path, rows: list[Row], notes: list[str]
) -> list[Workload]:
    workloads = []
    for index, entry in enumerate(spec.workloads):
        where = document.where("workloads", index)
        keys = _locate(entry, root, where)
        if document.lines:  # a command line has no parameters
            known = {
                *["port"] * bool(entry.serve),
                *entry.params,
                *(name for row in rows for name in row.params),
            }
            notes += _unfilled(keys["args"], known, document.where("workloads", index, "args"))
        points = list(product(entry.params, where))
        for params in points:
            swept = {k: v for k, v in params.items() if any(p[k] != v for p in points)}
            if entry.builtin:
                at = ("workloads", index, "params")
                checked = validate(BUILTINS[entry.builtin].params, params, document, at)
                params = checked.model_dump(exclude_unset=True)
            named = {**keys, "name": " ".join([keys["name"], *params_label(swept)])}
            workloads.append(
                Workload(**named, params=params, metrics=entry.metrics, max_steps=entry.max_steps)
            )
        if len(workloads) > MAX_ROWS:
            raise UsageError(f"{where}: the limit is {MAX_ROWS} workloads. Split the file.")
    if not workloads:
        raise UsageError(f"{document.where('workloads')}: `workloads` is empty. Name one.")
    _check_row_params(rows, workloads)
    names = numbered([workload.name for workload in workloads])
    return [workload.but(name=name) for workload, name in zip(workloads, names, strict=True)]
