"""Acts at the moment when the workload itself imports a module, or calls into torch.

Importing torch ahead of a script would defeat the variables that the script sets first.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator

_waiting: dict[str, list[Callable[[Any], None]]] = {}
_during: dict[str, list[Callable[[], ContextManager[object]]]] = {}


class _Acting:
    """Stands in for a loader, which may be shared or another hook's, and so is never changed."""

    def __init__(self, loader: Any, *around: Callable[[], ContextManager[object]]) -> None:
        self._loader, self._around = loader, around

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        if spec.loader is self:
            spec.loader = module.__loader__ = self._loader
        with contextlib.ExitStack() as entered:
            for context in (*self._around, *_during.pop(module.__name__, [])):
                entered.enter_context(context())
            self._loader.exec_module(module)
        for action in _waiting.pop(module.__name__, []):
            action(module)


class _AfterImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (actions := _waiting.pop(name, None)):
            return None
        try:  # this comes back here, and finds nothing waiting
            spec = importlib.util.find_spec(name)
        finally:
            _waiting[name] = actions
        if spec is None or spec.loader is None:
            return None
        loader: Any = _Acting(spec.loader)
        spec.loader = loader
        return spec


class LibraryImports:
    """Notes the spans in which the main thread imports installed packages."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now, self.is_busy = now, False
        self.spans: list[list[float]] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self.is_busy or threading.current_thread() is not threading.main_thread():
            return None
        caller = sys._getframe(1).f_back
        if not caller or caller.f_code.co_name != "_find_and_load_unlocked":
            return None  # whoever only asks for a spec may look at its loader
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = itertools.takewhile(lambda finder: hasattr(finder, "find_spec"), later)
        spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
        if spec and "-packages" in str(spec.origin) and hasattr(spec.loader, "exec_module"):
            loader: Any = _Acting(spec.loader, self._timing)
            spec.loader = loader
        return spec

    @contextlib.contextmanager
    def _timing(self) -> Iterator[None]:
        was_busy, self.is_busy, began = self.is_busy, True, self.now()
        try:
            yield
        finally:
            self.is_busy = was_busy
            self.spans += [] if was_busy else [[began, self.now()]]


def after_import(name: str, action: Callable[[Any], None]) -> None:
    """The actions for one module run in the order in which they were given."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if not any(isinstance(finder, _AfterImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterImport())
    _waiting.setdefault(name, []).append(action)


def during_import(name: str, context: Callable[[], ContextManager[object]]) -> None:
    _during.setdefault(name, []).append(context)
    after_import(name, lambda _: None)


def before_import(name: str, action: Callable[[], object]) -> None:
    during_import(name, lambda: contextlib.nullcontext(action()))


def before_call(owner: Any, name: str, action: Callable[..., None]) -> None:
    """Has `action` see the arguments of each call of `owner.name`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        action(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, watched)


def after_optimizer_steps(action: Callable[..., None]) -> None:
    with contextlib.suppress(ImportError, AttributeError):  # the hook came with torch 2.0
        importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(action)
