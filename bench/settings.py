"""Records the options of modules and optimizers, and torch's defaults, for `computation`."""

from __future__ import annotations

import contextlib
import re
import sys
import weakref
from typing import Any

from .frames import users_line

_WORD = re.compile(r"[\w.-]{0,19}")  # longer text is no option, and may be a key
MAX_CHANGES = 1000
MAX_NAMES = 500


class SettingsLog:
    def __init__(self) -> None:
        self.values: dict[str, list[dict[str, Any]]] = {}
        """This holds the values that each setting took, in order."""
        self.modules: dict[int, Any] = {}

    def is_new(self, module: Any) -> bool:
        known = self.modules.get(id(module))
        self.modules[id(module)] = known if known and known() is module else weakref.ref(module)
        return self.modules[id(module)] is not known

    def of_module(self, module: Any, step: int, at: int) -> None:
        torch = sys.modules["torch"]
        found: dict[str, dict[Any, None]] = {}
        for part in module.modules():
            for name, value in vars(part).items():
                if name[0] != "_" and type(value) in (bool, int, float, str):
                    found.setdefault(f"{type(part).__name__}'s {name}", {})[value] = None
        for name, values in found.items():
            self._note(name, list(values), step, at)
        self._note("torch's default dtype", [str(torch.get_default_dtype())], step, at)
        with contextlib.suppress(AttributeError, RuntimeError):  # from 2.9, reading these can raise
            self._note("float32 matmul precision", [torch.get_float32_matmul_precision()], step, at)
            self._note("cuDNN's allow_tf32", [torch.backends.cudnn.allow_tf32], step, at)

    def of_optimizer(self, optimizer: Any, step: int, at: int) -> None:
        groups = optimizer.param_groups
        for name in groups[0].keys() - {"params", "param_names"} if groups else ():
            given = [group.get(name) for group in groups]
            values = [v for one in given for v in (one if isinstance(one, tuple) else [one])]
            if all(isinstance(value, (int, float, str)) for value in values):
                self._note(f"{type(optimizer).__name__}'s {name}", values, step, at)

    def _note(self, name: str, values: list[Any], step: int, at: int) -> None:
        if name in self.values or len(self.values) < MAX_NAMES:
            taken = self.values.setdefault(name, [])
            values = [v for v in values[:16] if not isinstance(v, str) or _WORD.fullmatch(v)]
            if len(taken) < MAX_CHANGES and (not taken or taken[-1]["values"] != values):
                taken.append({"values": values, "step": step, "at": at, "where": users_line()})
