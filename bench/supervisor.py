"""Runs one workload, and lets it use the CPU only when the host says so, by protocol.py.

The workload has pipes of its own, so nothing it prints reaches the host's. End of input kills it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

from . import cores, merge, places, processes, shims, warm
from .capture import Capture
from .process_monitor import ProcessMonitor
from .protocol import MARK, Answer, Job, Progress, Turn
from .stopwatch import Stopwatch
from .workspace import Workspace

EXIT_GRACE_S = 20.0
WAIT_LOOK_S = 0.005
LONGEST_WAIT_S = 1.0
PAUSES = (b"warm\n", b"turn\n")


class Group:
    """Runs a process group, and notes the stretches of time in which it was allowed to run."""

    def __init__(self, job: Job, scratch: str, wakeup: int) -> None:
        self.job = job
        self.wakeup = wakeup
        """This pipe can be read when a child has ended."""
        self.scratch = scratch
        self.workspace = Workspace(job, scratch)
        self.child: subprocess.Popen[bytes] | warm.Child | None = None
        self.watch: ProcessMonitor | None = None
        self.placement: cores.Placement | None = None
        self.stdout, self.stderr, self.events = Capture(), Capture(), Capture()
        self.pipes: dict[int, Capture] = {}
        self.go = -1
        self.stopwatch = Stopwatch()
        self.time_left = job.timeout
        self.timed_out = False
        self.has_a_core = self.has_waited = False
        self.answered = 0
        """This is the length that `events` had when the last pause was ended."""
        self.startup_s = 0.0
        self.effort_at_start: processes.Effort | None = None
        self.oom_kills = processes.oom_kills()

    def get_ready(self) -> None:
        self.workspace.fill()
        if not self.job.runner:
            return  # timed whole, so it starts with its first turn
        began = time.monotonic()
        self._spawn()
        self._run_until(b"ready\n", None)
        self._signal(signal.SIGSTOP)
        # This is all of a script that never imports torch.
        self.stopwatch.turns.append((began, time.monotonic()))
        self.startup_s = time.monotonic() - began
        assert self.child is not None
        self.effort_at_start = processes.effort(self.child.pid)
        self._answer()

    def take_turn(self, seconds: float | None, core: int | None) -> None:
        if core is not None and self.placement and not self.has_a_core:
            self.has_a_core = True
            self.placement.share(core)
        began = time.monotonic()
        if self.child is None:
            self._spawn()
        self._signal(signal.SIGCONT)
        if self._pause():
            self.answered = len(self.events.kept)
            self._answer()
        self._run_until(b"end\n", seconds and began + seconds)
        if seconds:
            self._sit_out_a_wait()
        self._signal(signal.SIGSTOP)
        self.stopwatch.turns.append((began, time.monotonic()))
        if seconds and self.placement and not self._exited():
            self.placement.review(seconds)

    def core(self) -> int | None:
        return cores.last_used(self.child.pid) if self.child else None

    def is_at_steps(self) -> bool:
        return self._pause() == b"warm\n"

    def _pause(self) -> bytes | None:
        """Returns what the workload has said, if it now waits for its next turn."""
        return next((w for w in PAUSES if self.events.kept.find(w, self.answered) >= 0), None)

    def _answer(self) -> None:
        os.write(self.go, b"g")

    def _sit_out_a_wait(self) -> None:
        """Prolongs the turn while the workload sleeps or reads, so that the wait is timed."""
        deadline = time.monotonic() + LONGEST_WAIT_S  # it may wait for a lock of a stopped row
        while not (self.has_ended() or self._pause() or time.monotonic() > deadline):
            if not self._is_waiting():
                return
            self.has_waited = True
            self._run_until(b"end\n", time.monotonic() + WAIT_LOOK_S)

    def _is_waiting(self) -> bool:
        assert self.child is not None
        if processes.is_running(self.child.pid):
            return False
        tree = processes.descendants()
        return bool(tree) and not any(processes.is_running(process.pid) for process in tree)

    def has_ended(self) -> bool:
        return self.timed_out or self._exited() or b"end\n" in self.events.kept

    def finish(self) -> Answer:
        """Lets the workload exit off the clock, and says what became of it."""
        assert self.child is not None
        effort = processes.effort(self.child.pid)
        is_cut_command = not self.job.runner and b"end\n" in self.events.kept
        if not (self.timed_out or is_cut_command):
            self._signal(signal.SIGCONT)
            self._answer()
            self.time_left = max(self.time_left, EXIT_GRACE_S)
            self._run_until(None, None)
        record = self._record()
        # A cut ends a script abruptly, and its loader's workers take a while to notice.
        was_cut = record.pop("is_cut", False) or record.get("steps", 0) == self.job.max_steps
        may_leave = was_cut or "tests" in self.job.instruments
        left_running = self._exited() and not may_leave and self._outlived()
        self.kill()
        status = self.child.wait() * (not is_cut_command)
        while self.pipes and self._read_pipes(0):
            pass
        span = self._timed_span(record, is_cut_command)
        self.stopwatch.add_times(record, span, self.has_waited)
        record.update(startup_s=self.startup_s, warnings=self._warnings())
        if self.job.reads_files and not status:
            record.update(self.workspace.results(self._variables()))
        stderr = self._printed(self.stderr, "stderr")
        if refused := self.workspace.refused(stderr, has_failed=bool(status)):
            record["refused"] = refused
        if not status:
            self.workspace.isolation.keep_caches()
        if record.get("imported_torch") is False and self.job.runner and self.job.wait_for_torch:
            self.effort_at_start = processes.NO_EFFORT
        if isinstance(self.child, warm.Child):  # a fork's memory is not counted as a program's is
            record.update(is_warm=True, memory_bytes=None)
        if self.watch:
            record["usage"] = {**record.get("usage", {}), **self.watch.usage(*span)}
            record["usage"]["one_thread"] = processes.one_thread(self.effort_at_start, effort)
        solo_cpu_s = processes.solo_cpu_s(self.effort_at_start, effort, len(self.stopwatch.turns))
        may_stay = isinstance(self.child, warm.Child) or (self.job.keeps_supervisor and not status)
        return Answer(
            exit=status,
            timed_out=self.timed_out,
            oom=status in (-9, 137) and processes.oom_kills() > self.oom_kills,
            left_running=left_running,
            free_bytes=shutil.disk_usage(os.path.dirname(self.scratch)).free,
            seconds=self.stopwatch.between(*span),
            solo_cpu_s=None if self.has_waited else solo_cpu_s,
            stdout=self._printed(self.stdout, "stdout"),
            stderr=stderr,
            record=record,
            gave_way=bool(self.watch and self.watch.must_give_way),
            takes_more=may_stay and self.workspace.isolation.is_as_new(),
        )

    def _timed_span(self, record: dict[str, Any], is_cut_command: bool) -> list[float]:
        turns = self.stopwatch.turns[bool(self.job.runner) :]  # without that of getting ready
        start, end = record.pop("span", [turns[0][0], turns[-1][1]] if turns else [0, 0])
        return [start, (record.get("ended") or end) if is_cut_command else end]

    def _printed(self, capture: Capture, stream: str) -> str:
        for path in merge.rank_files(self.scratch, stream):
            capture.add_file(f"rank {os.path.basename(path).partition('.')[0]}", path)
        return self._with_short_paths(capture.text())

    def _with_short_paths(self, text: str) -> str:
        return text.replace(self.workspace.folder + os.sep, "")

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        processes.kill_descendants()

    def close(self) -> None:
        self.kill()
        self.workspace.isolation.close()
        for descriptor in {*self.pipes, self.go} - {-1}:
            os.close(descriptor)

    def _outlived(self) -> bool:
        """Tells whether children outlive their parent. Helpers that exit with it get a moment."""
        deadline = time.monotonic() + 1
        while not all(processes.is_a_librarys_helper(p.pid) for p in processes.descendants()):
            if time.monotonic() > deadline:
                return True
            self._read_pipes(0.02)
        return False

    def _variables(self) -> dict[str, str]:
        path = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", os.defpath)
        own = {"PATH": path, "PWD": self.workspace.cwd, places.VARIABLE: self.scratch}
        # It tells a test's own processes apart, and the host may have been started by a test.
        outer = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        return {**outer, **own, **self.workspace.isolation.variables, **self.job.env}

    def _fifo(self, name: str, mode: int) -> int:
        """Makes a named pipe. A command's processes would not inherit an unnamed one."""
        os.mkfifo(path := os.path.join(self.scratch, name))
        return os.open(path, mode | os.O_NONBLOCK)

    def _spawn(self) -> None:
        job, bench = self.job, os.path.dirname(__file__)
        self.pipes[self._fifo("stdout", os.O_RDONLY)] = self.stdout
        self.pipes[self._fifo("stderr", os.O_RDONLY)] = self.stderr
        self.pipes[self._fifo("events", os.O_RDWR)] = self.events
        self.go = self._fifo("go", os.O_RDWR)
        os.mkdir(guests := os.path.join(self.scratch, "processes"))
        with open(os.path.join(self.scratch, "job.json"), "w") as file:
            json.dump(dataclasses.asdict(job), file)
        env = self._variables()
        paths = [os.path.normpath(os.path.join(self.workspace.folder, s)) for s in job.sources]
        argv = [sys.executable, bench, "launcher"]
        paths.insert(0, os.path.join(bench, "startup"))
        if not job.runner:  # the shell only looks the program up, and says so if it is missing
            serving = [sys.executable, "-E", bench, "service", str(len(job.serve))] * bool(
                job.serve
            )
            words = map(self.workspace.redirected, [*job.serve, *job.args])
            argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *serving, *words]
            env["PATH"] = shims.make(self.scratch, paths[0], env["PATH"])
        if paths := [*paths, *filter(None, [self.workspace.redirected(env.get("PYTHONPATH", ""))])]:
            env["PYTHONPATH"] = os.pathsep.join(paths)
        strangers = processes.ids()
        with open(self.scratch + "/stdout", "wb") as out, open(
            self.scratch + "/stderr", "wb"
        ) as err:
            self.child = self._start(argv, env, [out.fileno(), err.fileno()])
        self.placement = cores.Placement(self.child.pid)
        if job.watched:
            self.watch = ProcessMonitor(self.child.pid, strangers, guests, job.room_bytes)

    def _start(
        self, argv: list[str], env: dict[str, str], streams: list[int]
    ) -> subprocess.Popen[bytes] | warm.Child:
        cwd, own = self.workspace.cwd, env["PYTHONPATH"].split(os.pathsep)[1:]
        folders = [os.path.join(cwd, path) for path in (*own, os.path.dirname(self.job.target))]
        if self.job.preload and warm.can_fork(self.job, folders):
            return warm.fork(cwd, env, own, streams, self._in_child)
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=streams[0],
            stderr=streams[1],
            preexec_fn=self._in_child,
        )

    def _in_child(self) -> None:
        os.setpgid(0, 0)
        self.workspace.isolation.enter()
        processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self.child:
            processes.signal_group(self.child.pid, number)

    def _exited(self) -> bool:
        return self.child is not None and self.child.poll() is not None

    def _run_until(self, event: bytes | None, until: float | None) -> None:
        deadline = time.monotonic() + self.time_left
        while not (self._exited() or (event and (event in self.events.kept or self._pause()))):
            now = time.monotonic()
            self.timed_out = now >= deadline or bool(self.watch and self.watch.must_give_way)
            if self.timed_out or (until and now >= until):
                break
            if self.watch and now >= self.watch.next_look:
                self.watch.look()
            next_look = self.watch.next_look if self.watch else deadline
            self._read_pipes(max(0, min(until or deadline, next_look, deadline) - now))
        self.time_left = deadline - time.monotonic()

    def _read_pipes(self, timeout: float) -> bool:
        readable = select.select([0, self.wakeup, *self.pipes], [], [], timeout)[0]
        for pipe in readable:
            data = os.read(pipe, 1 << 16)
            if pipe == 0:
                sys.exit(1)  # the host never writes out of turn, so it has gone
            elif pipe in self.pipes and data:
                self.pipes[pipe].add(data)
            elif pipe in self.pipes:
                del self.pipes[pipe]
                os.close(pipe)
        return bool(readable)

    def _record(self) -> dict[str, Any]:
        assert self.child is not None
        record = {} if self.job.runner else merge.of_command(self.scratch, self.child.pid)
        with contextlib.suppress(OSError, ValueError), open(self.scratch + "/record.json") as file:
            record.update(json.load(file))
        if service := record.get("service"):
            service["log"] = self._with_short_paths(service["log"])
        if self.job.watched:
            from . import journal  # late, since no timed sample needs its imports

            journal.add_to(record, self.scratch)
        if "tests" in self.job.instruments:
            from .instruments.tests import outcomes  # late, since few samples need its imports

            record["tests"] = outcomes(self.scratch)
        return record

    def _warnings(self) -> list[Any]:
        found = []
        for line in self.events.text().splitlines():
            with contextlib.suppress(ValueError):
                found.append(json.loads(line))
        return found


