"""Reduces lines, values and arrays to what a sample stores: some text, digests and a checksum."""

from __future__ import annotations

import array
import contextlib
import importlib
import re
import zlib
from collections.abc import Mapping
from typing import Any, Iterable, Iterator

from .digests import Digester

MAX_LINES, MAX_LINE_LENGTH = 4000, 2000
MAX_GROUPS, MAX_COLUMNS = 16, 64
_FRACTION = re.compile(r"(?<![\w.])-?\d+(?:\.\d+(?:[eE][-+]?\d+)?|[eE][-+]?\d+)(?![\w.])")


def leaves(
    value: Any, lengths: bool = False, path: tuple[str, ...] = (), parents: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields each value with the keys that lead to it. With `lengths`, a list's is one too."""
    if not isinstance(value, (Mapping, list, tuple)):
        yield path, value
    elif id(value) not in parents:  # a configuration may link back to its parent
        is_named = isinstance(value, Mapping)
        for key in sorted(value, key=str) if is_named else range(len(value)):
            own = path + (str(key),) * is_named
            yield from leaves(value[key], lengths, own, (*parents, id(value)))
        if lengths and isinstance(value, list):
            yield (*path, "length"), len(value)


def is_an_array(value: Any) -> bool:
    is_numeric = getattr(getattr(value, "dtype", None), "kind", "f") in "biufc"
    return bool(is_numeric and getattr(value, "ndim", 0))


class Content:
    """Collects results. Past the limit on lines, they go into a digest and a checksum."""

    def __init__(self, max_lines: int = MAX_LINES) -> None:
        self.lines: list[str] = []
        self.max_lines = max_lines
        self.groups: dict[str, Digester] = {}
        self.fractions: dict[str, array.array[float]] = {}
        self.unread_checksum = 0

    def add_line(self, line: str, name: str = "") -> None:
        if len(self.lines) < self.max_lines and len(line) <= MAX_LINE_LENGTH:
            self.lines.append(f"{name}\t{line}" if name else line)
            return
        found = _FRACTION.findall(line)
        for place, text in enumerate(found, 1):  # one column's scale must not hide another's change
            own = f"{name} number {place}" if 1 < len(found) <= MAX_GROUPS else name
            group = own if own in self.fractions or len(self.fractions) < MAX_COLUMNS else ""
            self.fractions.setdefault(group, array.array("d")).append(float(text))
        self.add_bytes(f"{name}\t{_FRACTION.sub('', line)}\n".encode(errors="replace"))

    def add_bytes(self, data: bytes) -> None:
        self.unread_checksum = zlib.crc32(data, self.unread_checksum)

    def add_array(self, name: str, values: Any) -> None:
        # Large whole numbers would drown the others.
        kind = "" if any(word in str(values.dtype) for word in ("float", "complex")) else " (whole)"
        self.groups.setdefault(name + kind, Digester(masks=False)).add([values])

    def add_values(self, named: Iterable[tuple[str, Any]], prefix: str = "") -> None:
        for name, value in named:
            shown = value.tolist() if hasattr(value, "tolist") else value
            if not isinstance(value, type):
                text = shown if isinstance(shown, str) else repr(shown)
                self.add_line(" ".join(text.split()), " ".join(f"{prefix} {name}".split()) or "it")

    def add_structure(self, content: Any, prefix: str = "") -> None:
        """Arrays become digests, a few to a file. Every other value becomes a line."""
        found = list(leaves(content, lengths=True))
        arrays = [(path, value) for path, value in found if is_an_array(value)]
        self.add_values(((" ".join(p), v) for p, v in found if not is_an_array(v)), prefix)
        depth = next((d for d in (2, 1) if len({path[:d] for path, _ in arrays}) <= MAX_GROUPS), 0)
        for path, values in arrays:
            name = ".".join(filter(None, [prefix, *path[:depth]]))
            # In a table, one column's scale must not hide another's change.
            if len(arrays) <= 4 and values.ndim == 2 and 1 < values.shape[1] <= MAX_COLUMNS:
                for column in range(values.shape[1]):
                    self.add_array(f"{name} column {column + 1}".strip(), values[:, column])
            else:
                self.add_array(name, values)

    def fields(self) -> dict[str, Any]:
        for name, numbers in self.fractions.items():
            with contextlib.suppress(ImportError):
                values = importlib.import_module("numpy").asarray(numbers)
                self.add_array(f"{name} in the later lines".strip(), values)
                continue
            self.add_bytes(numbers.tobytes())
        tensors = {name: group.digest() for name, group in self.groups.items()}
        text = "\n".join(self.lines)
        return {"text": text, "tensors": tensors, "unread_checksum": self.unread_checksum}
