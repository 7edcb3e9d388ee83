"""Names rows by their own keys."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from torchmatrix.basics.data import grouped
from torchmatrix.basics.secrets import SECRET_NAME, in_option, is_secret
from torchmatrix.basics.text import redact_urls, slug
from torchmatrix.config.matrix import Row
from torchmatrix.facts import catalog

MAX_LABEL = 40


def params_label(params: dict[str, Any]) -> list[str]:
    shown = {key: str(value) for key, value in params.items()}
    return [f"{key}={slug(text)}" for key, text in shown.items() if not in_option(key, text)]


def _env_label(row: Row) -> list[str]:
    env = {k: v for k, v in row.env.items() if not (SECRET_NAME.search(k) or is_secret(k, v or ""))}
    return params_label(env)


def _package_label(requirement: str) -> str:
    words = {"==": "", ">=": "-from-", "<=": "-to-", "<": "-below-", ">": "-above-", "!=": "-not-"}
    spec = redact_urls(requirement).split(";")[0].split(" --")[0].replace(" ", "")
    spec = re.sub(r"@\w+[+:].*", "", spec)  # a URL is long, and may name a private path
    return slug(re.sub("[=<>!]=|[<>]", lambda match: words[match[0]], spec))


def _versions(row: Row) -> list[str]:
    own_wheel = row.cuda and catalog.wheel_of(row.cuda)
    return [
        f"torch{row.torch}" if row.torch else "",
        f"cuda{row.cuda}" if row.cuda else "",
        row.wheel if row.wheel and row.wheel != own_wheel else "",
    ]


def _sides(row: Row) -> list[str]:
    """A project's own lock is not named beside what overrides it."""
    is_named = row.project and not (row.ref or row.torch or row.upgrade or row.resolution)
    source = PurePath(row.project or "").name or "project" if is_named else row.ref
    words = filter(None, [source, row.resolution, row.dockerfile, row.conda])
    moved = [*map(_package_label, row.upgrade)]
    moved[1:] = (
        [f"and-{len(moved) - 1}-more"]
        if len("-".join(moved)) > MAX_LABEL and moved[2:]
        else moved[1:]
    )
    return [*map(slug, words), *_versions(row), *moved]


def _folders(row: Row) -> list[str]:
    parts = PurePath(row.interpreter or row.project or "").parts
    return [slug(part) for part in parts[::-1] if not re.fullmatch(r"\W+|bin|python[\d.]*", part)]


def _fallback(row: Row) -> str:
    if row.image:
        return slug(row.image.rpartition("/")[2])
    if row.interpreter:
        path = PurePath(row.interpreter)
        return slug(path.parent.parent.name if path.parent.name == "bin" else path.name)
    return _package_label(row.packages[0]) if row.packages else f"python{row.python or ''}"


# In the order in which they are used to tell rows apart.
_TRAITS: list[Callable[[Row], list[str]]] = [
    _versions,
    lambda row: [*map(_package_label, row.upgrade)],
    lambda row: [f"py{row.python}"] if row.python else [],
    lambda row: [slug(row.device)] if row.device != "auto" else [],
    lambda row: [f"threads{row.threads}"] if row.threads else [],
    lambda row: params_label(row.params),
    lambda row: [_package_label(package) for package in row.packages if package[:1] != "-"],
    _env_label,
    lambda row: [*map(slug, filter(None, [row.target])), *params_label(row.build_args)],
    lambda row: [slug(row.base.rpartition("/")[2])] if row.base else [],
    _folders,
]


def named(rows: list[Row]) -> list[Row]:
    """Rows that would share a name get what they differ in added to it, or else a number."""
    names = [r.given_name or "-".join(filter(None, _sides(r))) or _fallback(r) for r in rows]
    for trait in _TRAITS:
        for indexes in grouped((name, index) for index, name in enumerate(names)).values():
            common = set.intersection(*(set(trait(rows[index])) for index in indexes))
            for index in indexes:
                own = [part for part in trait(rows[index]) if part and part not in common]
                names[index] = "-".join([names[index], *own[:3]])
    return [row.but(name=name) for row, name in zip(rows, numbered(names), strict=True)]


def numbered(names: list[str]) -> list[str]:
    taken = set(names)
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}-{seen[name]}" in taken:
            seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return unique
