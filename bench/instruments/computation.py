"""Digests what the workload computes: losses, gradients, parameters, and its models' calls.

It has to leave every bit as it is. So it uses only global hooks, which keep torch's fast paths on,
and does nothing inside code that is being compiled or traced. Its option is the event after which
the program is killed, if there is one.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import os
import sys
import threading
import time
from collections import Counter
from types import FrameType
from typing import Any, Callable, Iterable, Iterator

from .. import journal
from ..clock import Clock
from ..digests import Digester, tensors_in
from ..frames import is_users, users_line
from ..generators import state_of
from ..hooks import after_optimizer_steps, before_call
from ..protocol import Event
from ..settings import SettingsLog
from . import Instrument

# A stream keeps each of its first events, and then ever fewer.
DENSE_EVENTS = 128
DENSE_STEPS_OF_LARGE_MODELS = 16
LARGE_MODEL = 2_000_000
THINNING = 1.05
MAX_STREAMS = 64
MAX_EVENTS = 8000
MAX_CALLS_ELSEWHERE = 20_000
MAX_MERGED_INPUTS = 10_000
MAX_YIELDS = 5000


class Stream:
    """Follows the values that one place in the program gives, time after time."""

    def __init__(self, what: str, owner: str, where: str | None, dense: int) -> None:
        self.facts = {"what": what, "owner": owner, "where": where}
        self.dense = dense
        self.count = 0
        self.next_kept = 1
        self.pending: Digester | None = None


def _leaves(roots: Iterable[Any]) -> Iterator[Any]:
    """Yields the tensors that a backward pass from `roots` gives gradients to."""
    nodes, seen = [root.grad_fn for root in roots], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            yield from [node.variable] if hasattr(node, "variable") else []
            nodes += [parent for parent, _ in node.next_functions]


def _outermost_call() -> FrameType | None:
    """Returns the frame of the module call that runs this hook, unless it lies within another."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame:
        if frame.f_code.co_name == "_call_impl":
            if found:
                return None
            found = frame
        frame = frame.f_back
    return found


