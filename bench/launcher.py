"""Runs a script or a `steps` generator in this process, and marks the clock's start and end."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import importlib.machinery
import json
import os
import random
import resource
import sys
import threading
import time
import traceback
import types
from typing import Any, Iterator

from . import breakdown, notices, probe, profiling, streams
from .hooks import after_import

CURVE_POINTS = 200
# What the first yield may say about the workload. These are no metrics.
FACTS = ("items_per_step", "compile_s")


def _peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class Launch:
    """One sample, seen from inside the workload's process."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.pid = os.getpid()
        self.torch: Any = None
        self.report: dict[str, Any] = {"steps": 0}
        self.started: float | None = None
        self.resident_at_import = _peak_resident_bytes()
        self.trail: streams.Trail | None = None
        self.profile: profiling.Profile | None = None
        self.meter = breakdown.Meter() if job.get("breakdown") else None

    def on_torch(self, torch: Any) -> None:
        self.torch = torch
        torch.manual_seed(self.job["seed"])
        self.resident_at_import = _peak_resident_bytes()
        if self.job.get("pilot") and hasattr(torch, "default_generator"):
            self.trail = streams.Trail(torch)
            self.trail.follow()
        if self.meter:
            self.meter.attach(torch, on_gpu=self.job["device"] != "cpu")
        if self.job["kind"] == "script":
            if self.job.get("max_steps") or self.job.get("pilot"):
                self._count_optimizer_steps()
            self.start_clock()

    def start_clock(self) -> None:
        if self.started is not None or os.getpid() != self.pid:
            return
        if self.job.get("profile") and self.torch:
            self.profile = profiling.Profile(self.torch, self.job["out"])
        self._synchronise()
        self._tell(b"ready\n")
        if self.profile:
            self.profile.start()
        if self.meter:
            self.meter.start()
        self.started = time.monotonic()

    def stop_clock(self) -> None:
        self._synchronise()
        self.start_clock()  # a script that never imported torch
        self.report["span"] = [self.started, time.monotonic()]
        if self.meter:
            self.report["usage"] = self.meter.finish()
        self._tell(b"end\n")
        on_gpu = self._on_gpu()
        self.report["imported_torch"] = self.torch is not None
        self.report["used_gpu"] = on_gpu and self.torch.cuda.max_memory_allocated() > 0
        if self.report["used_gpu"]:
            self.report["memory_bytes"] = self.torch.cuda.max_memory_allocated()
        else:
            self.report["memory_bytes"] = _peak_resident_bytes() - self.resident_at_import
        if self.profile:
            self.report.update(self.profile.finish())
        if hasattr(self.torch, "default_generator"):
            self.report["random_state"] = streams.state_of(self.torch)
        if self.trail:
            self.trail.mark()
            self.report["random_trail"] = self.trail.marks

    def save(self) -> None:
        with open(os.path.join(self.job["out"], "report.json"), "w") as file:
            json.dump(self.report, file)

    def _tell(self, event: bytes) -> None:
        """Waits for the supervisor's answer, so that nothing runs during another row's turn."""
        os.write(self.job["events"], event)
        os.read(self.job["go"], 1)

    def _on_gpu(self) -> bool:
        return self.torch is not None and bool(self.torch.cuda.is_initialized())

    def _synchronise(self) -> None:
        if self._on_gpu():
            self.torch.cuda.synchronize()

    def _count_optimizer_steps(self) -> None:
        def count(*_: object) -> None:
            self.report["steps"] += 1
            if self.report["steps"] == self.job.get("max_steps") and os.getpid() == self.pid:
                self.stop_clock()
                self.save()
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)  # an exception could be caught by the script

        with contextlib.suppress(ImportError, AttributeError):  # the hook came with torch 2.0
            optimizers = importlib.import_module("torch.optim.optimizer")
            optimizers.register_optimizer_step_post_hook(count)


def _load(name: str, path: str) -> tuple[types.ModuleType, types.CodeType]:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(path))
    loader = importlib.machinery.SourceFileLoader(name, path)
    return module, loader.source_to_code(loader.get_data(path), path)


