"""Follows the project's own expressions, so that the host can find the first that differs.

With the option `costs` it adds up their time and memory. Otherwise it reads their values.
"""

from __future__ import annotations

import atexit
import builtins
import collections
import contextlib
import importlib.util
import os
import re
import sys
import threading
import time
import types
import weakref
from typing import Any

from .. import hints, journal, rewriting, sites, subjects
from ..clock import Clock, peak_resident_bytes
from ..frames import place_of
from ..hooks import after_import, before_call
from ..places import in_scratch
from ..readings import Reader
from . import Instrument, tests

KEPT_VALUES = 6
"""Later ones of a site are only read at powers of two."""
MAX_READINGS = 60_000


def _callers() -> list[str]:
    found, frame = [], sys._getframe(1).f_back
    while frame:
        found.append(place_of(frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return list(dict.fromkeys(filter(None, found)))[:12]


class Lines(Instrument):
    def __init__(self, clock: Clock, options: dict[str, Any]) -> None:
        super().__init__(clock, options)
        os.environ["TORCHDYNAMO_DISABLE"] = "1"  # it would compile the hooks
        words = [*options["versions"], in_scratch(), sys.prefix]
        self.ignored = re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))))
        self.known: set[str] = set()
        self.unowned: set[str] = set()
        self.counts: collections.Counter[str] = collections.Counter()
        self.entered: collections.Counter[str] = collections.Counter()
        self.makers: dict[int, tuple[type, str]] = {}
        self.objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.first_sites: dict[int, str] = {}
        self.subjects: dict[str, tuple[int, type]] = {}
        self.test, self.forks, self.readings = "", [0], 0
        self.open: list[str] = []
        self.costs: dict[str, list[float]] = {}
        self.spent = [0.0, 0.0]
        enter, leave = (self._start, self._end) if options["costs"] else (self._enter, self._leave)
        vars(builtins).update({sites.ENTER: enter, sites.LEAVE: leave})
        rewriting.add(sites.wrapped, clock)
        after_import("_pytest.assertion.rewrite", self._follow_tests)
        tests.add_plugin(self)
        atexit.register(self._note_what_raised)  # `stop` is not called after an error
        os.register_at_fork(
            after_in_parent=self._forked, after_in_child=lambda: self.forks.append(0)
        )

    def _forked(self) -> None:
        self.forks[-1] += 1

    def _follow_tests(self, module: Any) -> None:
        def wrap(tree: Any, _source: bytes, path: str | None = None, *_: Any) -> None:
            if path and rewriting.is_projects(path):
                tree.body = sites.wrapped(tree, path).body

        before_call(module, "rewrite_asserts", wrap)

    def pytest_runtest_setup(self, item: Any) -> None:
        self._note_what_raised()
        self.test = tests.named(item.nodeid)
        self.counts.clear()
        self.entered.clear()

    def _note_what_raised(self) -> None:
        unfinished = [*(self.entered - self.counts)]
        journal.note("lines", {"raised": [self._process(), self.test, unfinished]})

    def _process(self) -> str:
        return f"{self.clock.seed} {self.forks[:-1]}"

    def _describe(self, key: str, subject: Any) -> None:
        self.known.add(key)
        if not (site := sites.SITES.get(key)):  # its code came pickled from another process
            return
        about: dict[str, Any] = {"package": ""}
        attribute = site.names[0] if site.kind == "Attribute" else ""
        with contextlib.suppress(Exception), self.clock.aside():
            if site.kind.startswith("Import"):
                subject = types.ModuleType(site.names[0])
            about = subjects.described(subject, site.kind == "Call", attribute)
            if site.kind == "ImportFrom" and self._is_a_library(site.names[0]):
                about["hints"] = hints.of(site.names[0], site.names[1:])
            elif attribute and subjects.is_a_librarys(subject) and not self.options["costs"]:
                about["hints"] = hints.of(subject, site.names)
        if not about["package"] and site.kind not in ("Call", "Attribute"):
            self.unowned.add(key)
        journal.note("lines", {"site": {**vars(site), **about}})

    def _is_a_library(self, module: str) -> bool:
        """Only such a module may be imported ahead of its statement."""
        spec = importlib.util.find_spec(module.partition(".")[0])
        return bool(spec and "-packages" in (spec.origin or "") and not self.options["costs"])

    def _describe_by_its_value(self, key: str, value: Any) -> None:
        """`2 * x` is the work of what owns x, and a module has no file before it is imported."""
        self._describe(key, value)
        self.unowned.discard(key)

    def _enter(self, key: str, subject: Any) -> Any:
        if key not in self.known:
            self._describe(key, subject)
        is_bound = type(subject) in (types.MethodType, types.BuiltinMethodType)
        owner = subject.__self__ if is_bound else subject
        self.subjects[key] = id(owner), type(owner)
        self.entered[key] += 1
        return subject

    def _leave(self, key: str, value: Any) -> Any:
        self.counts[key] = count = self.counts[key] + 1
        if (count <= KEPT_VALUES or not count & (count - 1)) and self.readings < MAX_READINGS:
            if key in self.unowned:
                self._describe_by_its_value(key, value)
            self._note(key, count, value)
        return value

    def _note(self, key: str, count: int, value: Any) -> None:
        self.readings += 1
        reading = None
        with contextlib.suppress(Exception), self.clock.aside():  # such as a tensor without data
            reading = Reader(self.ignored).read(value)
        subject, kind = self.subjects.get(key, (0, type))
        made_as, maker = self.makers.get(subject, (None, ""))
        site = sites.SITES.get(key)
        if not reading and id(value) != subject and site and site.kind == "Call":
            self.makers[id(value)] = type(value), key
        first = ""
        with contextlib.suppress(TypeError):  # not every value has weak references
            if id(value) in self.objects:
                first = self.first_sites[id(value)]
            elif reading:
                self.objects[id(value)], self.first_sites[id(value)] = value, f"{key} {count}"
        step = [self._process(), self.test, key, count, type(value).__name__, reading]
        journal.note("lines", {"step": [*step, maker * (made_as is kind), _callers(), first]})

    def _start(self, key: str, subject: Any) -> Any:
        if threading.current_thread() is threading.main_thread():
            self._charge()
            if key not in self.known:
                self._describe(key, subject)
                self.spent[0] = time.perf_counter()
            self.open.append(key)
            self.costs.setdefault(key, [0, 0.0, 0.0])[0] += 1
        return subject

    def _end(self, key: str, value: Any) -> Any:
        if key in self.open and threading.current_thread() is threading.main_thread():
            self._charge()
            while self.open.pop() != key:  # an exception has ended those above it
                pass
            if key in self.unowned:
                self._describe_by_its_value(key, value)
                self.spent[0] = time.perf_counter()
        return value

    def _charge(self) -> None:
        """Gives the time and the growth of memory since the last hook to the innermost site."""
        now, peak = time.perf_counter(), peak_resident_bytes()
        if self.open:
            cost = self.costs[self.open[-1]]
            cost[1] += now - self.spent[0]
            cost[2] += peak - self.spent[1]
        self.spent = [now, peak]

    def stop(self) -> dict[str, object]:
        self._charge()
        journal.note("lines", {"costs": self.costs})
        return {}


INSTRUMENT = Lines
