"""Merges the records of the Python processes that a command started into one."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import sys
from typing import Any, Dict, Iterable, Sequence

Record = Dict[str, Any]


def _in_order(name: str) -> list[str]:
    return [part.zfill(9) for part in re.split(r"(\d+)", name)]


def rank_files(scratch: str, stream: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(scratch)}/processes/*.{stream}"), key=_in_order)


def _records(scratch: str) -> list[Record]:
    found = []
    for path in rank_files(scratch, "json"):
        with contextlib.suppress(ValueError), open(path) as file:  # it was killed as it wrote
            found.append(json.load(file))
    return sorted(found, key=lambda record: _in_order(record["name"]))


def _work(record: Record) -> tuple[int, bool]:
    if record["is_loader"]:
        return 0, False
    steps = len(record.get("pace", {}).get("marks", []))
    return steps, bool(record.get("computation", {}).get("events"))


def _computation(workers: list[Record]) -> Record:
    """Each process keeps streams of its own, so a rank is only compared with the same rank."""
    merged: Record = {"streams": {}, "events": [], "work": {}, "settings": {}}
    merged["unseen"] = []
    for worker in workers:
        name, own = worker["name"], worker["computation"]
        for key, stream in own["streams"].items():
            where = ", ".join(filter(None, [stream["where"], name]))
            merged["streams"][f"{key} {name}"] = {**stream, "where": where}
        merged["events"] += [[f"{key} {name}", *rest] for key, *rest in own["events"]]
        for what, count in own["work"].items():
            merged["work"][what] = merged["work"].get(what, 0) + count
        merged["settings"].update({f"{k} in {name}": v for k, v in own["settings"].items()})
        merged["unseen"] = sorted({*merged["unseen"], *own["unseen"]})
    merged["events"].sort(key=lambda event: event[2])
    return merged


def _joined(own: Iterable[Sequence[float]]) -> list[list[float]]:
    spans: list[list[float]] = []
    for start, end in sorted(map(tuple, own)):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(end, spans[-1][1])
        else:
            spans.append([start, end])
    return spans


def _imports(records: list[Record]) -> list[list[float]]:
    """Returns the spans in which any process was importing torch, or this package."""
    moments = [record["importing"] for record in records]
    return _joined(span for own in moments for span in zip(own[::2], own[1::2]))


def _on_gpus(records: list[Record]) -> Record:
    return {
        **{key: sum(r[key] for r in records) for key in ("reserved_bytes", "whole_peak_bytes")},
        "memory_has_tuning": any(record["memory_has_tuning"] for record in records),
        "gpus": sorted({name for record in records for name in record["gpus"]}),
    }


def of_command(scratch: str, pid: int) -> Record:
    """`pid` is the command's own. `ended` is when its work did, if that is known."""
    if not (records := _records(scratch)):
        return {}
    lead = max(
        records, key=lambda r: (_work(r), r["imported_torch"], r["pid"] == pid, r["memory_bytes"])
    )
    workers = [record for record in records if any(_work(record))]
    alike = [r for r in records if r["imported_torch"] and r["used_gpu"] == lead["used_gpu"]]
    ends = [r["span"][1] for r in records if r["pid"] == pid or r.get("is_cut")]
    own = {"pid", "name", "prefix", "is_loader", "importing", "span"}
    record = {key: value for key, value in lead.items() if key not in own}
    record.update(
        memory_bytes=sum(r["memory_bytes"] for r in alike or [lead]),
        workers=[worker["name"] for worker in workers],
        imports=_imports(records),
        library_imports=_joined(s for r in records for s in r.get("library_imports", [])),
        ended=min(ends, default=None),
    )
    if lead["used_gpu"]:
        record.update(_on_gpus(alike))
    if len(workers) > 1 and "computation" in lead:
        record["computation"] = _computation(workers)
    if os.path.realpath(lead["prefix"]) != os.path.realpath(sys.prefix):
        record["other_python"] = lead["prefix"]
    return record
