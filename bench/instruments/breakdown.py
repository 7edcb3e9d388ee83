"""Splits a first run's time into loading, transfer and the rest. Counted rounds run without it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
import time
import types
from typing import Any, Callable, Iterator

from ..clock import Clock
from ..hooks import after_import
from . import Instrument

COPIES = ("to", "cuda", "cpu")
READS = ("item", "tolist", "__float__", "__bool__")

_meter: Meter | None = None


def loading(batches: Iterator[Any]) -> Iterator[Any]:
    """Wraps a built-in's own loader, so that in a first run its time counts as loading."""
    return _meter.own_loader(batches) if _meter else batches


def _items(batch: Any, size: int | None) -> int:
    """The last batch may be short, and only its first tensor shows that."""
    while type(batch) in (list, tuple, dict) and batch:
        batch = next(iter(batch.values())) if type(batch) is dict else batch[0]
    shape = tuple(batch.shape) if type(batch).__name__ == "Tensor" and not batch.is_nested else ()
    if size is None:
        return shape[0] if shape else 0
    return min(size, shape[0]) if shape and size not in shape else size


class _OnPlainTensors:
    """Wraps a method for plain tensors only. The class and its subclasses still show torch's own,
    because `__torch_function__` handlers, such as the lazy modules', compare it by identity."""

    def __init__(self, tensor: type, name: str, action: Callable[..., Any]) -> None:
        self.tensor = tensor
        self.original = original = getattr(tensor, name)

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return action(original, self, *args, **kwargs)

        self.method = method

    def __get__(self, instance: Any, owner: type) -> Any:
        if type(instance) is self.tensor:
            return types.MethodType(self.method, instance)
        return self.original if instance is None else self.original.__get__(instance, owner)


class Meter(Instrument):
    """Times what the main thread waits for. Other threads and loader processes work beside it."""

    def __init__(self, clock: Clock, options: None) -> None:
        super().__init__(clock, options)
        global _meter
        _meter = self
        self.torch: Any = None
        self.thread: int | None = None
        self.busy = False
        self.began = 0.0
        self.seconds: dict[str, float] = {}
        self.items = 0
        self.reads = 0
        self.cards: list[int] = []
        self.step_ends: list[Any] = []
        self.behind: list[bool] = []
        self.loader_methods: list[tuple[type, str]] = []
        self.tensor_methods: list[str] = []

    def attach(self, torch: Any) -> None:
        self.torch = torch
        after_import("torch.utils.data.dataloader", self._watch_loaders)
        with contextlib.suppress(AttributeError, TypeError):
            self._make_way_for_compile()
            if self.clock.job.device != "cpu":
                self._watch_tensors()

    def start(self) -> None:
        self.thread = threading.get_ident()
        self.began = time.time()

    def stop(self) -> dict[str, object]:
        self.thread = None
        watched = bool(self.tensor_methods)
        usage = {
            "clock": [self.began, time.time()],
            "loading_s": self.seconds.get("loading"),
            "transfer_s": self.seconds.get("transfer", 0) if watched else None,
            "reads": self.reads if watched else None,
            "items": self.items or None,
            "gpu_behind_share": sum(self.behind) / len(self.behind) if self.behind else None,
        }
        return {"usage": usage}

    def step(self, values: dict[str, Any]) -> None:
        """A GPU that keeps up has finished one step before the host has queued the next."""
        if self.step_ends:
            self.behind.append(not all(event.query() for event in self.step_ends))
        self.step_ends = [stream.record_event() for stream in self._streams()]

    def _streams(self) -> list[Any]:
        """Looks for the cards in use only until it finds some, as that takes a while."""
        if not (self.torch and self.torch.cuda.is_initialized()):
            return []
        self.cards = self.cards or self.clock.gpu_memory.cards()
        return [self.torch.cuda.current_stream(card) for card in self.cards]

    def own_loader(self, batches: Iterator[Any]) -> Iterator[Any]:
        while (batch := self._timed("loading", next, batches, None)) is not None:
            self.items += _items(batch, None) if self._counts() else 0
            yield batch

    def _counts(self) -> bool:
        return self.thread == threading.get_ident() and not (self.busy or self.clock.is_ours)

    def _timed(self, kind: str, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._counts():
            return call(*args, **kwargs)
        self.busy, began = True, time.monotonic()
        try:
            return call(*args, **kwargs)
        finally:
            self.busy = False
            self.seconds[kind] = self.seconds.get(kind, 0) + time.monotonic() - began

    def _watch_loaders(self, module: Any) -> None:
        try:
            loader, iterator = module.DataLoader, module._BaseDataLoaderIter
            begin, advance = loader.__iter__, iterator.__next__
        except AttributeError:
            return

        @functools.wraps(begin)
        def timed_begin(loader: Any) -> Any:
            return self._timed("loading", begin, loader)

        @functools.wraps(advance)
        def timed_advance(iterator: Any) -> Any:
            batch = self._timed("loading", advance, iterator)
            with contextlib.suppress(Exception):  # a sampler need not know its batch size
                size = vars(iterator._index_sampler)["batch_size"]
                self.items += _items(batch, int(size)) if self._counts() else 0
            return batch

        loader.__iter__, iterator.__next__ = timed_begin, timed_advance
        self.loader_methods = [(loader, "__iter__"), (iterator, "__next__")]

    def _watch_tensors(self) -> None:
        tensor = self.torch.Tensor
        for name in (name for name in COPIES + READS if name not in vars(tensor)):
            action = self._copy if name in COPIES else self._read
            setattr(tensor, name, _OnPlainTensors(tensor, name, action))
            self.tensor_methods.append(name)

    def _read(self, method: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.reads += self._counts() and tensor.device.type != "cpu"
        return method(tensor, *args, **kwargs)

    def _destination(self, name: str, args: Any, kwargs: Any) -> tuple[str | None, bool]:
        """Returns the kind of device that a copy goes to, and whether the host waits for it."""
        if name != "to":
            return name, not kwargs.get("non_blocking", any(arg is True for arg in args))
        try:
            keys = {key: value for key, value in kwargs.items() if key != "copy"}
            device, _, non_blocking, _ = self.torch._C._nn._parse_to(*args, **keys)
        except Exception:  # the call itself says what is wrong with it
            return None, False
        return device and device.type, not non_blocking

    def _copy(self, method: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        destination, blocks = self._destination(method.__name__, args, kwargs)
        if not self._counts() or destination in (None, tensor.device.type):
            return method(tensor, *args, **kwargs)
        self.reads += blocks and destination == "cpu"
        # The copy would wait for the queued kernels anyway, and their time is not its own.
        for stream in self._streams() if blocks else ():
            stream.synchronize()
        return self._timed("transfer", method, tensor, *args, **kwargs)

    def _make_way_for_compile(self) -> None:
        """torch.compile would trace the methods above, and warn about them or fail."""
        original = self.torch.compile

        @functools.wraps(original)
        def compile_unwatched(*args: Any, **kwargs: Any) -> Any:
            if self.torch.compile is compile_unwatched:
                self.torch.compile = original
            while self.tensor_methods:
                delattr(self.torch.Tensor, self.tensor_methods.pop())
            while self.loader_methods:
                owner, name = self.loader_methods.pop()
                disable = importlib.import_module("torch._dynamo").disable
                setattr(owner, name, disable(getattr(owner, name)))
            return original(*args, **kwargs)

        self.torch.compile = compile_unwatched


INSTRUMENT = Meter
