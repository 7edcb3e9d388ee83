"""Reads `[tool.torchmatrix]` in pyproject.toml, which takes the keys of a matrix file."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from torchmatrix.basics import toml
from torchmatrix.basics.data import map_leaves
from torchmatrix.config.reader import Document, Unquoted, normal_key, read_text

FILE = "pyproject.toml"
_TABLE = ("tool", "torchmatrix")


def _as_written(value: Any) -> Any:
    """Gives a scalar as text, as the YAML reader leaves it."""
    return value if isinstance(value, str) else Unquoted(str(value).lower())


def table_in(file: Path) -> Any:
    tools = toml.read(file, Unquoted).get("tool")
    return map_leaves(_as_written, tools.get("torchmatrix", {})) if isinstance(tools, dict) else {}


def keys_in(folder: Path) -> dict[str, Any]:
    """Returns no keys if the project has no such table."""
    table = table_in(folder / FILE)
    return {normal_key(k): v for k, v in table.items()} if isinstance(table, dict) else {"": table}


def _lines(text: str) -> dict[tuple[str, ...], int]:
    """Finds the lines of its headers and keys, for messages. tomli does not keep them."""
    found: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    seen: Counter[tuple[str, ...]] = Counter()
    for number, line in enumerate(text.split("\n"), 1):
        if not (match := re.match(r"""\s*(\[*)([\w.'" -]+?)\s*(\]+\s*(#|$)|=)""", line)):
            continue
        keys = tuple(normal_key(key.strip(" '\"")) for key in match[2].split("."))
        if match[1]:
            table = (*keys, str(seen[keys])) if match[1] == "[[" else keys
            seen[keys] += 1
        place = table if match[1] else table + keys
        for end in range(2, len(place) + 1) if place[:2] == _TABLE else ():
            found.setdefault(place[2:end], number)
    return found


def document_of(file: Path) -> Document:
    lines = _lines(read_text(file))
    return Document(str(file), table_in(file), lines)
