"""Tracks the running supervisors, so that a warm one is used again and all can be ended."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from torchmatrix.engines.base import Pipe


class OutOfTimeError(Exception):
    """The check's time is over, and the runs that had not ended are lost."""


class Supervisors:
    """Several threads may use it at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[Pipe] = set()
        self._idle: dict[str, list[Pipe]] = {}
        self._is_over = False

    def take(self, kind: str, start: Callable[[], Pipe]) -> Pipe:
        """Returns an idle supervisor of this kind, or else a new one."""
        with self.in_time(), self._lock:
            if idle := self._idle.get(kind):
                return idle.pop()
        pipe = start()
        with self._lock:
            self._open.add(pipe)
        if self._is_over:
            self.close()
        return pipe

    def give_back(self, pipe: Pipe, kind: str | None) -> None:
        """Keeps it for another job of this kind. With None it is ended."""
        with self._lock:
            if pipe not in self._open:
                return
            if kind:
                self._idle.setdefault(kind, []).append(pipe)
                return
            self._open.remove(pipe)
        pipe.close()

    def end_idle(self) -> None:
        while self._idle:
            for pipe in self._idle.popitem()[1]:
                self.give_back(pipe, None)

    def close(self) -> None:
        """Ends all of them, and starts no more."""
        self._is_over = True
        with self._lock:
            while self._open:
                self._open.pop().close()

    @contextlib.contextmanager
    def in_time(self) -> Iterator[None]:
        """Raises OutOfTimeError in place of whatever came of a supervisor that was ended."""
        try:
            yield
        finally:
            if self._is_over:
                raise OutOfTimeError
