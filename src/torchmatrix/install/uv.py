"""Runs uv, and finds Pythons through it."""

import os
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.progress import Update
from torchmatrix.basics.text import one_line
from torchmatrix.facts.catalog import matches
from torchmatrix.install.indexes import network_variables
from torchmatrix.install.tools import run

_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def _following_downloads(update: Update) -> Callable[[str], None]:
    sizes: dict[str, float] = {}
    done: set[str] = set()

    def on_line(line: str) -> None:
        if match := re.match(r"\s*Downloading (\S+) \(([\d.]+)([KMG]iB)\)", line):
            sizes[match[1]] = float(match[2]) * _UNITS[match[3]]
        elif match := re.match(r"\s*Downloaded (\S+)", line):
            done.add(match[1])
        if sizes:
            update(sum(sizes.get(name, 0) for name in done), sum(sizes.values()))

    return on_line


def uv(
    *args: str | Path, variables: dict[str, str] | None = None, update: Update | None = None
) -> str:
    defaults = {
        # Beside the environments, so that installing is hard-linking.
        "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(paths.cache("wheels")),
        "UV_PYTHON_INSTALL_DIR": str(paths.cache("pythons")),
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }
    argv = [find_uv_bin(), *map(str, args)]
    env = {**os.environ, **defaults, **(variables or {})}
    status, output = run(argv, env, update and _following_downloads(update))
    if status:
        start = re.search(r"(?m)^\s*(error:|×)", output)
        cause = re.sub(r"[×│├╰─▶]+|^\s*error:", "", output[start.start() :] if start else output)
        raise RowError(one_line(cause, 500), f"$ uv {' '.join(argv[1:])}\n{output}")
    return output


def download_python(version: str, system: str) -> Path:
    """Gets a standalone Python for a `system` like linux-x86_64-gnu. Its folder can be moved."""

    def installed() -> list[Path]:
        folders = paths.cache("pythons").glob(f"cpython-*-{system}")
        found = [f for f in folders if matches(f.name[8:], version) and not f.is_symlink()]
        return sorted(found, key=lambda folder: Version(folder.name.split("-")[1]))

    if not installed():
        try:
            request = f"cpython-{version}-{system}"
            uv("python", "install", "--no-bin", request, variables=network_variables())
        except RowError as error:
            raise RowError(
                f"Python {version} is not installed and could not be downloaded. Install it, "
                "choose another with `python:`, or name a `base:` that has it",
                error.output,
            ) from None
    return installed()[-1]


def find_python(version: str) -> Path:
    """Finds a Python of that version on this machine, or downloads one."""
    if matches(".".join(map(str, sys.version_info[:3])), version):
        return Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    path = [os.environ.get("PATH", ""), *map(str, sorted(pyenv.glob(f"{version}*/bin")))]
    search = {"PATH": os.pathsep.join(entry for entry in path if entry)}
    try:
        found = uv("python", "find", "--system", "--no-project", version, variables=search)
        return Path(found.splitlines()[-1]).resolve()
    except RowError:
        arch = platform.machine().replace("arm64", "aarch64")
        system = f"macos-{arch}-none" if sys.platform == "darwin" else f"linux-{arch}-gnu"
        return download_python(version, system) / "bin/python3"