class Observer(Instrument):
    def __init__(self, clock: Clock, options: int | None) -> None:
        super().__init__(clock, options)
        self.streams: dict[str, Stream] = {}
        self.places: dict[tuple[object, ...], str] = {}
        self.events: list[Event] = []
        self.settings = SettingsLog()
        self.counts = {"steps": 0, "backward passes": 0, "module calls": 0}
        self.elsewhere: Counter[object] = Counter()
        self.yielded: list[str] = []
        self.unseen: set[str] = set()
        self.thread = threading.get_ident()
        self.has_optimizer = self.compiles = False

    def attach(self, torch: Any) -> None:
        if not hasattr(torch, "autograd"):
            return
        self.torch = torch
        compiler = getattr(torch, "compiler", None)
        self.is_compiling = getattr(compiler, "is_compiling", None) or getattr(
            torch._utils, "is_compiling", bool
        )
        torch.nn.modules.module.register_module_forward_hook(self._guarded(self._called))
        after_optimizer_steps(self._guarded(self._stepped))
        before_call(torch.optim.Optimizer, "__init__", self._made_optimizer)
        if hasattr(torch, "compile"):
            before_call(torch, "compile", self._will_compile)
        self._watch_backward(torch.autograd)
        self.backward_task = getattr(torch._C, "_current_graph_task_id", lambda: -1)

    def step(self, values: dict[str, Any]) -> None:
        if len(self.yielded) < MAX_YIELDS:
            numbers = {name: value for name, value in values.items() if not callable(value)}
            self._guarded(self._yielded)(numbers) if hasattr(self, "torch") else self._yielded(
                numbers
            )

    def stop(self) -> dict[str, object]:
        for key, stream in self.streams.items():
            self._keep(key, stream)
        for key in self.streams.keys() - {event.stream for event in self.events}:
            if (facts := self.streams[key].facts)["what"] == "outputs":
                self.unseen.add(f"the outputs of {facts['owner']} at {facts['where']}")
        streams = {key: {**s.facts, "count": s.count} for key, s in self.streams.items()}
        computation = {
            "streams": streams,
            "events": self.events,
            "work": self.counts,
            "settings": self.settings.values,
            "yielded": "\n".join(self.yielded),
            "unseen": sorted(self.unseen),
        }
        return {"computation": computation}

    def _guarded(self, look: Callable[..., None]) -> Callable[..., None]:
        def guarded(*args: Any) -> None:
            if self.is_compiling():
                return
            run = self._safely
            if self.compiles:  # or dynamo would compile what it calls
                run = importlib.import_module("torch._dynamo").disable(run)
            run(look, args)

        return guarded

    def _safely(self, look: Callable[..., None], args: tuple[Any, ...]) -> None:
        if self.clock.is_ours or self.backward_task() != -1:  # checkpointing calls modules again
            return
        if self.clock.is_capturing():
            self.unseen.add("what runs inside CUDA graphs")
        elif not self.torch.jit.is_tracing():
            began, began_cpu = time.monotonic(), time.thread_time()
            look(*args)
            # On a GPU, that time is mostly a wait for the program's own kernels.
            if threading.get_ident() == self.thread and not self.clock.is_on_gpu():
                self.clock.observing_s += time.monotonic() - began
                self.clock.observing_cpu_s += time.thread_time() - began_cpu

    def _is_elsewhere(self) -> bool:
        """Tells whether this thread's calls may come in another order in the next run."""
        is_ours = threading.get_ident() == self.thread and os.getpid() == self.clock.pid
        return not is_ours or self.clock.is_a_worker(self.has_optimizer)

    def _will_compile(self, *_: object, **__: object) -> None:
        self.compiles = True
        sys.setprofile(None)
        self.unseen.add("the module calls inside compiled code")

    def _made_optimizer(self, *_: object, **__: object) -> None:
        self.has_optimizer = True

    def _watch_backward(self, autograd: Any) -> None:
        backward, grad = autograd.backward, autograd.grad
        before, after = self._guarded(self._loss), self._guarded(self._gradients)

        @functools.wraps(backward)
        def watched_backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            before(tensors)
            backward(tensors, *args, **kwargs)
            if not self.has_optimizer:  # otherwise its step shows them
                after(leaf.grad for leaf in _leaves(tensors_in(tensors)))

        @functools.wraps(grad)
        def watched_grad(*args: Any, **kwargs: Any) -> Any:
            after(gradients := grad(*args, **kwargs))
            return gradients

        autograd.backward, autograd.grad = watched_backward, watched_grad

    def _yielded(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            try:
                self.yielded.append(f"{name}: {float(value)!r}")
            except (TypeError, ValueError, RuntimeError):
                self.unseen.add(f"the yielded {name}, which is not always one number")

    def _loss(self, tensors: Any) -> None:
        self.counts["backward passes"] += not self._is_elsewhere()
        self._add("loss", "", (), tensors_in(tensors))

    def _gradients(self, gradients: Iterable[Any]) -> None:
        self._add("gradients", "", (), gradients)

    def _stepped(self, optimizer: Any, *_: object) -> None:
        self.counts["steps"] += not self._is_elsewhere()
        groups, name = optimizer.param_groups, type(optimizer).__name__
        parameters = [parameter for group in groups for parameter in group["params"]]
        is_large = sum(parameter.numel() for parameter in parameters) > LARGE_MODEL
        dense = DENSE_STEPS_OF_LARGE_MODELS if is_large else DENSE_EVENTS
        self.settings.of_optimizer(optimizer, self.counts["steps"], self.clock.events_seen)
        # Parameters carry their history, so the steps in between need no digest.
        self._add("gradients", name, (), (p.grad for p in parameters), dense, merges=False)
        self._add("parameters", name, (), parameters, dense, merges=False)

    def _called(self, module: Any, args: Any, output: Any) -> None:
        if not (frame := _outermost_call()):
            return
        name, mode = type(getattr(module, "_orig_mod", module)).__name__, (module.training,)
        inputs = list(tensors_in([args, frame.f_locals.get("kwargs")]))
        # A transform or a loss may be called for each item, and its results reach a model anyway.
        merges = next(module.parameters(), None) is not None
        if self._is_elsewhere():
            if merges:
                self._add_elsewhere("outputs", name, tensors_in(output), inputs[:1])
            return
        self.counts["module calls"] += 1
        if self.settings.is_new(module):
            self.settings.of_module(module, self.counts["steps"], self.clock.events_seen)
            self._add("weights", name, (), module.parameters(), merges=False)
        # Inputs are only evidence. Images would take as long to digest as to compute with.
        floats = sum(tensor.numel() for tensor in inputs if tensor.is_floating_point())
        self._add("inputs", name, mode, inputs, merges=merges and floats <= MAX_MERGED_INPUTS)
        self._add("outputs", name, mode, tensors_in(output), merges=merges)
        if not (self.compiles or sys.getprofile()):
            self._await_method(frame)

    def _await_method(self, frame: FrameType | None) -> None:
        """No hook sees `model.forward(x)` or `model.encode(x)`, so their return is waited for."""
        method = None
        while frame:
            code = frame.f_code
            is_wanted = code.co_name == "forward" or (is_users(frame) and not self.has_optimizer)
            if is_wanted and code.co_varnames[:1] == ("self",):
                is_a_models = isinstance(frame.f_locals.get("self"), self.torch.nn.Module)
                method = frame if is_a_models else method
            frame = frame.f_back
        if not method:
            return
        name = f"{type(method.f_locals['self']).__name__}.{method.f_code.co_name}"

        def returned(frame: FrameType, event: str, result: Any) -> None:
            if frame is method and event == "return":
                sys.setprofile(None)
                if outputs := list(tensors_in(result)):
                    self._add("outputs", name, (), outputs)

        sys.setprofile(returned)

    def _add_elsewhere(
        self, what: str, owner: str, tensors: Iterable[Any], inputs: list[Any] | None = None
    ) -> None:
        """A call is matched by its input, and a step by its number."""
        place = (os.getpid(), threading.get_ident(), what, owner)
        self.elsewhere[place] = count = self.elsewhere[place] + 1
        if inputs is None and count > DENSE_STEPS_OF_LARGE_MODELS and count & (count - 1):
            return
        if count >= MAX_CALLS_ELSEWHERE:
            if count == MAX_CALLS_ELSEWHERE:
                journal.note("unseen", f"the calls of {owner} after one thread's first {count:,}")
            return
        threads = self.torch.get_num_threads() if os.getpid() != self.clock.pid else 1
        with self.clock.aside(), contextlib.suppress(Exception):
            if threads > 1:  # OpenMP hangs in a fork of a process that has used it
                self.torch.set_num_threads(1)
            order = [count] if inputs is None else Digester().add(inputs).digest().marks
            digest = Digester().add(tensor for tensor in tensors if tensor is not None).digest()
            journal.note("tensors", [what, owner, users_line(), order, digest])
        if threads > 1:
            self.torch.set_num_threads(threads)

    def _add(
        self,
        what: str,
        owner: str,
        mode: tuple[object, ...],
        tensors: Iterable[Any],
        dense: int = DENSE_EVENTS,
        merges: bool = True,
    ) -> None:
        if self._is_elsewhere():
            self._add_elsewhere(what, owner, tensors)
            return
        self.clock.events_seen += 1
        where = users_line()
        if not (key := self.places.get((what, owner, mode, where))):
            if len(self.streams) == MAX_STREAMS:
                self.unseen.add(f"tensors from more than {MAX_STREAMS} places")
                return
            # Not by its line, so that it is the same stream in an edited script.
            alike = sum(place[:2] == (what, owner) for place in self.places)
            key = self.places[what, owner, mode, where] = f"{what} {owner} {alike + 1}"
            self.streams[key] = Stream(what, owner, where, dense)
        stream = self.streams[key]
        stream.count += 1
        if merges or stream.count == stream.next_kept:
            stream.pending = stream.pending or Digester()
            try:
                with self.clock.aside():
                    stream.pending.add(tensor for tensor in tensors if tensor is not None)
            except Exception:  # a tensor subclass, or one inside vmap
                self.unseen.add(f"the {what} {f'of {owner} ' * bool(owner)}at {where}")
        if stream.count == stream.next_kept:
            is_dense = stream.count < stream.dense
            stream.next_kept = stream.count + 1 if is_dense else math.ceil(stream.count * THINNING)
            self._keep(key, stream)
        for instrument in self.clock.instruments:
            instrument.event(what)
        if self.clock.events_seen == self.options:
            self.clock.cut()

    def _keep(self, key: str, stream: Stream) -> None:
        pending, stream.pending = stream.pending, None
        if len(self.events) == MAX_EVENTS:
            self.unseen.add(f"tensors after the first {MAX_EVENTS} that were kept")
        elif pending and pending.layouts:
            with self.clock.aside(), contextlib.suppress(Exception):  # `stop` lists an empty stream
                state, digest = state_of(self.torch) or 0, pending.digest()
                self.events.append(Event(key, stream.count, self.clock.events_seen, state, digest))


INSTRUMENT = Observer
