"""Notes each test's outcome at once, as a pytest plugin, so that a crash loses none.

Its option lists the tests to run, or is None for all. A test's last line counts.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import sys
import traceback
import types
from typing import Any, Generator

from ..clock import Clock
from ..frames import place_of
from ..hooks import after_import, before_call
from ..places import in_scratch
from ..protocol import PROJECT
from . import Instrument

MAX_WARNINGS = 200
_VARIABLE, _MODULE = "PYTEST_PLUGINS", "_torchmatrix_plugin"
_plugins: list[object] = []


def named(test: str) -> str:
    """A parameter may hold the path of the sample's copy, which is new each time."""
    return test.replace(in_scratch(PROJECT, ""), "")


def _note(test: str, outcome: str, **facts: object) -> None:
    with open(in_scratch("tests.jsonl"), "ab", buffering=0) as file:  # xdist's workers share it
        file.write(json.dumps([named(test), {"outcome": outcome, **facts}]).encode() + b"\n")


def outcomes(scratch: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with contextlib.suppress(OSError), open(os.path.join(scratch, "tests.jsonl")) as file:
        for test, facts in map(json.loads, file):
            if facts["outcome"] != "not run" or test not in found:
                found[test] = facts
    return found


def _failure(error: BaseException) -> dict[str, object]:
    frames = traceback.extract_tb(error.__traceback__)
    places = filter(None, (place_of(frame.filename, frame.lineno or 0) for frame in frames[::-1]))
    text = str(error).partition("\n + ")[0]  # there pytest spells out each part of an assertion
    return {"message": f"{type(error).__name__}: {text}"[:900], "where": next(places, None)}


def _place(item: Any) -> str:
    file, line, _ = item.location
    return f"{file}:{(line or 0) + 1}"


def _reason(report: Any) -> str:
    return str(report.longrepr[-1] if isinstance(report.longrepr, tuple) else "")[:300]


class Reporter:
    def __init__(self, clock: Clock, only: list[str] | None) -> None:
        self.clock = clock
        self.only = None if only is None else set(only)
        self.facts: dict[str, Any] = {}
        self.warnings: set[str] = set()

    def pytest_configure(self, config: Any) -> None:
        # A test that was already red must not keep the others from running.
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if (only := self.only) is not None:
            items[:] = [i for i in items if {named(i.nodeid), i.nodeid.partition("::")[0]} & only]

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            _note(item.nodeid, "not run")

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            _note(report.nodeid, "skipped", message=_reason(report))

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if report.when == "collect":
            error = call.excinfo.value
            is_wrapped = type(error).__name__ == "CollectError" and error.__cause__
            _note(report.nodeid, "failed", **_failure(error.__cause__ if is_wrapped else error))

    def pytest_runtest_setup(self, item: Any) -> None:
        self.facts = {}
        _note(item.nodeid, "crashed", message="the test process died in it", where=_place(item))

    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        facts = self.facts
        if report.when == "call":
            facts["seconds"] = report.duration
        if report.failed and facts.get("outcome") != "failed":
            cause = (
                _failure(call.excinfo.value) if call.excinfo else {"message": str(report.longrepr)}
            )
            facts.update(cause, outcome="failed")
        elif report.skipped and not hasattr(report, "context"):  # which a subtest has
            facts.setdefault("outcome", "skipped")
            facts.setdefault("message", getattr(report, "wasxfail", "") or _reason(report))
        if report.when == "teardown":
            if error := self._gpu_error():
                item.session.shouldstop = "CUDA cannot be used again in this process"
                if facts.get("outcome") != "failed":  # kernels run after the call has returned
                    facts.update(_failure(error), where=_place(item))
                facts["outcome"] = "crashed"
            _note(item.nodeid, **{"outcome": "passed", **facts})
            self.facts = {}

    def _gpu_error(self) -> Exception | None:
        """A kernel's fault, such as a device-side assert, fails every later call to CUDA."""
        try:
            self.clock.synchronise()
        except Exception as error:  # any other comes from a test's mock of torch
            self.clock.has_lost_gpu = "CUDA error" in str(error)
            return error if self.clock.has_lost_gpu else None
        return None

    def pytest_warning_recorded(self, warning_message: Any, when: str) -> None:
        found = warning_message
        where, text = place_of(found.filename, found.lineno), str(found.message).strip()[:600]
        key = re.sub(r"\d+", "", text)
        is_new = key not in self.warnings and len(self.warnings) < MAX_WARNINGS
        # What one library deprecates in another, as they are imported, is not the user's to mend.
        if is_new and (where or when == "runtest"):
            self.warnings.add(key)
            notice = {"category": found.category.__name__, "message": text, "where": where}
            os.write(self.clock.events, json.dumps(notice).encode() + b"\n")


def add_plugin(plugin: object) -> None:
    if not _plugins:
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE, "PYTEST_DONT_REWRITE")
        vars(module)["pytest_load_initial_conftests"] = _register
        after_import("_pytest", _offer)
        after_import("pytest", lambda pytest: before_call(pytest, "main", _offer))
    _plugins.append(plugin)


def _name_in_the_variable(*own: str) -> None:
    names = [n for n in os.environ.pop(_VARIABLE, "").split(",") if n not in ("", _MODULE)]
    os.environ.update({_VARIABLE: ",".join([*names, *own])} if names or own else {})


def _offer(*_: object, **__: object) -> None:
    if "PYTEST_CURRENT_TEST" not in os.environ:  # or a test is running pytest itself
        _name_in_the_variable(_MODULE)


def _register(early_config: Any) -> None:
    _name_in_the_variable()  # a test may start a pytest that cannot import ours
    hookimpl = importlib.import_module("pytest").hookimpl
    hookimpl(hookwrapper=True, tryfirst=True)(Reporter.pytest_runtest_makereport)
    hookimpl(tryfirst=True)(Reporter.pytest_runtest_setup)
    for plugin in _plugins:
        early_config.pluginmanager.register(plugin)


def follow(clock: Clock, only: list[str] | None) -> Instrument:
    add_plugin(Reporter(clock, only))
    return Instrument(clock, only)


INSTRUMENT = follow