def _run_script(launch: Launch) -> None:
    module, code = _load("__main__", launch.job["target"])
    if not launch.job["wait_for_torch"]:
        launch.start_clock()
    try:
        exec(code, module.__dict__)
    except SystemExit as stop:
        if stop.code not in (0, None):
            raise
    if os.getpid() != launch.pid:
        sys.exit(0)
    for thread in threading.enumerate():
        # An executor's idle threads only end when the interpreter does.
        if not (thread.daemon or thread is threading.current_thread() or _is_pooled(thread)):
            thread.join()
    launch.stop_clock()


def _is_pooled(thread: threading.Thread) -> bool:
    owners = (type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", ""))
    return any(str(owner).startswith(("concurrent.futures", "joblib")) for owner in owners)


def _open_steps(job: dict[str, Any]) -> Iterator[Any]:
    if job["kind"] == "builtin":
        module = importlib.import_module(".workloads." + job["target"], __package__)
    else:
        module, code = _load(os.path.splitext(os.path.basename(job["target"]))[0], job["target"])
        exec(code, module.__dict__)
    steps = module.steps(job["params"], job["device"]) if hasattr(module, "steps") else None
    if not isinstance(steps, types.GeneratorType):
        sys.exit(f"{job['target']} must define a generator `steps(params, device)`")
    return steps


def _run_steps(launch: Launch) -> None:
    steps = _open_steps(launch.job)
    latest: dict[str, Any] = dict(next(steps, None) or {})
    facts = {name: _number(name, latest.pop(name)) for name in FACTS if name in latest}
    curve: list[tuple[int, Any]] = []
    spans: dict[str, list[tuple[float, float]]] = {}
    yielded_on: dict[str, int] = {}
    count, stride = 0, 1
    launch.start_clock()
    began = time.monotonic()
    for values in steps:
        count += 1
        if launch.meter:
            launch.meter.step_ended()
        if isinstance(values, dict):
            # Detached, so that keeping a loss does not keep its graph.
            values = {k: v.detach() if hasattr(v, "detach") else v for k, v in values.items()}
            if "part" in values:
                spans.setdefault(str(values.pop("part")), []).append((began, time.monotonic()))
            latest.update(values)
            if launch.trail:
                yielded_on.update(dict.fromkeys(values, launch.trail.lines))
                launch.trail.end_lines(1)
            if "loss" in values and (not curve or count - curve[-1][0] >= stride):
                curve.append((count, values["loss"]))
                if len(curve) > CURVE_POINTS:
                    curve, stride = curve[::2], 2 * (count - curve[-2][0])
        if count == launch.job.get("max_steps"):
            break
        began = time.monotonic()
    if not count:
        sys.exit(
            f"{launch.job['target']}: `steps` must yield once when ready, then after each step"
        )
    launch.stop_clock()
    if launch.meter:
        launch.report["usage"].update({k: v for k, v in facts.items() if 0 <= v < 1e12})
    launch.report.update(
        steps=count,
        spans=spans,
        printed_on=yielded_on,
        curve=[(step, float(loss)) for step, loss in curve],
        metrics={str(name): _number(name, value) for name, value in latest.items()},
    )


def _number(name: str, value: Any) -> float:
    """A callable is evaluated here, off the clock."""
    value = value() if callable(value) else value
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        sys.exit(f"the yielded metric {name!r} is not one number: {str(value)[:80]}")


def _run_probe(launch: Launch) -> None:
    launch.report["probe"] = probe.describe(launch.job["device"])


def _exit_quickly() -> None:
    """Collecting torch's objects at exit takes a fifth as long as importing it."""
    # Python empties the modules that are still alive, which closes the files they left open.
    alive: list[object] = [*sys.modules.values()]
    alive.append(alive)
    gc.freeze()


def main() -> None:
    with open(sys.argv[2]) as file:
        job = json.load(file)
    faulthandler.enable()
    sys.argv = [job["target"], *job["args"]]
    launch = Launch(job)
    if job.get("pilot"):
        notices.collect(os.getcwd(), job["events"])
    random.seed(job["seed"])
    after_import("numpy.random", lambda module: module.seed(job["seed"] % 2**32))
    after_import("torch", launch.on_torch)
    try:
        {"script": _run_script, "probe": _run_probe}.get(job["kind"], _run_steps)(launch)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames, file=sys.__stderr__)
        sys.exit(1)
    launch.save()
    if not job.get("pilot"):
        _exit_quickly()
