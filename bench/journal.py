"""Records what a workload's threads and processes observe, at once, since any of them may die."""

from __future__ import annotations

import contextlib
import json
import math
import os
import zlib
from typing import Any

from .digests import MARKS
from .places import in_scratch
from .protocol import Digest, Event

MAX_POOLED_EVENTS = 256
MAX_ENTRIES: dict[str, int | None] = {
    "authors": 10_000,
    "values": 20_000,
    "reads": None,
    "lines": 200_000,
}


def note(kind: str, entry: object) -> None:
    with contextlib.suppress(OSError), open(in_scratch("journal"), "ab", buffering=0) as file:
        file.write(json.dumps([kind, entry]).encode() + b"\n")


def _joined(digests: list[Digest]) -> Digest:
    if len(digests) == 1:
        return digests[0]
    layout, checksum, whole = (
        zlib.crc32(repr([digest[field] for digest in digests]).encode()) for field in range(3)
    )
    marks = [math.fsum(d.marks[n] for d in digests if n < len(d.marks)) for n in range(MARKS)]
    epsilon, not_finite = max(d.epsilon for d in digests), sum(d.not_finite for d in digests)
    norm = math.sqrt(math.fsum(digest.norm**2 for digest in digests))
    layouts = f"{len(digests)} calls #{layout:x}"
    return Digest(layouts, checksum, whole, epsilon, not_finite, norm, marks)


def _pool(computation: dict[str, Any], entries: list[Any]) -> None:
    """Adds what other threads and processes computed. Their calls are put in order by input."""
    streams: dict[tuple[str, str], list[Any]] = {}
    for what, owner, where, order, digest in entries:
        streams.setdefault((what, owner), []).append((order, Digest(*digest), where))
    last = max((event[2] for event in computation["events"]), default=0)
    for (what, owner), calls in sorted(streams.items()):
        calls.sort(key=lambda call: (call[0], call[1].marks))
        key, size = f"{what} {owner} elsewhere", math.ceil(len(calls) / MAX_POOLED_EVENTS)
        where = ", ".join(filter(None, [calls[0][2], "in another thread or process"]))
        place = {"what": what, "owner": owner, "where": where, "count": len(calls)}
        computation["streams"][key] = place
        computation["work"]["module calls"] += len(calls) * (what == "outputs")
        for start in range(0, len(calls), size):
            digest = _joined([call[1] for call in calls[start : start + size]])
            computation["events"].append(Event(key, start + 1, last + start + 1, 0, digest))
    computation["events"].sort(key=lambda event: event[2])


def add_to(record: dict[str, Any], scratch: str) -> None:
    entries: dict[str, list[Any]] = {}
    with contextlib.suppress(FileNotFoundError), open(os.path.join(scratch, "journal")) as file:
        for line in file:
            with contextlib.suppress(ValueError):  # its writer was killed
                kind, entry = json.loads(line)
                entries.setdefault(kind, []).append(entry)
    record.update({k: entries[k][:most] for k, most in MAX_ENTRIES.items() if k in entries})
    if computation := record.get("computation"):
        _pool(computation, entries.get("tensors", []))
        computation["unseen"] = sorted({*computation["unseen"], *entries.get("unseen", [])})
