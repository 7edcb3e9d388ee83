"""Times one sample inside the workload's process, and tells the instruments what happens."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import random
import resource
import sys
import threading
import time
from typing import Any, Iterator, NoReturn

from . import cores
from .generators import state_of
from .gpu_memory import GpuMemory
from .hooks import LibraryImports, after_import, during_import
from .places import in_scratch
from .protocol import Job

# Enough that the one wait for the GPU at a turn's end does not change how its queue fills.
MIN_STEPS_IN_A_TURN = 20
LONGEST_TURN_IN_TURNS = 10


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The garbage collector takes a fifth of the time of a large import."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_job() -> Job:
    with open(in_scratch("job.json")) as file:
        return Job(**json.load(file))


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def resident_bytes() -> int:
    """Avoids the peak, which hides what follows it. Without /proc there is no other."""
    with contextlib.suppress(OSError), open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize()
    return peak_resident_bytes()


class Clock:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.file = in_scratch("record.json")
        self.events = os.open(in_scratch("events"), os.O_WRONLY)
        self.go = os.open(in_scratch("go"), os.O_RDONLY)
        self.pid = os.getpid()
        self.torch: Any = None
        self.record: dict[str, Any] = {"steps": 0}
        self.new_seed: int | None = None
        self.started: float | None = None
        self.made = time.monotonic()
        self.observing_s = self.observing_cpu_s = 0.0
        """This is the time that instruments took from the main thread. `now` leaves it out."""
        self.thread_times: dict[int, cores.Times] = {}
        self.turn_began, self.steps_in_turn = 0.0, 0
        self.events_seen = 0
        """The instrument `computation` counts them, so that others can act at one."""
        self.threads_aside: set[int] = set()
        self.compile: Any = functools.partial(compile, mode="exec", dont_inherit=True)
        """The runners compile the project's code with it."""
        self.resident_at_import = peak_resident_bytes()
        self.peak_before_compiler = self.compiler_bytes = 0
        self.gpu_memory = GpuMemory()
        self.has_lost_gpu = False
        """A kernel has failed, so every further call to CUDA would."""
        self.instruments: list[Any] = [
            importlib.import_module(f".instruments.{name}", __package__).INSTRUMENT(self, options)
            for name, options in job.instruments.items()
        ]

    @property
    def seed(self) -> int:
        return self.job.seed

    @property
    def is_ours(self) -> bool:
        """While true, this thread's torch calls are an instrument's and not the workload's."""
        return "span" in self.record or threading.get_ident() in self.threads_aside

    def now(self) -> float:
        return time.monotonic() - self.observing_s

    def add(self, instrument: Any) -> None:
        self.instruments.append(instrument)
        if self.torch:
            instrument.attach(self.torch)

    def is_a_worker(self, trains: bool) -> bool:
        """Tells whether this process only takes a share of the work of the one that started it."""
        return False

    def follow_imports(self) -> None:
        """Seeds each generator as its module is imported, and attaches the instruments to torch."""
        self.first_seed = self.seed
        random.seed(self.seed)
        entropy = self.entropy = random.Random(self.seed)
        os.register_at_fork(  # each child goes its own way
            after_in_child=lambda: entropy.seed(entropy.getrandbits(128)),
            after_in_parent=entropy.random,
        )
        after_import("numpy.random", self._seed_numpy)
        after_import("torch", self._attach)
        if not self.job.watched:  # its frame would hide the line that a warning points at
            sys.meta_path.insert(0, libraries := LibraryImports(self.now))
            self.record["library_imports"] = libraries.spans
        if self.job.ends_loops:
            from . import loops, rewriting  # late, since few samples need their imports

            rewriting.add(loops.with_flags, self)
        is_pilot = self.job.instruments.keys() & {"breakdown", "computation"} == {"breakdown"}
        if self.job.watched and not is_pilot:  # no report shows its times
            for name in ("torch", "torch._dynamo"):
                during_import(name, _without_collecting)

    def reseed(self, seed: int) -> None:
        """Also holds for a generator that is imported later, as NumPy 2's is on its first use."""
        self.new_seed = seed
        random.seed(seed)
        self.entropy.seed(seed)
        if module := sys.modules.get("numpy.random"):
            self._seed_numpy(module)
        if self.torch:
            self.torch.manual_seed(seed)

    def _seed_numpy(self, module: Any) -> None:
        """Also seeds the generators that are made without a seed, as Gymnasium's are."""
        if self.seed != self.first_seed:  # a spawned process only has its seed by now
            self.entropy.seed(f"{self.seed} {self.entropy.random()}")
        module.seed((self.new_seed or self.seed) % 2**32)
        if hasattr(getattr(module, "bit_generator", None), "randbits"):
            module.bit_generator.randbits = self.entropy.getrandbits

    def _attach(self, torch: Any) -> None:
        self.torch = torch
        torch.manual_seed(self.new_seed or self.seed)
        self.resident_at_import = peak_resident_bytes()
        during_import("torch._dynamo", self._as_torchs_import)
        is_suite = "tests" in self.job.instruments  # a test may look at anything that we change
        self.gpu_memory.attach(torch, follows_program=self.job.device != "cpu" and not is_suite)
        for instrument in self.instruments:
            instrument.attach(torch)

    @contextlib.contextmanager
    def _as_torchs_import(self) -> Iterator[None]:
        """Torch puts off half of its import until the first optimizer is made."""
        self.peak_before_compiler, before = peak_resident_bytes(), resident_bytes()
        yield
        self.compiler_bytes = max(0, resident_bytes() - before)

    def start(self) -> None:
        if self.started is None and os.getpid() == self.pid:
            self.synchronise()
            self._tell(b"ready\n")
            for instrument in self.instruments:
                instrument.start()
            self.thread_times = cores.times_by_thread(self.pid)
            self.started = self.now()

    def wait_for_the_others(self) -> None:
        """Under turns, all rows then take their steady steps over the same stretch of time."""
        self.synchronise()
        self._tell(b"warm\n")
        self.thread_times = cores.times_by_thread(self.pid)

    def end_turn_if_due(self) -> None:
        """Runs after a step. A signal cannot end a turn on a GPU, whose kernels would run on."""
        if not (turn_s := self.job.turn_s):
            return
        self.steps_in_turn += 1
        is_full = self.steps_in_turn >= MIN_STEPS_IN_A_TURN
        if time.monotonic() - self.turn_began > turn_s * (1 if is_full else LONGEST_TURN_IN_TURNS):
            self.synchronise()
            self._tell(b"turn\n")

    def stop(self) -> None:
        self.synchronise()
        span = [self.made if self.started is None else self.started, self.now()]
        self.record["queued_share"] = cores.queued_share(self.pid, self.thread_times)
        self.start()  # a script that never imported torch
        self.record["span"] = span
        self._tell(b"end\n")
        peak = max(self.peak_before_compiler, peak_resident_bytes() - self.compiler_bytes)
        self.record.update(
            imported_torch=self.torch is not None,
            used_gpu=False,
            memory_bytes=peak - self.resident_at_import,
            random_state=state_of(self.torch),
        )
        self.record.update(self.gpu_memory.record())
        for instrument in self.instruments:
            self.record.update(instrument.stop())

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Marks an instrument's own use of torch, which the other instruments leave alone."""
        added = {threading.get_ident()} - self.threads_aside
        self.threads_aside |= added
        try:
            yield
        finally:
            self.threads_aside -= added

    def save(self) -> None:
        with open(self.file, "w") as file:
            json.dump(self.record, file)

    def leave(self) -> None:
        """The process is about to end."""
        if os.getpid() == self.pid and "span" not in self.record:
            self.stop()
            self.save()
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(ValueError, AttributeError):  # closed, or replaced
                    stream.flush()

    def hasten_exit(self) -> None:
        """Skips the garbage collection at exit, which takes a fifth as long as torch's import."""
        if "breakdown" not in self.job.instruments:  # a pilot shows what goes wrong at exit
            # Python empties the modules that are still alive, which closes their open files.
            alive: list[object] = [*sys.modules.values()]
            alive.append(alive)
            gc.freeze()

    def allow_hard_exit(self) -> None:
        exit_at_once = os._exit

        def exit_after_the_clock(status: int) -> NoReturn:
            if status == 0:
                self.leave()
            exit_at_once(status)

        os._exit = exit_after_the_clock

    def cut(self) -> NoReturn:
        """Ends the workload here and now. An exception could be caught by the script."""
        self.record["is_cut"] = True
        self.leave()
        os._exit(0)

    def _tell(self, event: bytes) -> None:
        """Waits for the supervisor's answer, so that nothing runs during another row's turn."""
        os.write(self.events, event)
        os.read(self.go, 1)
        self.turn_began, self.steps_in_turn = time.monotonic(), 0

    def is_on_gpu(self) -> bool:
        return self.torch is not None and bool(self.torch.cuda.is_initialized())

    def is_capturing(self) -> bool:
        """While a CUDA graph is captured nothing runs, and to wait for the GPU is an error."""
        return self.is_on_gpu() and bool(self.torch.cuda.is_current_stream_capturing())

    def cards(self) -> list[int | None]:
        """Lists the cards in use. None is the current one, where torch shows no memory on any."""
        return [*self.gpu_memory.cards()] or ([None] if self.is_on_gpu() else [])

    def synchronise(self) -> None:
        if not (self.has_lost_gpu or self.is_capturing()):
            for card in self.cards():
                self.torch.cuda.synchronize(card)
