"""Reads and writes a lock: a requirements file with hashes, where a comment names each source."""

import re

from torchmatrix.config.matrix import Origin
from torchmatrix.config.requirements import name_of

Packages = dict[str, Origin]
"""These are requirements such as `numpy==2.2.6`, each with where its files come from."""
_FROM = "# from "


def _lines(lock: str) -> list[str]:
    return [line.strip() for line in re.sub(r"\s*\\\n\s*", " ", lock).splitlines()]


def entries(lock: str) -> list[str]:
    """Splits a lock into one line for each package, without its comments."""
    return [line for line in _lines(lock) if line and not line.startswith("#")]


def version_of(line: str) -> str:
    match = re.match(r"[\w.-]+(?:\[.*?\])?\s*===?\s*([^\s;,]+)", line)
    return match[1] if match else ""


def parse(lock: str) -> Packages:
    packages: Packages = {}
    for line in _lines(lock):
        if line.startswith(_FROM) and packages:
            last = next(reversed(packages))
            packages[last] = packages[last].but(source=line.removeprefix(_FROM))
        elif line and not line.startswith(("#", "--")):
            requirement, *hashes = re.split(r"\s+--hash[= ]", line)
            packages[requirement] = Origin(version=version_of(requirement), hashes=hashes)
    return packages


def render(packages: Packages) -> str:
    return "".join(
        " \\\n    --hash=".join([line, *origin.hashes])
        + (f"\n    {_FROM}{origin.source}\n" if origin.source else "\n")
        for line, origin in packages.items()
    )


def by_name(packages: Packages) -> dict[str, Origin]:
    return {name_of(line): origin for line, origin in packages.items() if name_of(line)}


def exact(line: str) -> str:
    """`==2.6.0` would also match `2.6.0+cpu`, which is another build with other hashes."""
    return re.sub(r"^([\w.-]+)==(?=[^\s+=*]+(\s|$))", r"\1===", line)
