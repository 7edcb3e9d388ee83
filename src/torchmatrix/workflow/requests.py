"""Turns what was asked for into a request, which names the project's root and its matrix."""

import os
import re
from pathlib import Path
from typing import Any

from torchmatrix.basics import project
from torchmatrix.basics.errors import UsageError
from torchmatrix.config import pyproject
from torchmatrix.config.builtins import BUILTINS
from torchmatrix.config.kinds import PYTEST, program_of
from torchmatrix.config.load import DEFAULT_FILES
from torchmatrix.plan.rows import Choices
from torchmatrix.records.run import Request
from torchmatrix.workflow.named_sides import SideNamer, rebased
from torchmatrix.workflow.options import Options

NO_WORKLOAD = (
    f"name a script to check, a command after `--`, or a built-in: {', '.join(BUILTINS)}. "
    "Or set `workloads` under [tool.torchmatrix]."
)
_ROW_KEYS = {"threads", "extras", "groups", "target"}
_BUILD_OPTIONS = {"context", "target", "build_args"}
_NO_CANDIDATE = "there is no candidate. Name the version to try, such as `--to 2.7.1`."


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _script(asked: Options) -> Path | None:
    if not asked.workload or asked.workload in BUILTINS:
        return None
    path = Path(os.path.abspath(os.path.expanduser(asked.workload)))
    is_no_program = path.is_file() and not os.access(path, os.X_OK)
    is_python = is_no_program or path.suffix in (".py", ".ipynb")
    return path if is_python or not asked.may_be_a_program else None


def _command(words: list[str]) -> dict[str, Any]:
    if words[0] in ("uv", "poetry", "pipenv", "pdm") and words[1:2] == ["run"]:
        if not words[2:] or words[2].startswith("-"):
            raise UsageError(f"each side has its own environment. Leave out `{words[0]} run`.")
        words = ["python", *words[2:]] if words[2].endswith(".py") else words[2:]
    if (name := program_of(words)) in PYTEST:
        return {"tests": words, "name": "pytest"}
    script = next((Path(word).stem for word in words if word.endswith(".py")), None)
    return {"command": words, "name": (script if re.match("python", name) else None) or name}


def _workload(asked: Options, root: Path, cwd: Path) -> dict[str, Any]:
    keys = _given(max_steps=asked.max_steps, mounts=[rebased(m, root) for m in asked.mount])
    keys.update(_given(serve=asked.serve, reader=asked.reader))
    if asked.workload in BUILTINS:
        return {"builtin": asked.workload, **_given(args=asked.args), **keys}
    keys.update({} if cwd == root else {"cwd": os.path.relpath(cwd, root)})
    if not (script := _script(asked)):
        return {**_command([asked.workload or "", *asked.args]), **keys}
    if not script.exists() and script.suffix not in (".py", ".ipynb"):
        raise UsageError(
            f"there is no {asked.workload}. Name a script or a built-in ({', '.join(BUILTINS)}), "
            "or put a command after `--`."
        )
    kind = "requests" if asked.serve and script.suffix not in (".py", ".ipynb") else "script"
    return {kind: os.path.relpath(script, root), **_given(args=asked.args), **keys}


def _root_and_cwd(script: Path | None) -> tuple[Path, Path]:
    here = Path.cwd()
    root = project.root_of(here)
    if not script or (script.is_relative_to(root) and project.can_be_copied(root)):
        return root, here
    root = project.root_of(script.parent)
    if here.is_relative_to(root):
        return root, here
    return root, root if root.is_relative_to(here) else script.parent


def _rows(asked: Options, root: Path, table: dict[str, Any]) -> dict[str, Any]:
    script = _script(asked)
    namer = SideNamer(
        root,
        start=script.parent if script else Path.cwd(),
        takes_project=not (asked.requirements or asked.workload in BUILTINS),
        in_containers={**table, **asked.settings}.get("engine") in ("docker", "apptainer"),
    )
    defaults = _given(
        packages=[rebased(p, root) if p.startswith(".") else p for p in asked.packages],
        requirements=[rebased(file, root) for file in asked.requirements],
        python=asked.python and re.split(r"\s*,\s*", asked.python),
        context=asked.context and rebased(asked.context, root),
        build_args={
            name: value if sign else None
            for name, sign, value in (text.partition("=") for text in asked.build_args)
        },
        **asked.model_dump(include=_ROW_KEYS),
    )
    rows = namer.rows(asked.baseline, asked.candidates, asked.index)
    if defaults.keys() & _BUILD_OPTIONS and not any("dockerfile" in row for row in rows):
        raise UsageError("--target, --build-arg and --context need a side that is a Dockerfile.")
    return {"environments": rows, "defaults": defaults}


def _refuse_halves(asked: Options) -> None:
    if asked.serve and not asked.workload:
        raise UsageError("--serve needs a client: a file of requests, or a command after `--`.")
    if (asked.max_steps or asked.mount or asked.reader) and not asked.workload:
        raise UsageError(
            "--max-steps, --mount and --reader go with a script. Name one, or use the file's keys."
        )
    if asked.candidates and asked.config:
        raise UsageError("-c and --to both name the rows. Leave one out.")
    of_rows = {
        "baseline",
        "index",
        "packages",
        "requirements",
        "python",
        *_ROW_KEYS,
        *_BUILD_OPTIONS,
    }
    wants_rows = asked.model_dump(include=of_rows, exclude_defaults=True)
    if not asked.candidates and (wants_rows or (asked.workload and not asked.config)):
        raise UsageError(_NO_CANDIDATE)


def _matrix_file(asked: Options) -> Path | None:
    if file := asked.config or next(filter(Path.exists, map(Path, DEFAULT_FILES)), None):
        return file
    if "environments" in (table := pyproject.keys_in(Path())):
        return Path(pyproject.FILE)
    if table and asked.command != "run":
        raise UsageError(_NO_CANDIDATE)
    return None


def request_for(asked: Options) -> Request:
    _refuse_halves(asked)
    rows = {}
    if asked.candidates:
        root, cwd = _root_and_cwd(_script(asked))
        table = pyproject.keys_in(root)
        file = Path(os.path.relpath(root), pyproject.FILE) if table else None
        rows = _rows(asked, root, table)
        base, *refs = (row.get("ref") for row in rows["environments"])
        has_base = base and set(refs) != {base}  # which may name the workloads
        if not (asked.workload or "workloads" in table or has_base):
            raise UsageError(NO_WORKLOAD)
    else:
        file = _matrix_file(asked)
        root = cwd = Path(os.path.abspath(file.parent if file else ""))
    inline = {"workloads": [_workload(asked, root, cwd)]} if asked.workload else {}
    return Request(
        command=asked.command,
        root=str(file.parent) if file else os.path.relpath(root),
        file=file.name if file else None,
        overrides={**inline, **rows, **asked.settings},
        choices=Choices(only=asked.only, as_declared=asked.as_declared, control=asked.control),
    )
