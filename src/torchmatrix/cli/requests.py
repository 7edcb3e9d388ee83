"""From options to a request."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from torchmatrix.basics.errors import UsageError
from torchmatrix.cli.options import MatrixOptions, Overrides, UpgradeOptions
from torchmatrix.config.builtins import BUILTINS
from torchmatrix.plan.rows import Choices
from torchmatrix.records.run import Request

DEFAULT_FILE = Path("matrix.yaml")
_OUTPUT_OPTIONS = ("--out", "--junit", "--markdown", "--format")


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _row(text: str, index: str | None) -> dict[str, Any]:
    if text == "current":
        return {"name": text, "interpreter": text}
    is_version = (
        re.match(r"(?i)(torch)?(==)?v?\d+\.\d|nightly$|latest$", text) and os.sep not in text
    )
    return _given(torch=text, index=index) if is_version else {"interpreter": text}


def _inline_matrix(upgrade: UpgradeOptions, has_file: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if upgrade.workload:
        kind = "builtin" if upgrade.workload in BUILTINS else "script"
        extras = _given(args=upgrade.args, max_steps=upgrade.max_steps, mounts=upgrade.mount)
        keys["workloads"] = [{kind: upgrade.workload, **extras}]
    elif upgrade.max_steps or upgrade.mount:
        raise UsageError(
            "--max-steps and --mount go with a script. Name one, or use the file's keys."
        )
    shared = _given(
        packages=upgrade.packages,
        requirements=upgrade.requirements,
        python=upgrade.python,
        threads=upgrade.threads,
    )
    if upgrade.candidates and has_file:
        raise UsageError("-c and --to both name the rows. Leave one out.")
    if upgrade.candidates:
        if not upgrade.workload:
            raise UsageError(f"name a script to check, or a built-in: {', '.join(BUILTINS)}.")
        candidates = [
            _row(text, upgrade.index) for texts in upgrade.candidates for text in texts.split(",")
        ]
        keys.update(
            environments=[_row(upgrade.baseline or "current", None), *candidates], defaults=shared
        )
    elif upgrade.baseline or upgrade.index or shared or (upgrade.workload and not has_file):
        raise UsageError("there is no candidate. Name the version to try, such as `--to 2.7.1`.")
    return keys


def request_for(
    command: str, upgrade: UpgradeOptions, matrix: MatrixOptions, overrides: Overrides
) -> Request:
    inline = _inline_matrix(upgrade, matrix.config is not None)
    rows = inline.get("environments")
    beside = (DEFAULT_FILE, DEFAULT_FILE.with_suffix(".yml"))
    file = None if rows else matrix.config or next(filter(Path.exists, beside), None)
    if file and "workloads" in inline and "script" in inline["workloads"][0]:
        inline["workloads"][0]["script"] = os.path.relpath(upgrade.workload or "", file.parent)
    return Request.model_validate(
        {
            "command": command,
            "root": str(file.parent) if file else ".",
            "file": file and file.name,
            "overrides": {**inline, **overrides.given()},
            "choices": Choices(
                only=matrix.only or [], as_declared=matrix.as_declared, control=matrix.control
            ),
            "keep_packages": bool(
                rows and "interpreter" in rows[0] and any("torch" in row for row in rows)
            ),
        }
    )


def typed_command() -> str:
    """Returns the command line, without --resume and the options that place its output."""
    words = iter(sys.argv[1:])
    kept = ["torchmatrix"]
    for word in words:
        if word == "--":
            kept += [word, *words]
        elif word in _OUTPUT_OPTIONS:
            next(words, None)
        elif word != "--resume" and word.partition("=")[0] not in _OUTPUT_OPTIONS:
            kept.append(word)
    return shlex.join(kept)
