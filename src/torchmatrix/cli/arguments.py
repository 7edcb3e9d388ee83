"""Turns the command line's options into what is asked for."""

import shlex
import sys
from typing import Any

from torchmatrix.cli.options import MatrixOptions, Overrides, UpgradeOptions
from torchmatrix.workflow.options import Options

_OUTPUT_OPTIONS = ("--out", "--junit", "--markdown", "--format")


def asked(command: str, overrides: Overrides, *groups: MatrixOptions | UpgradeOptions) -> Options:
    keys: dict[str, Any] = {k: v for group in groups for k, v in vars(group).items() if v}
    after = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    keys["may_be_a_program"] = after == [keys.get("workload"), *keys.get("args", [])]
    return Options.model_validate({**keys, "command": command, "settings": overrides.given()})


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
