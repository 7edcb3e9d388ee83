"""Holds what container engines share: the layout inside one, and fitting packages to a base."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.engines import model_caches
from torchmatrix.engines.base import Environment, Pins, Pipe
from torchmatrix.facts import catalog
from torchmatrix.facts.advice import is_missing_tag
from torchmatrix.install.environments import Installed, install
from torchmatrix.install.locks import Target
from torchmatrix.install.uv import download_python, find_python
from torchmatrix.plan.rows import PlannedRow

PREFIX = "/opt/torchmatrix"
INPUTS = "/torchmatrix"
HOME = "/var/tmp"  # writable by any uid, and so is a volume that is mounted on it
SHELL_SILENCE_S = 120

_INSPECT = """
echo "arch=$(uname -m)"; echo "libc=$(getconf GNU_LIBC_VERSION 2>/dev/null)"
echo "compiler=$(command -v g++)"
for name in python{minor} python3 python; do
    "$name" -c 'import os, platform, sys, ctypes, json; print("python=%s %s" % (
platform.python_version(), os.path.realpath(sys.executable)))' 2>/dev/null
done; true
"""
# An image need not put its virtual environment on the PATH.
_FIND_PYTHON = """
usual=$(command -v python || command -v python3 || echo python)
for place in {places}; do
    if [ -f "$place/pyvenv.cfg" ]; then exec "$place/bin/python" "$@"; fi
done
exec "$usual" "$@"
"""


def place_of(name: str) -> str:
    """Returns the path of an input inside a container."""
    return f"{INPUTS}/{name}"


def supervisor_argv(environment: Environment) -> list[str]:
    """Returns the supervisor's command, which replaces the image's entry point."""
    args = ["-E", place_of("bench"), "supervisor"]
    if environment.python:
        return [environment.python, *args]
    places = [*map(shlex.quote, environment.started_from), '"${usual%/bin/*}"']
    places += [shlex.quote(f"{environment.workdir}/{name}") for name in (".venv", "venv", ".")]
    return ["/bin/sh", "-c", _FIND_PYTHON.format(places=" ".join(places)), "sh", *args]


def user_variables() -> dict[str, str]:
    """torch looks the user up by uid, which the image does not know, unless USER is set."""
    return {
        "USER": os.environ.get("USER") or "user",
        "HOME": HOME,
        **model_caches.of_kernels(f"{HOME}/.cache"),
        **model_caches.of_libraries(f"{HOME}/.cache"),
    }


def read_all(pipe: Pipe) -> str:
    try:
        return b"".join(iter(lambda: pipe.receive(SHELL_SILENCE_S), b"")).decode(errors="replace")
    except TimeoutError:
        raise RowError(f"a shell in the image gave no answer in {SHELL_SILENCE_S} s") from None


def obtain_base(
    row: PlannedRow, pins: Pins, obtain: Callable[[str], tuple[str, str | None]]
) -> tuple[str, str | None, list[str]]:
    """Obtains the row's image, or a spare if its tag is deleted. Adds a note in that case."""
    wanted = pins.pulled or row.image or row.base or ""
    missing = []
    for name in [wanted] if pins.pulled else [wanted, *row.spare_bases]:
        note = (
            f"{wanted} no longer exists, so {row.name} runs on {name}. "
            "The CUDA under test is the same, because the wheel brings its own libraries."
        )
        try:
            return *obtain(name), [] if name == wanted else [note]
        except RowError as error:
            if not is_missing_tag(str(error)):
                raise
            missing.append(error)
    raise missing[0]


@dataclass(frozen=True)
class Fitted:
    """Holds a row's packages, installed on this machine for one base image."""

    installed: Installed
    python: Path | None
    """This is a standalone Python, where the base has none of the right version."""
    needs_compiler: bool

    def mounted(self, engine: str, image: str) -> Environment:
        mounts = {f"{PREFIX}/env": self.installed.folder}
        return Environment(
            engine=engine,
            key=content_key(image, self.installed.folder.name),
            python=f"{PREFIX}/env/bin/python",
            image=image,
            lock=self.installed.lock,
            folders=self.installed.folders,
            mounts={**mounts, f"{PREFIX}/python": self.python} if self.python else mounts,
        )


def fit(row: PlannedRow, root: Path, pins: Pins, base: str, shell: Callable[[str], str]) -> Fitted:
    """`base` is the image's id. `shell` runs a script in it, and is only called once per image."""
    version = row.python or ""
    script = _INSPECT.format(minor=catalog.minor(version))
    remembered = paths.cache("facts") / f"{content_key(base, script)}.base"
    facts = remembered.read_text() if remembered.exists() else shell(script)
    arch, libc = re.search(r"arch=(\w+)", facts), re.search(r"libc=glibc 2\.(\d+)", facts)
    if not arch or not libc:
        raise RowError(
            f"torch's wheels need glibc, and {row.base} has none. Name another `base`", facts
        )
    if not remembered.exists():
        paths.write_whole(remembered, facts)
    pythons = [
        path
        for found, path in re.findall(r"python=(\S+) (.+)", facts)
        if catalog.matches(found, version)
    ]
    standalone = None if pythons else download_python(version, f"linux-{arch[1]}-gnu")
    glibc = max(known for known in (17, 28, *range(31, 41)) if known <= max(17, int(libc[1])))
    target = Target(find_python(catalog.minor(version)), f"{arch[1]}-manylinux_2_{glibc}")
    python = pythons[0].strip() if pythons else f"{PREFIX}/python/bin/python3"
    installed = install(row, root, target, pins.lock, python)
    return Fitted(installed, standalone, row.compiler and "compiler=/" not in facts)


def with_overlay(
    own: Environment, row: PlannedRow, root: Path, pins: Pins, shell: Callable[[str], str]
) -> Environment:
    """Mounts the row's `locked` packages, to go before those of its ready-made image."""
    if not row.locked:
        return own
    mounted = fit(row, root, pins, own.image or "", shell).mounted(own.engine, own.image or "")
    overlay = f"{PREFIX}/env/lib/python{row.python}/site-packages"
    keys = mounted.model_dump(include={"key", "lock", "folders", "mounts"})
    return own.but(overlay=overlay, **keys)
