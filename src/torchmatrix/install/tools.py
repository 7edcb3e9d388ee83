"""Runs a program that must not outlive the runner."""

import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from torchmatrix.basics import paths

# Runs its arguments, and kills their whole process group at the end of its input. That comes when
# the runner is done with them or dies, even of SIGKILL.
_TIED = 'exec 3<&0; { read _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


def run(
    argv: list[str],
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    cwd: Path | None = None,
) -> tuple[int, str]:
    """Runs a program, and returns its exit status and output."""
    lines: list[str] = []
    with subprocess.Popen(
        ["/bin/sh", "-c", _TIED, "sh", *argv],
        start_new_session=True,
        env=env,
        cwd=cwd or paths.cache("scratch"),  # away from any project's own uv settings
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or []:
            lines.append(line)
            if on_line:
                on_line(line)
        return process.wait(), "".join(lines)
