"""Judges recorded operator calls by their rounding where they ran, and their change elsewhere."""

from __future__ import annotations

import base64
import contextlib
import io
import math
import re
import warnings
from typing import Any

import torch

from . import repro, tf32

MAX_RESULT_BYTES = 32 << 20
MAX_CHANGES = 40
# A default that follows the dtype makes float64 another function, so its error counts only so far.
MAX_ERROR_IN_EPSILONS = 8
MAX_ERROR_OF_A_LONG_SUM = 1e-4
# Signs of vectors, pivots, and the order of equal values are the library's to choose.
_NOT_UNIQUE = re.compile(r"svd$|eigh?$|qr$|\.lu|ldl|lowrank|lobpcg|orthogonal_|arg(sort|max|min)")

Call = Any


def packed(value: object) -> str:
    torch.save(value, buffer := io.BytesIO())
    return base64.b64encode(buffer.getvalue()).decode()


def _in_float64(call: Call) -> dict[str, Any]:
    with contextlib.suppress(Exception):
        return repro.evaluate(call, lambda t: t.to(torch.promote_types(t.dtype, torch.float64)))
    return {}


def _error(results: dict[str, Any], exact: dict[str, Any], name: str) -> float | None:
    if name not in exact or name not in results or exact[name].dtype == results[name].dtype:
        return None
    error = repro.distance(results[name], exact[name])
    return error if math.isfinite(error) else None


def _nudged(tensor: Any) -> Any:
    """Moves each value by one unit. Whole numbers stay, as a change at 0 or 1 must show."""
    signs = torch.arange(tensor.numel(), device=tensor.device) * 7919 % 13 % 2 * 2 - 1
    moved = tensor + tensor * signs.reshape(tensor.shape) * torch.finfo(tensor.dtype).eps
    return moved if tensor.is_complex() else torch.where(tensor == tensor.round(), tensor, moved)


def _calibrated(call: Call) -> Call:
    """Adds the call's results, and how far rounding can move each."""
    results = repro.evaluate(call)
    if sum(t.numel() * t.element_size() for t in results.values()) > MAX_RESULT_BYTES:
        raise MemoryError
    is_random = "next draw" in results
    exact, nudged = ({}, {}) if is_random else (_in_float64(call), repro.evaluate(call, _nudged))
    has_values = any(result.is_floating_point() for result in results.values())
    may_use_tf32 = tf32.is_allowed(call["name"], torch.device(call["device"]))
    rounding, errors = {}, {}
    for name, result in results.items():
        is_real = result.is_floating_point() or result.is_complex()
        epsilon = torch.finfo(result.dtype).eps if is_real else 0
        if may_use_tf32 and result.dtype in (torch.float32, torch.complex64):
            epsilon = tf32.EPSILON
        if call["autocast"] and is_real:
            epsilon = max(epsilon, torch.finfo(call["autocast"]).eps)
        errors[name] = _error(results, exact, name)
        most = max(MAX_ERROR_IN_EPSILONS * epsilon, MAX_ERROR_OF_A_LONG_SUM)
        if is_random:
            rounding[name] = most if is_real else 0
        elif is_real or not has_values:  # indices beside values may break a tie either way
            # In float64 there is no finer result to show what a long sum loses.
            error = min(errors[name] or 0, most) if epsilon > 1e-10 else 1024 * epsilon
            rounding[name] = max(epsilon, error, repro.distance(nudged.get(name), result))
    return {**call, "results": results, "rounding": rounding, "errors": errors}


def calibrate(calls: list[Call]) -> tuple[list[Call], int]:
    """Leaves out the calls that cannot be run again, and counts them."""
    warnings.simplefilter("ignore")
    kept = []
    for call in (wanted := [call for call in calls if not _NOT_UNIQUE.search(call["name"])]):
        with contextlib.suppress(Exception):
            kept.append(_calibrated(call))
    return kept, len(wanted) - len(kept)


def _change(call: Call, found: dict[str, Any], beyond: dict[str, float]) -> dict[str, Any]:
    is_random = "next draw" in call["results"] or "next draw" in found
    name = next(iter(beyond))
    before, now = call["results"][name], found.get(name)
    inputs = repro.tensors_of(call["inputs"])[:3]
    return {
        "operator": call["name"],
        "where": call["where"],
        "at": call["at"],
        "inputs": ", ".join(f"{str(t.dtype)[6:]}{list(t.shape)}" for t in inputs),
        "part": "draws" if is_random else name.split()[0],
        "gap": beyond[name],
        "rounding": call["rounding"][name],
        "dtypes": [str(t.dtype)[6:] for t in (before, now) if t is not None],
        "error_before": call["errors"][name],
        "error_after": None if is_random else _error(found, _in_float64(call), name),
    }


def _options(call: Call) -> dict[str, Any]:
    args, kwargs = call["inputs"]
    named = {**{f"argument {place}": arg for place, arg in enumerate(args, 1)}, **kwargs}
    return {name: value for name, value in named.items() if not repro.tensors_of(value)}


def _other_option(recorded: list[Call], own: list[Call]) -> dict[str, Any] | None:
    """Finds the first call that the program makes with another option, as after a new default."""
    firsts = [
        {(c["name"], c["where"], c["at"]): c for c in calls[::-1]} for calls in (recorded, own)
    ]
    for call in recorded:
        place = (call["name"], call["where"], call["at"])
        before, after = _options(call), _options(firsts[1].get(place, call))
        for name in before if firsts[0][place] is call else ():
            if after.get(name, before[name]) != before[name]:
                values = {"before": repr(before[name])[:40], "after": repr(after[name])[:40]}
                return {
                    "operator": call["name"],
                    "where": call["where"],
                    "at": call["at"],
                    "name": name,
                    **values,
                }
    return None


def replay(file: str, own: list[Call] | None = None) -> dict[str, object]:
    """Runs each recorded call here. The reproducer is the first whose arithmetic changed."""
    warnings.simplefilter("ignore")
    changes: dict[tuple[str, str], tuple[dict[str, Any], Call]] = {}
    count = 0
    for call in (recorded := torch.load(file, weights_only=True)):
        with contextlib.suppress(Exception):  # this release may lack the operator
            found = repro.evaluate(call)
            if beyond := repro.differences(call, found):
                change = _change(call, found, beyond)
                changes.setdefault((call["name"], change["part"]), (change, call))
            count += 1
    ordered = sorted(changes.values(), key=lambda pair: pair[0]["part"] == "draws")[:MAX_CHANGES]
    return {
        "replay": {
            "calls": count,
            "changes": [change for change, _ in ordered],
            "option": _other_option(recorded, own or []),
        },
        "calls_left_out": len(recorded) - count,
        "attachment": packed(ordered[0][1]) if ordered else "",
    }
