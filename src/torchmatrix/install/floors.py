"""Finds the oldest releases that a project's declared ranges allow."""

import re
from collections.abc import Callable

from torchmatrix.basics.errors import RowError
from torchmatrix.config.requirements import name_of

_WITHOUT_WHEELS = re.compile(r"[Ww]heels are required for `([\w.-]+)`")


def lowest(resolve: Callable[[list[str]], list[str]]) -> list[str]:
    """Pins the direct dependencies. `resolve` gives uv's pins under these options.

    A release without a wheel for this Python predates it, so it counts only where none has one.
    """
    direct = {name_of(line) for line in resolve(["--no-deps"])}
    built = set(direct)
    while True:
        options = [f"--only-binary={name}" for name in sorted(built)]
        try:
            found = resolve(["--resolution=lowest-direct", *options])
        except RowError as error:
            if not (lacking := built & {*map(name_of, _WITHOUT_WHEELS.findall(error.output))}):
                raise
            built -= lacking
        else:
            return [line for line in found if name_of(line) in direct]
