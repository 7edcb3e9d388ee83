"""Turns the moments that a workload noted into times, which count only while it could run."""

from __future__ import annotations

import bisect
from typing import Any

from . import phases


class Stopwatch:
    def __init__(self) -> None:
        self.turns: list[tuple[float, float]] = []
        """These are the stretches of time in which the workload was allowed to run."""

    def between(self, start: float, end: float) -> float:
        first = max(0, bisect.bisect(self.turns, (start,)) - 1)
        turns = self.turns[first : bisect.bisect(self.turns, (end,))]
        return sum(max(0.0, min(end, stop) - max(start, began)) for began, stop in turns)

    def add_times(self, record: dict[str, Any], span: list[float], has_waited: bool) -> None:
        """Replaces the record's moments by the times of the timed span's parts."""
        imports, ended = record.pop("imports", []), record.pop("ended", None) or span[1]

        def working(start: float, end: float) -> float:
            parts = ((max(start, a), min(end, b)) for a, b in imports if a < end and start < b)
            return max(0, self.between(start, end) - sum(self.between(*part) for part in parts))

        if imports:
            record["overhead_s"] = max(0, self.between(*span) - working(span[0], ended))
        libraries = ((max(span[0], a), b) for a, b in record.pop("library_imports", []))
        record["libraries_s"] = sum(working(start, end) for start, end in libraries if start < end)
        if "pace" in record:
            stops = None if has_waited else [end for _, end in self.turns]
            record["phases"] = phases.of(record.pop("pace"), span, working, stops)
        record["parts"] = {
            name: max(1e-9, sum(self.between(*part) for part in spans))
            for name, spans in record.pop("spans", {}).items()
        }
