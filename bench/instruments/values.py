"""Notes the numbers and arrays that the project's code holds, and that its calls return.

They decide where no result can be seen: in a test that passes, or a script that prints none.
In a suite, only each test's own variables and calls count, and not the inner ones.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import sys
import zlib
from collections import Counter
from types import FrameType
from typing import Any

from .. import journal
from ..clock import Clock
from ..contents import Content, is_an_array, leaves
from ..frames import is_standard, is_users
from ..generators import state_of
from ..hooks import before_call
from . import Instrument, tests

MAX_NAMES, MAX_REPEATS, MAX_LEAVES = 48, 8, 64
_M_PERTURB = -6


class Values(Instrument):
    def __init__(self, clock: Clock, options: None) -> None:
        super().__init__(clock, options)
        self.is_suite = "tests" in clock.job.instruments
        # glibc then zeroes new memory, so that what `empty` returns is no leftover of a release.
        getattr(ctypes.CDLL(None), "mallopt", max)(_M_PERTURB, 0xFF)
        self._begin()
        if self.is_suite:
            sys.setprofile(None)
            tests.add_plugin(self)

    def attach(self, torch: Any) -> None:
        if hasattr(torch, "compile"):  # dynamo would compile the profile function
            before_call(torch, "compile", lambda *_, **__: sys.setprofile(None))

    def stop(self) -> dict[str, object]:
        if not self.is_suite:
            self._add_variables("", vars(sys.modules["__main__"]))
            self._end("")
        return {}

    def pytest_runtest_setup(self, item: Any) -> None:
        """Each test has a seed of its own, so that a new test shifts no other's random numbers."""
        self.clock.reseed(zlib.crc32(f"{self.clock.job.seed} {tests.named(item.nodeid)}".encode()))
        self._begin()

    def pytest_runtest_teardown(self, item: Any) -> None:
        self._end(tests.named(item.nodeid))

    def _begin(self) -> None:
        self.content, self.state = Content(), 0
        self.counts: Counter[str] = Counter()
        sys.setprofile(self._profile)

    def _end(self, name: str) -> None:
        sys.setprofile(None)
        if self.counts and os.getpid() == self.clock.pid:
            with self.clock.aside():
                fields = {**self.content.fields(), "random_state": self.state}
            journal.note("values", {"name": name, "form": "objects", **fields})

    def _is_followed(self, frame: FrameType | None) -> bool:
        if not (frame and is_users(frame)):
            return False
        return not self.is_suite or frame.f_code.co_name.startswith("test")

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        if event != "return" or (name := frame.f_code.co_name).startswith("<"):
            return
        if self._is_followed(frame):
            self._add_variables("" if self.is_suite else f" in {name}", frame.f_locals)
        if self._is_followed(frame.f_back) and not is_standard(frame):
            owner = frame.f_locals.get("self") if "call" in name else None
            called = name if owner is None else type(owner).__name__
            self._add(f"the result of {called}", result, is_users(frame))

    def _add_variables(self, place: str, variables: Any) -> None:
        for name, value in list(variables.items()):
            # A lone number is often a setting. One that a call computed is seen as it returns.
            if name.isidentifier() and name[0] != "_" and type(value) not in (int, float):
                self._add(f"the variable {name}{place}", value, True)

    def _add(self, name: str, value: Any, takes_whole_numbers: bool) -> None:
        """A whole number from a library is more often a size, a version or a handle."""
        is_full = name not in self.counts and len(self.counts) >= MAX_NAMES
        if is_full or self.counts[name] >= MAX_REPEATS:
            return
        with contextlib.suppress(Exception), self.clock.aside():  # such as a tensor without data
            for _, leaf in itertools.islice(leaves(value), MAX_LEAVES):
                if type(leaf).__name__ in ("DataFrame", "Series"):
                    leaf = (leaf.select_dtypes("number") if leaf.ndim > 1 else leaf).to_numpy()
                is_native = type(leaf).__module__.partition(".")[0] in ("numpy", "torch")
                if is_native and (is_an_array(leaf) or hasattr(leaf, "data_ptr")):
                    self.content.add_array(name, leaf)
                elif isinstance(leaf, float) or (type(leaf) is int and takes_whole_numbers):
                    self.content.add_values([(name, leaf)])
                elif is_native and leaf.dtype.kind in "iuf":
                    self.content.add_array(name, leaf.reshape(1))
                else:
                    continue
                self.counts.setdefault(name, 0)
            if name in self.counts:
                self.counts[name] += 1
                self.state = zlib.crc32(str(state_of(self.clock.torch)).encode(), self.state)


INSTRUMENT = Values
