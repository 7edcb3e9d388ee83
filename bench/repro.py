"""Shows that one operator gives another result in this torch than in the one that was recorded.

    python repro.py

It needs only torch, and inputs.pt beside it. That file holds the call and what the other release
gave, as plain tensors. The exit status is 1 if this torch differs by more than rounding, unless
you pass --exit-zero.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from typing import Any, Callable

import torch

TIMES_THE_ROUNDING = 4
# What chooses a kernel or its precision, with its setter if it is no attribute. The older names
# come first, since they also set the newer.
SWITCHES = {
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "backends.cuda.fp16_bf16_reduction_math_sdp_allowed": "allow_fp16_bf16_reduction_math_sdp",
    **{
        f"backends.cuda.{kernel}_sdp_enabled": f"enable_{kernel}_sdp"
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{f"backends.cudnn.{x}": "" for x in ("enabled", "benchmark", "deterministic", "allow_tf32")},
    **{f"backends.cuda.matmul.allow_{x}": "" for x in ("tf32", "fp16_accumulation")},
    **{f"backends.cuda.matmul.allow_{x}16_reduced_precision_reduction": "" for x in ("fp", "bf")},
    **{f"backends.{x}.fp32_precision": "" for x in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")},
    **{f"backends.mkldnn.{x}.fp32_precision": "" for x in ("matmul", "conv", "rnn")},
}


def switch(name: str) -> Any:
    """Returns None if this torch lacks it, or refuses an older name once a newer was used."""
    with contextlib.suppress(AttributeError, RuntimeError):
        value: Any = functools.reduce(getattr, name.split("."), torch)
        return value() if SWITCHES[name] else value
    return None


def set_switches(values: dict[str, Any]) -> None:
    for name, value in values.items():
        *path, last = name.split(".")
        if value is not None and value != switch(name):
            with contextlib.suppress(AttributeError):
                owner, setter = functools.reduce(getattr, path, torch), SWITCHES[name]
                getattr(owner, setter)(value) if setter else setattr(owner, last, value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to all that lies within lists, tuples and dicts."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def tensors_of(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(value, lambda item: found.append(item) if torch.is_tensor(item) else None)
    return found


def evaluate(call: dict[str, Any], prepare: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """Runs the call on copies of its inputs, and returns its outputs and gradients by name."""

    def fresh(item: Any) -> Any:
        if not torch.is_tensor(item):
            return item
        copy = item.detach().clone()
        copy = (
            prepare(copy) if prepare and (item.is_floating_point() or item.is_complex()) else copy
        )
        copy = copy.to(call["device"]) if item.dim() else copy
        return copy.requires_grad_(item.requires_grad)

    operator = functools.reduce(getattr, call["name"].split(".")[1:], torch)
    leaves = mapped(call["inputs"], fresh)
    set_switches(call["switches"])
    casting = torch.autocast(call["device"], call["autocast"], enabled=bool(call["autocast"]))
    device = torch.device(call["device"])  # from torch 2.0, the program may have another default
    default = device if hasattr(device, "__enter__") else contextlib.nullcontext()
    with torch.enable_grad(), casting, default:
        # An operator that works in place cannot be given a leaf.
        args, kwargs = mapped(leaves, lambda x: x.clone() if torch.is_tensor(x) else x)
        torch.manual_seed(0)
        first_draw = torch.rand(2, device=call["device"])
        torch.manual_seed(0)
        result = operator(*args, **kwargs)
        next_draw = torch.rand(2, device=call["device"])
        outputs = tensors_of(args[:1] if result is None else result)
        found = {f"output {place}": output.detach() for place, output in enumerate(outputs)}
        wanted = [leaf for leaf in tensors_of(leaves) if leaf.requires_grad]
        live = [output for output in outputs if output.requires_grad]
        if not torch.equal(first_draw, next_draw):
            found["next draw"] = next_draw
        elif wanted and live:
            # Fixed weights, since the gradient of a plain sum is often zero.
            weights = [(torch.arange(o.numel()) * 7919 % 17 - 7.5) / 8 for o in live]
            weights = [w.reshape(o.shape).to(o) for w, o in zip(weights, live)]
            gradients = torch.autograd.grad(live, wanted, weights, allow_unused=True)
            found.update({f"gradient {n}": g for n, g in enumerate(gradients) if g is not None})
    return {name: tensor.cpu() for name, tensor in found.items()}


def distance(tensor: Any, reference: Any) -> float:
    """Returns the largest error over the largest element. A norm would hide a few wrong ones."""
    if tensor is None or tensor.shape != reference.shape:
        return math.inf
    own, other = (
        (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t).to_dense().double()
        for t in (tensor, reference)
    )
    if not torch.equal(own.isfinite(), finite := other.isfinite()):
        return math.inf
    error = float((own - other)[finite].abs().max()) if finite.any() else 0.0
    return error and error / max(float(other[finite].abs().max()), 1e-300)


def differences(call: dict[str, Any], found: dict[str, Any]) -> dict[str, float]:
    """Returns the distance from the recorded result, for each that rounding does not explain."""
    beyond = {}
    for name, rounding in call["rounding"].items():
        before, now = call["results"][name], found.get(name)
        gap = distance(now, before) if now is not None and now.dtype == before.dtype else math.inf
        if gap > TIMES_THE_ROUNDING * rounding:
            beyond[name] = gap
    return beyond


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    call = torch.load(os.path.join(folder, "inputs.pt"), weights_only=True)
    beyond = differences(call, evaluate(call))
    print(f"{call['name']}, in torch {torch.__version__} against {call['torch']}:")
    for name, gap in beyond.items():
        print(f"  {name} differs by {gap:.3g}; rounding accounts for {call['rounding'][name]:.3g}")
    print(f"results beyond rounding: {len(beyond)}")
    sys.exit(bool(beyond) and "--exit-zero" not in sys.argv)


if __name__ == "__main__":
    main()