def _say(message: Progress | Answer) -> None:
    sys.stdout.write("\n" + MARK + json.dumps(vars(message)) + "\n")
    sys.stdout.flush()


def _listen() -> Any:
    return json.loads(sys.stdin.buffer.readline() or sys.exit(1))


def _take(job: Job, wakeup: int) -> Answer:
    """Clears up before it answers, since the host may end a supervisor that has answered."""
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="torchmatrix-", dir=job.scratch))
    group, pid = None, os.getpid()
    try:
        group = Group(job, scratch, wakeup)
        group.get_ready()
        _say(Progress(group.has_ended(), group.core()))
        while order := _listen():
            turn = Turn(**order)
            group.take_turn(turn.seconds, turn.core)
            at_steps = group.is_at_steps()
            _say(Progress(group.has_ended(), group.core() if at_steps else None, at_steps))
        return group.finish()
    except OSError as error:
        return Answer(lost=str(error)) if group else Answer(unstarted=str(error))
    finally:
        if os.getpid() == pid:
            if group:
                group.close()
            shutil.rmtree(scratch, ignore_errors=True)


def serve(job: Job) -> None:
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    wakeup, wakeup_write = os.pipe()
    os.set_blocking(wakeup_write, False)
    signal.set_wakeup_fd(wakeup_write, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    with contextlib.suppress(warm.Forked):
        while True:
            answer = _take(job, wakeup)
            with contextlib.suppress(OSError):
                _say(answer)
            if not (answer.takes_more and (line := sys.stdin.buffer.readline())):
                os._exit(0)  # to unload torch would take a while
            job = Job(**json.loads(line))
    importlib.import_module(".subprocess_hook", __package__).enter(0)  # as startup/ would
    importlib.import_module(".launcher", __package__).main()


def main() -> None:
    job = Job(**_listen())
    warm.start_anew(job) if job.preload else serve(job)
