"""Turns `environments` into rows: it applies defaults, expands lists, and leaves some out."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import listed
from torchmatrix.config import requirements
from torchmatrix.config.matrix import Row
from torchmatrix.config.naming import named
from torchmatrix.config.reader import Document
from torchmatrix.config.schema import MatrixSpec, RowSpec
from torchmatrix.facts import catalog

MAX_ROWS = 256
AXES = ("torch", "cuda", "wheel", "python", "device", "threads")
_FILE_KEYS = ("dockerfile", "conda")
_READY_KEYS = ("interpreter", "image", *_FILE_KEYS)
_BUILD_KEYS = ("context", "target", "build_args")
_INSTALL_KEYS = (
    *("base", "packages", "requirements", "index"),
    *("project", "ref", "like", "extras", "groups", "upgrade", "resolution"),
)


def product(axes: dict[str, Any], where: str) -> Iterator[dict[str, Any]]:
    """Yields every combination. A list is an axis, and anything else is an axis of one."""
    lists = {key: value if isinstance(value, list) else [value] for key, value in axes.items()}
    if empty := [key for key, value in lists.items() if not value]:
        raise UsageError(f"{where}: `{empty[0]}` is an empty list. Give it a value or remove it.")
    if math.prod(map(len, lists.values())) > MAX_ROWS:
        raise UsageError(f"{where}: the lists give over {MAX_ROWS} combinations. Shorten them.")
    return (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))


def _with_defaults(spec: RowSpec, defaults: RowSpec, where: str) -> dict[str, Any]:
    own, shared = (part.model_dump(exclude_none=True) for part in (spec, defaults))
    if own.keys() & set(_READY_KEYS):
        shared = {key: value for key, value in shared.items() if key not in _READY_KEYS}
    if ready := [key for key in _READY_KEYS if key in own or key in shared]:
        installing = [k for k in _INSTALL_KEYS if k != "ref" or ready[0] not in _FILE_KEYS]
        if clash := [key for key in installing if key in own] + ready[1:]:
            raise UsageError(f"{where}: `{ready[0]}` is used as it is. Remove it or `{clash[0]}`.")
        unused = (*installing, "torch", "cuda", "wheel", "python")
        shared = {key: value for key, value in shared.items() if key not in unused}
    if "dockerfile" not in ready:
        for key in own.keys() & set(_BUILD_KEYS):
            raise UsageError(f"{where}: `{key}` is for a Dockerfile. Add `dockerfile`.")
        shared = {key: value for key, value in shared.items() if key not in _BUILD_KEYS}
    mappings = ("env", "params", "build_args")
    merged = {key: {**shared.get(key, {}), **own.get(key, {})} for key in mappings}
    return {**shared, **own, **merged}


def _exact(row: Row) -> Row:
    if not row.torch:
        if row.wheel and not row.ready_made:
            raise UsageError(f"{row.origin}: `wheel` names a build of torch. Add `torch`.")
        return row
    version, _, build = row.torch.partition("+")
    if build and row.wheel not in (None, build):
        raise UsageError(
            f"{row.origin}: torch {row.torch} contradicts `wheel: {row.wheel}`. Keep one."
        )
    # For an environment that exists already, `torch` is only a label to check.
    return row.but(
        torch=version if row.ready_made else catalog.load().exact(version), wheel=build or row.wheel
    )


def _expand(keys: dict[str, Any], where: str, root: Path) -> list[Row]:
    files = requirements.Requirements(root)
    for name in keys.pop("requirements", []):
        if not os.path.isfile(file := root / os.path.expanduser(name)):
            raise UsageError(f"{where}: there is no file {name}. Paths start at {root}.")
        files.read(file, files.packages)
    keys.update(packages=keys.get("packages", []) + files.packages, constraints=files.constraints)
    axes = {key: keys.pop(key) for key in AXES if key in keys}
    sweeps = list(product(keys.pop("params"), where))
    return [
        _exact(Row(**{**keys, **point, "name": ""}, given_name=keys.get("name"), origin=where))
        for point in product({**axes, "params": sweeps}, where)
    ]


def _labels(row: Row, axis: str) -> set[Any]:
    """Returns the values of `axis` in an `exclude` rule that stand for this row."""
    value = wheel_for(row) if axis == "wheel" else getattr(row, axis)
    if not value or axis not in ("torch", "cuda", "python"):
        return {value}
    versions = {value, catalog.minor(value)}
    if axis == "torch" and value == catalog.load().newest:
        versions.add("latest")
    return versions | {f"{version}+{wheel_for(row)}" for version in versions}


def _has(row: Row, key: str, wanted: Any) -> bool:
    if key in AXES:
        return bool(_labels(row, key) & set(wanted))
    actual: Any = getattr(row, key, None)
    if isinstance(wanted, dict):
        return all(
            name in actual and actual[name] in (value if isinstance(value, list) else [value])
            for name, value in wanted.items()
        )
    return set(wanted) <= set(actual or []) if isinstance(wanted, list) else bool(actual == wanted)


def wheel_for(row: Row) -> str | None:
    return row.wheel or (row.cuda and catalog.wheel_of(row.cuda))


def _nearest(version: str, known: list[str]) -> str:
    below = sorted((v for v in known if Version(v) <= Version(version)), key=Version)
    above = sorted((v for v in known if Version(v) > Version(version)), key=Version)
    return listed(below[-2:] + above[:2]) or "none"


def is_uncatalogued(torch: str) -> bool:
    """Tells whether it is too new or too early a build for the catalog, and so worth a try."""
    if torch == "nightly" or Version(torch).is_prerelease:
        return True
    return Version(torch) > Version(catalog.load().newest)


def _never_published(row: Row) -> str | None:
    known = catalog.load()
    if row.ready_made:
        return None
    if row.cuda and not row.base and catalog.minor(row.cuda) not in known.toolkits:
        nearest = _nearest(row.cuda, list(known.toolkits))
        return f"no image of CUDA {row.cuda} is known (nearest: {nearest}; or name a `base`)"
    if not row.torch or row.index or is_uncatalogued(row.torch):
        return None
    release, wheel = known.releases.get(row.torch), wheel_for(row)
    if not release:
        nearest = _nearest(row.torch, list(known.releases))
        return f"torch {row.torch} is not a known release (nearest: {nearest})"
    if wheel and not release.has(wheel):
        others = [name for name, other in known.releases.items() if wheel in (other.builds or [])]
        return (
            f"torch {row.torch} has no {wheel} build (it has {listed(release.builds or [])}; "
            f"the nearest releases with {wheel}: {_nearest(row.torch, others)})"
        )
    if row.python and release.nearest_python(row.python) != catalog.minor(row.python):
        return f"torch {row.torch} needs Python {' to '.join(release.python)}, not {row.python}"
    return None


def is_overridden(row: Row, line: str) -> bool:
    """Tells whether the row's `torch` or `upgrade` decides the version of `line`'s package."""
    is_under_test = requirements.name_of(line) in map(requirements.name_of, row.upgrade)
    return is_under_test or bool(row.torch and requirements.comes_with_torch(line))


def _without_overridden_pins(row: Row, notes: list[str]) -> Row:
    pins = [line for line in row.packages + row.constraints if is_overridden(row, line)]
    pins = [line for line in pins if line != requirements.name_of(line)]
    if pins:
        overridden = listed([pin.split(" --")[0] for pin in pins], 4)
        key = "torch" if row.torch else "upgrade"
        notes.append(f"{row.origin}: `{key}` overrides {overridden}.")
    unpinned = [name for name in map(requirements.name_of, pins) if name == "torchaudio"]
    return row.but(
        packages=[line for line in row.packages if line not in pins] + unpinned[:1],
        constraints=[line for line in row.constraints if line not in pins],
    )


def fallback_of(spec: MatrixSpec, document: Document, root: Path) -> list[Row]:
    """Expands `fallback` to rows, without applying `exclude` and without notes."""
    if not spec.fallback:
        return []
    alone = spec.but(environments=spec.fallback, exclude=[])
    return rows_of(alone, document, root, [], key="fallback")


def rows_of(
    spec: MatrixSpec, document: Document, root: Path, notes: list[str], key: str = "environments"
) -> list[Row]:
    rows: list[Row] = []
    given: dict[str, str] = {}
    rules = [rule.model_dump(exclude_none=True) for rule in spec.exclude]
    used: set[int] = set()

    def is_excluded(row: Row) -> bool:
        matching = {n for n, rule in enumerate(rules) if all(_has(row, k, rule[k]) for k in rule)}
        used.update(matching)
        return bool(matching)

    for index, entry in enumerate(spec.environments):
        where = document.where(key, index)
        if entry.name in given:
            raise UsageError(f"{where}: the name `{entry.name}` is taken at {given[entry.name]}.")
        given.update({entry.name: where} if entry.name else {})
        expanded = named(_expand(_with_defaults(entry, spec.defaults, where), where, root))
        wanted = [row for row in expanded if not is_excluded(row)]
        problems = [_never_published(row) for row in wanted]
        if wanted and all(problems):
            raise UsageError(f"{where}: {problems[0]}.")
        notes += [f"Left out: {problem}." for problem in problems if problem]
        real = [row for row, problem in zip(wanted, problems, strict=True) if not problem]
        rows += [_without_overridden_pins(row, notes) for row in real]
        if len(rows) > MAX_ROWS:
            raise UsageError(f"{where}: the limit is {MAX_ROWS} rows. Split the file.")
    if not rows:
        raise UsageError(f"{document.where('exclude')}: `exclude` leaves no row. Narrow it.")
    notes += [
        f"{document.where('exclude', index)}: this rule of `exclude` matches no row."
        for index in range(len(rules))
        if index not in used
    ]
    return named(rows)
