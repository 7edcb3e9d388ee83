"""Finds the oldest releases that a project's declared ranges allow."""

import re
from collections.abc import Callable
from typing import Any

from torchmatrix.basics.errors import RowError
from torchmatrix.basics.text import listed, one_line
from torchmatrix.config.requirements import name_of

_WITHOUT_WHEELS = re.compile(r"[Ww]heels are required for `([\w.-]+)`")

Resolve = Callable[[list[str]], list[dict[str, Any]]]
"""It gives the packages of uv's pylock.toml under these options."""


def _is_pure(package: dict[str, Any]) -> bool:
    return "-none-any.whl" in str(package.get("wheels"))


def _resolved(resolve: Resolve, built: set[str]) -> list[dict[str, Any]]:
    """Takes wheels for the packages in `built`, but for those that have none at all."""
    try:
        return resolve(["--resolution=lowest-direct", *(f"--only-binary={n}" for n in built)])
    except RowError as error:
        if lacking := built & {*map(name_of, _WITHOUT_WHEELS.findall(error.output))}:
            return _resolved(resolve, built - lacking)
        raise


def lowest(resolve: Resolve, notes: list[str]) -> list[str]:
    """Pins the direct dependencies. A compiled one counts from its first wheel for this Python."""
    direct = {package["name"]: package for package in resolve(["--no-deps"])}
    compiled = {name for name, package in direct.items() if not _is_pure(package)}
    try:
        found = _resolved(resolve, compiled)
    except RowError as error:
        found, compiled = _resolved(resolve, {*direct}), {*direct}
        notes.append(f"The very lowest releases cannot be built: {one_line(str(error), 200)}")
    if compiled:
        notes.append(
            f"`lowest` has the oldest wheels for its Python of {listed(sorted(compiled))}."
        )
    return [f"{p['name']}=={p['version']}" for p in found if p["name"] in direct and "version" in p]
