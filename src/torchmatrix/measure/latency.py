"""Turns what bench/service.py saw of a server into the fields of a sample."""

import math
from statistics import fmean, median
from typing import Any

from torchmatrix.basics.data import grouped
from torchmatrix.records.samples import TAIL

TAIL_SHARE = 0.05
MIN_IN_A_TAIL, MIN_IN_A_ROUTE, MAX_ROUTES = 10, 5, 8


def _parts(latencies: list[tuple[str, float]]) -> dict[str, float]:
    """The median of all would miss a route that few of the requests take."""
    times = sorted((seconds for _, seconds in latencies), reverse=True)
    routes = sorted(grouped(latencies).items(), key=lambda route: (-len(route[1]), route[0]))
    parts = {
        f"the median latency of {name}": median(own)
        for name, own in routes[:MAX_ROUTES]
        if len(own) >= MIN_IN_A_ROUTE and len(routes) > 1
    }
    if len(times) >= MIN_IN_A_TAIL:
        parts[TAIL] = fmean(times[: math.ceil(TAIL_SHARE * len(times))])
    return parts


def fields(service: dict[str, Any], seconds: float | None, files: list[Any]) -> dict[str, Any]:
    """A service's time is its median latency. Without HTTP, it is that of the whole run."""
    latencies = service["latencies"]
    found = {
        "requests": service["requests"],
        "refused_routes": service["refused_routes"],
        "startup_s": service["startup_s"],
        "files": [*files, *filter(None, [service.get("answers")])],
    }
    if not latencies:
        return found
    middle = median(seconds for _, seconds in latencies)
    return found | {
        "seconds": middle,
        "clock_s": seconds,
        "overhead_s": 0,
        "libraries_s": 0,
        "parts": _parts(latencies),
    }
