"""Groups values, and changes those in nested lists and mappings."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """Lists the values under each key. Both stay in their order."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def map_leaves(change: Callable[[Any], Any], data: Any) -> Any:
    """Changes each value that is no list or mapping, however deep it lies."""
    if isinstance(data, Mapping):
        return {key: map_leaves(change, item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [map_leaves(change, item) for item in data]
    return change(data)
