"""Rounds differently on purpose, to show what rounding alone does to this program.

It moves each model's first weights, and the result of each operator that a release may compute in
another order. The options are `pattern`, which chooses the directions, `size` in units of the last
place, and `operators`. A negative size gives the opposite run, so that one of the two crosses any
kink, such as a ReLU's, that lies this near.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import platform
import random
import re
import zlib
from typing import Any

from ..clock import Clock
from ..digests import tensors_in
from ..hooks import after_optimizer_steps, before_call
from . import Instrument

# By then training has spread the nudges over all parameters.
NUDGED_STEPS = 20
PATTERN_LENGTH = 8191
FLOAT32_EPSILON = 2**-23
_ROUNDS = re.compile(
    r"mm$|mv$|dot$|matmul|linear|conv(?!ert)|norm($|_|al)|softmax|attention|transformer|rnn|lstm|gru"
    r"|sum|mean|^var|^std|prod|avg_pool|upsample|grid_sampler|_bag|loss|entropy|dist|linalg|fft"
    r"|^(exp|expm1|exp2|log|log1p|log2|log10|pow|r?sqrt|a?(sin|cos|tan)h?|atan2|erf.*|lgamma)$"
    r"|sigmoid|tanh_backward|gelu|silu|mish|^elu|softplus|hardswish|lerp|addc|^randn"
)


class Perturber(Instrument):
    def __init__(self, clock: Clock, options: dict[str, Any]) -> None:
        super().__init__(clock, options)
        self.factors: dict[tuple[Any, Any, float], Any] = {}
        self.names: dict[Any, int | None] = {}
        self.moved: dict[int, Any] = {}
        self.count = self.steps = 0
        self.mode: Any = None
        if platform.machine() == "x86_64":  # NumPy then sums in another order, without FMA
            os.environ["OPENBLAS_CORETYPE"] = "Sandybridge" if options["size"] > 0 else "Nehalem"

    def attach(self, torch: Any) -> None:
        if not hasattr(torch, "autograd"):
            return
        self.torch, self.tf32 = torch, importlib.import_module("..tf32", __package__)
        self.hook = torch.nn.modules.module.register_module_forward_pre_hook(self._before_forward)
        after_optimizer_steps(self._stepped)
        if hasattr(torch, "compile"):
            before_call(torch, "compile", self._will_compile)
        if self.options["operators"]:
            self.mode = self._dispatch_mode().__enter__()

    def stop(self) -> dict[str, object]:
        self._leave_operators()
        return {"nudged": self.count}

    def _dispatch_mode(self) -> Any:
        base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

        def dispatch(_: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = operator(*args, **(kwargs or {}))
            offset = None if self.clock.is_ours else self._offset(operator)
            if offset is not None and not self._is_recording():
                inputs = list(tensors_in([args, kwargs]))
                for tensor in tensors_in(result):
                    # Whatever its schema says, cuDNN's RNN returns its live buffer of weights.
                    if not any(self.torch._C._is_alias_of(tensor, given) for given in inputs):
                        self._move(tensor, offset, operator._schema.name)
            return result

        return type("Nudging", (base,), {"__torch_dispatch__": dispatch})()

    def _is_recording(self) -> bool:
        """A graph or a trace would keep our operators as its own."""
        return self.clock.is_capturing() or bool(self.torch.jit.is_tracing())

    def _offset(self, operator: Any) -> int | None:
        """Returns the operator's place in the pattern, so that equal calls give equal results."""
        if operator not in self.names:
            name = operator._schema.name.rpartition(":")[2]
            is_fresh = not any(result.alias_info for result in operator._schema.returns)
            rounds = is_fresh and _ROUNDS.search(name)
            self.names[operator] = zlib.crc32(name.encode()) % PATTERN_LENGTH if rounds else None
        return self.names[operator]

    def _leave_operators(self) -> None:
        modes = importlib.import_module("torch.utils._python_dispatch") if self.mode else None
        if modes and modes._get_current_dispatch_mode() is self.mode:
            self.mode = self.mode.__exit__(None, None, None)

    def _will_compile(self, model: Any = None, **_: object) -> None:
        """Under a mode nothing would be compiled, and dynamo would trace the hook."""
        self._leave_operators()
        self.hook.remove()
        self._move_weights(model.parameters() if hasattr(model, "parameters") else [])
        before_call(self.torch.optim.Optimizer, "zero_grad", self._of_optimizer)

    def _of_optimizer(self, optimizer: Any, *_: object, **__: object) -> None:
        self._move_weights(p for group in optimizer.param_groups for p in group["params"])

    def _stepped(self, *_: object) -> None:
        self.steps += 1
        if self.steps == NUDGED_STEPS:
            self._leave_operators()

    def _before_forward(self, module: Any, inputs: Any) -> None:
        self._move_weights(module._parameters.values())

    def _move_weights(self, weights: Any) -> None:
        for weight in () if self._is_recording() else weights:
            if weight is not None and self.moved.get(id(weight)) is not weight:
                self.moved[id(weight)] = weight
                with self.clock.aside(), contextlib.suppress(ValueError, RuntimeError):
                    self._move(weight.data, 97 * len(self.moved) % PATTERN_LENGTH)

    def _move(self, tensor: Any, offset: int, operator: str = "") -> None:
        torch = self.torch
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if not is_plain or tensor.is_nested or tensor.is_meta or os.getpid() != self.clock.pid:
            return
        values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        if values.is_floating_point() and values.element_size() > 1 and values.numel():
            is_tf32 = values.dtype == torch.float32 and self.tf32.is_allowed(
                operator, values.device
            )
            unit = self.tf32.EPSILON if is_tf32 else torch.finfo(values.dtype).eps
            factors = self._factors(values, unit, offset + values.numel())[offset:][
                : values.numel()
            ]
            # A whole number, such as a count, comes out exactly in any order.
            moved = torch.where(
                values == values.round(), values, values * factors.view(values.shape)
            )
            # Nor does a probability or a tanh ever round out of its range.
            moved = torch.where((values.abs() < 1) & (moved.abs() >= 1), values, moved)
            with contextlib.suppress(RuntimeError):  # an expanded result cannot be written
                values.copy_(moved)
                self.count += 1

    def _factors(self, like: Any, epsilon: float, length: int) -> Any:
        key, size = (like.dtype, like.device, epsilon), self.options["size"]
        if key not in self.factors:
            # In half precision and TF32, one unit is already more than releases differ by.
            change = epsilon * (size / abs(size) if epsilon > FLOAT32_EPSILON else size)
            draws = random.Random(self.options["pattern"])
            factors = [1 + change * draws.choice((-1, 1)) for _ in range(PATTERN_LENGTH)]
            self.factors[key] = self.torch.tensor(factors, dtype=like.dtype, device=like.device)
        if len(self.factors[key]) < length:
            self.factors[key] = self.factors[key][:PATTERN_LENGTH].repeat(
                length // PATTERN_LENGTH + 1
            )
        return self.factors[key]


INSTRUMENT = Perturber
