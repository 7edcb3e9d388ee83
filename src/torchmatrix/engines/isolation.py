"""Protects the user's files from a workload that runs outside a container."""

import contextlib
import json
import os
import sys
import threading
from functools import cache
from pathlib import Path

from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.basics.protocol import ISOLATION_VARIABLE, Protection
from torchmatrix.basics.text import listed, one_line
from torchmatrix.engines import model_caches
from torchmatrix.engines.base import Launch
from torchmatrix.install.tools import run

_NOTES = {
    "landlock": (
        "This system allows no overlay in a user namespace, so a write outside the project is "
        "refused, and not redirected."
    ),
    "audit": (
        "This system allows neither an overlay nor Landlock. Only the writes that Python itself "
        "makes outside the project are refused: a C library or another program can still change "
        "your files. `--engine docker` prevents that."
    ),
}
_ASKING = threading.Lock()  # rows are prepared side by side


@cache
def _best_mode() -> str:
    status, output = run([sys.executable, "-I", str(paths.shipped("bench")), "isolation"])
    if status or not output.split():
        raise TorchmatrixError(f"your files cannot be protected: {one_line(output[-300:])}")
    if note := _NOTES.get(found := output.split()[-1]):
        progress.say(note)
    return found


def mode() -> str:
    """Names the module of bench/isolation that works here. A weaker one is announced, once."""
    with _ASKING:
        return _best_mode()


def _left_open() -> list[str]:
    return [*filter(None, os.environ.get("TORCHMATRIX_WRITABLE", "").split(os.pathsep))]


def notes() -> list[str]:
    found = [_NOTES[mode()]] if mode() in _NOTES else []
    if folders := listed(_left_open()):
        found.append(
            f"As TORCHMATRIX_WRITABLE asks, writes to {folders} last, and are not compared."
        )
    return found


def variables(home: Path, is_the_users: bool, launch: Launch) -> dict[str, str]:
    """Tells the supervisor what to protect, and keeps caches warm within what that allows."""
    home.mkdir(exist_ok=True)
    given = {**os.environ, **launch.env}
    found, writable = model_caches.of_kernels(str(home)), [str(home)]
    for folder in _left_open():
        with contextlib.suppress(OSError):  # a write to it then fails, as it would in a plain run
            os.makedirs(folder, exist_ok=True)
        writable.append(os.path.abspath(folder))
    if mode() != "overlay":
        found.update(model_caches.of_libraries(str(home)))
        # An existing environment may lack its bytecode, and none can be added to it.
        found.update({"PYTHONPYCACHEPREFIX": str(home / "bytecode")} if is_the_users else {})
    if mode() != "overlay" and launch.network:
        links, own = model_caches.on_this_machine(home)
        found.update(own)
        writable.append(str(links))
    caches = list(map(str, model_caches.all_of_the_user(given)))
    return {**found, ISOLATION_VARIABLE: json.dumps(Protection(mode(), writable, caches))}
