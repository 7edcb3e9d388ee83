"""Records operator calls with their inputs. If the job has the baseline's, it compares with those.

It keeps the first calls from each place, and again from the event `since`. The program ends after
the event `until`, if there is one. With `all_gradients`, every input is differentiated.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from collections import Counter
from typing import Any, Callable

from ..clock import Clock
from ..digests import plain, tensors_in
from ..frames import users_line
from . import Instrument

MAX_CALL_BYTES = 16 << 20
MAX_SLICE_BYTES = 1 << 20  # of a larger call's batch
MAX_BYTES = 48 << 20  # in each of the two stretches
MAX_CALLS_FROM_A_PLACE = 8
_NO_ARITHMETIC = re.compile(
    r"empty|\.__(get|set|getitem|setitem|repr|format|len|bool|int|float|index|iter|array|deepcopy"
    r"|reduce_ex|setstate|hash|contains)__$|backward|autograd|profiler|_hook|distributed|storage"
    r"|\.(size|dim|numel|stride|item|tolist|numpy|view|view_as|reshape|flatten|transpose|permute|t"
    r"|(un)?squeeze|contiguous|expand|expand_as|detach_?|clone|copy_|to|cpu|cuda|split|chunk|unbind"
    r"|is_\w+|data_ptr|requires_grad_|retain_grad|set_|resize_|share_memory_|pin_memory|new|tensor"
    r"|zeros|zeros_like|ones|ones_like|zero_|fill_|type|element_size|_\w*(enabled|_type))$"
)


def _size(tensors: list[Any]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class Recorder(Instrument):
    def __init__(self, clock: Clock, options: dict[str, Any]) -> None:
        super().__init__(clock, options)
        self.calls: list[dict[str, Any]] = []
        self.seen: set[object] = set()
        self.by_place: Counter[object] = Counter()
        self.copies: dict[object, Any] = {}
        self.bytes = self.left_out = 0
        self.names: dict[Any, str | None] = {}
        self.is_inside = False
        os.environ["TORCHDYNAMO_DISABLE"] = "1"  # compiled code makes no calls

    def attach(self, torch: Any) -> None:
        self.torch = torch
        if not hasattr(torch, "overrides"):
            return

        def handle(_: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self._call(self._name(function), function, *args, **(kwargs or {}))

        type(
            "Recording", (torch.overrides.TorchFunctionMode,), {"__torch_function__": handle}
        )().__enter__()
        # An initialiser is several calls, which a release may replace with others.
        for name, function in list(vars(torch.nn.init).items()):
            if re.fullmatch(r"[a-z]\w+_", name) and callable(function):
                whole = functools.partial(self._call, f"torch.nn.init.{name}", function)
                setattr(torch.nn.init, name, functools.wraps(function)(whole))

    def event(self, stream: str) -> None:
        if self.clock.events_seen == self.options["since"]:
            self.seen, self.by_place, self.bytes = set(), Counter(), 0
        if self.clock.events_seen == self.options["until"]:
            self.clock.cut()

    def stop(self) -> dict[str, object]:
        if not hasattr(self.clock.torch, "overrides"):
            return {}
        replaying = importlib.import_module("..replaying", __package__)
        with self.torch.inference_mode(False):
            if self.clock.job.handed_over:
                return {
                    **replaying.replay(f"{self.clock.job.handed_over}/0", self.calls),
                    "attachment": "",
                }
            calls, dropped = replaying.calibrate(self.calls)
        return {"attachment": replaying.packed(calls), "calls_left_out": self.left_out + dropped}

    def _name(self, function: Any) -> str | None:
        if function not in self.names:
            name = self.torch.overrides.resolve_name(function)
            if name and not name.startswith("torch."):
                name = f"torch.ops.{name}"
            self.names[function] = None if not name or _NO_ARITHMETIC.search(name) else name
        return self.names[function]

    def _call(
        self, name: str | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if not name or self.is_inside or self.clock.is_ours or os.getpid() != self.clock.pid:
            return function(*args, **kwargs)
        self.is_inside = True
        try:
            try:
                self._record(name, args, {k: v for k, v in kwargs.items() if k != "generator"})
            except Exception:  # an input that cannot be stored
                self.left_out += 1
            return function(*args, **kwargs)
        finally:
            self.is_inside = False

    def _record(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        caller, where = sys._getframe(3), users_line()
        tensors = list(tensors_in([args, kwargs]))
        place = (name, where, caller.f_code, caller.f_lineno)
        switches = [value for value in (*args, *kwargs.values()) if type(value) in (bool, str)]
        key = (place, *switches, *((t.shape, t.dtype, t.requires_grad) for t in tensors))
        if key in self.seen or self.by_place[place] == MAX_CALLS_FROM_A_PLACE:
            return
        self.seen.add(key)
        if self.clock.is_capturing():
            raise RuntimeError("a copy to the host would spoil the CUDA graph")
        slices = self._slices(tensors) if _size(tensors) > MAX_CALL_BYTES else {}
        size = _size([slices.get(id(tensor), tensor) for tensor in tensors])
        if size > MAX_CALL_BYTES or self.bytes + size > MAX_BYTES:
            raise MemoryError
        self.by_place[place] += 1
        torch, repro = self.torch, importlib.import_module("..repro", __package__)
        if "device" in kwargs or not tensors:  # it makes a tensor, perhaps on the default device
            tensors.append(torch.empty(0, device=kwargs.get("device")))
        device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
        differentiates = torch.is_grad_enabled()
        with torch.inference_mode(False):
            inputs = repro.mapped(
                (args, kwargs),
                lambda value: self._kept(slices.get(id(value), value), differentiates),
            )
        call = {
            "name": name,
            "inputs": inputs,
            "device": device,
            "autocast": self._autocast(device),
            "switches": {switch: repro.switch(switch) for switch in repro.SWITCHES},
        }
        facts = {"where": where, "at": self.clock.events_seen, "torch": str(torch.__version__)}
        self.calls.append({**call, **facts})

    def _slices(self, tensors: list[Any]) -> dict[int, Any]:
        """Gives the first items of each tensor that holds the batch, by its id."""
        lead = max(tensors, key=lambda t: (not isinstance(t, self.torch.nn.Parameter), t.numel()))
        alike = [t for t in tensors if type(t) is type(lead) and t.shape[:1] == lead.shape[:1]]
        # Labels belong to the batch. A vector of statistics has its length only by chance.
        batch = [t for t in alike if t.dim() >= min(2, lead.dim()) or not t.is_floating_point()]
        item, room = _size(batch) // len(lead), MAX_CALL_BYTES - _size(tensors) + _size(batch)
        count = max(1, min(max(2, MAX_SLICE_BYTES // item), room // item))  # a norm may need two
        return {id(tensor): tensor[:count] for tensor in batch}

    def _autocast(self, device: str) -> Any:
        torch = self.torch
        if device == "cuda":
            return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None

    def _kept(self, value: Any, differentiates: bool) -> Any:
        """Returns a copy that torch.load can read without running code."""
        torch = self.torch
        if isinstance(value, torch.device):
            return value.type
        if not isinstance(value, torch.Tensor):
            if value is None or type(value) in (bool, int, float, str, torch.dtype):
                return value
            return value.item() if type(value).__module__ == "numpy" else self._refuse(value)
        if value.is_nested or value.is_quantized or value.layout != torch.strided:
            self._refuse(value)
        wanted = self.options.get("all_gradients") and value.is_floating_point()
        needs_gradient = bool(differentiates and (value.requires_grad or wanted))
        key = (id(value), needs_gradient)
        copy = self.copies.get(key)
        values = value.detach().cpu() if value.is_complex() else plain(value)
        if copy is None or copy.dtype != values.dtype or not torch.equal(copy, values):
            copy = values.clone().requires_grad_(needs_gradient)
            self.copies[key] = copy
            self.bytes += copy.numel() * copy.element_size()
        return copy

    def _refuse(self, value: Any) -> None:
        raise TypeError(f"a {type(value).__name__} cannot be stored")


INSTRUMENT = Recorder
