"""Runs one workload, and lets it use the CPU only when the host says so, by protocol.py.

The workload has pipes of its own, so nothing it prints reaches the host's. End of input kills it.
"""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import json
import mmap
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

from . import cores, phases, processes
from .protocol import MARK, Answer, Job, Progress, Turn
from .watch import Watch

KEPT_HEAD_BYTES = 256 * 1024
KEPT_TAIL_BYTES = 768 * 1024
EXIT_GRACE_S = 20.0
WAIT_LOOK_S = 0.005
LONGEST_WAIT_S = 1.0
PAUSES = (b"warm\n", b"turn\n")


class Capture:
    """The start and the end of a stream, however long it grows."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data
        excess = len(self.kept) - KEPT_HEAD_BYTES - KEPT_TAIL_BYTES
        if excess > 0:
            del self.kept[KEPT_HEAD_BYTES : KEPT_HEAD_BYTES + excess]
            self.dropped += excess

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes of output left out]\n".encode() if self.dropped else b""
        joined = self.kept[:KEPT_HEAD_BYTES] + gap + self.kept[KEPT_HEAD_BYTES:]
        return joined.decode(errors="replace")


class Group:
    """A process group, and the stretches of time in which it was allowed to run."""

    def __init__(self, job: Job, scratch: str) -> None:
        self.job = job
        self.scratch = scratch
        self.folder = os.path.join(scratch, "project")
        self.child: subprocess.Popen[bytes] | None = None
        self.watch: Watch | None = None
        self.placement: cores.Placement | None = None
        self.spare: mmap.mmap | None = None
        self.stdout, self.stderr, self.events = Capture(), Capture(), Capture()
        self.pipes: dict[int, Capture] = {}
        self.go = -1
        self.turns: list[tuple[float, float]] = []
        self.time_left = job.timeout
        self.timed_out = False
        self.has_a_core = self.has_waited = False
        self.answered = 0
        """The length of `events` when the last pause was ended."""
        self.files: dict[str, int] = {}
        self.startup_s = 0.0
        self.effort_at_start: processes.Effort | None = None
        self.oom_kills = processes.oom_kills()
        self.wakeup, wakeup_write = os.pipe()
        os.set_blocking(wakeup_write, False)
        signal.set_wakeup_fd(wakeup_write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def get_ready(self) -> None:
        self._copy_project()
        self.files = self._files() if self.job.reads_files else {}
        if not self.job.runner:
            return  # timed whole, so it starts with its first turn
        began = time.monotonic()
        self._spawn()
        self._run_until(b"ready\n", None)
        self._signal(signal.SIGSTOP)
        self.startup_s = time.monotonic() - began
        assert self.child is not None
        self.effort_at_start = processes.effort(self.child.pid)
        self._answer()

    def warm_memory(self) -> None:
        """A virtual machine gives free pages back to its host, and the next to touch one waits.

        So some are touched now, and freed just before the clock starts.
        """
        if pages := self.job.spare_bytes // mmap.PAGESIZE:
            with contextlib.suppress(OSError):
                self.spare = mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE)
                self.spare[:: mmap.PAGESIZE] = bytes(pages)

    def take_turn(self, seconds: float | None, core: int | None) -> None:
        if self.spare is not None:
            self.spare.close()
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
        self._run_until(b"end\n", seconds and began + seconds, on_clock=True)
        if seconds:
            self._sit_out_a_wait()
        self._signal(signal.SIGSTOP)
        self.turns.append((began, time.monotonic()))
        if seconds and self.placement and not self._exited():
            self.placement.review(seconds)

    def is_at_steps(self) -> bool:
        return self._pause() == b"warm\n"

    def _pause(self) -> bytes | None:
        """What the workload has said, if it now waits for its next turn."""
        return next((w for w in PAUSES if self.events.kept.find(w, self.answered) >= 0), None)

    def _answer(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self.go, b"g")

    def _sit_out_a_wait(self) -> None:
        """A sleep or a read would go on while the workload is stopped, and so cost it nothing."""
        deadline = time.monotonic() + LONGEST_WAIT_S  # it may wait for a lock of a stopped row
        while not (self.has_ended() or self._pause() or time.monotonic() > deadline):
            if not self._is_waiting():
                return
            self.has_waited = True
            self._run_until(b"end\n", time.monotonic() + WAIT_LOOK_S, on_clock=True)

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
        if not self.timed_out:
            self._signal(signal.SIGCONT)
            self._answer()
            self.time_left = max(self.time_left, EXIT_GRACE_S)
            self._run_until(None, None)
        # A cut ends a script abruptly, and its loader's workers take a while to notice.
        saved = self._record()
        was_cut = saved.get("pace", {}).get("is_cut") or saved.get("steps", 0) == self.job.max_steps
        left_running = self._exited() and not was_cut and self._outlived()
        self.kill()
        status = self.child.wait()
        while self.pipes and self._read_pipes(0):
            pass
        record = self._record()
        whole = [self.turns[0][0], self.turns[-1][1]] if self.turns else [0, 0]
        span = record.pop("span", whole)
        record["startup_s"] = self.startup_s
        if "pace" in record:
            record["phases"] = phases.of(record.pop("pace"), span, self._on_clock)
        record["parts"] = {
            name: max(1e-9, sum(self._on_clock(*span) for span in spans))
            for name, spans in record.pop("spans", {}).items()
        }
        if self.job.reads_files and not status:
            record.update(self._describe_files())
        if self.watch:
            record["usage"] = {**record.get("usage", {}), **self.watch.usage(*span)}
            record["usage"]["one_thread"] = processes.one_thread(self.effort_at_start, effort)
        solo_cpu_s = processes.solo_cpu_s(self.effort_at_start, effort, len(self.turns))
        return Answer(
            exit=status,
            timed_out=self.timed_out,
            oom=status in (-9, 137) and processes.oom_kills() > self.oom_kills,
            left_running=left_running,
            free_bytes=shutil.disk_usage(os.path.dirname(self.scratch)).free,
            seconds=self._on_clock(*span),
            solo_cpu_s=None if self.has_waited else solo_cpu_s,
            stdout=self.stdout.text().replace(self.folder + os.sep, ""),
            stderr=self.stderr.text().replace(self.folder + os.sep, ""),
            record=record,
        )

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        processes.kill_descendants()

    def _outlived(self) -> bool:
        """Whether children go on without their parent. Helpers that exit with it get a moment."""
        deadline = time.monotonic() + 1
        while processes.descendants():
            if time.monotonic() > deadline:
                return True
            self._read_pipes(0.02)
        return False

    def _copy_project(self) -> None:
        if self.job.project:
            shutil.copytree(self.job.project, self.folder, symlinks=True)
        else:
            os.mkdir(self.folder)
        for relative, source in self.job.mounts.items():
            link = os.path.join(self.folder, relative)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(source, link)

    def _files(self) -> dict[str, int]:
        from .files import listing  # late, since a timed round has no use for its imports

        return listing(self.folder)

    def _describe_files(self) -> Any:
        written = sorted(
            name for name, when in self._files().items() if self.files.get(name) != when
        )
        if not written:
            return {}
        with contextlib.suppress(ValueError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [sys.executable, os.path.dirname(__file__), "files"],
                cwd=self.folder,
                env={**os.environ, **self.job.env},
                input=json.dumps(written).encode(),
                capture_output=True,
                timeout=self.job.timeout,
            )
            return json.loads(answer.stdout.strip().rpartition(b"\n")[2])
        return {"files_left_out": len(written)}

    def _spawn(self) -> None:
        ends = []
        for capture in (self.stdout, self.stderr, self.events):
            read_end, write_end = os.pipe()
            self.pipes[read_end] = capture
            ends.append(write_end)
        go, self.go = os.pipe()
        if self.job.runner:
            with open(os.path.join(self.scratch, "job.json"), "w") as file:
                json.dump(dataclasses.asdict(self.job), file)
            launcher = [sys.executable, os.path.dirname(__file__), "launcher"]
            argv = [*launcher, self.scratch, str(ends[2]), str(go)]
        else:  # the shell only looks the program up, and says so if it is missing
            argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *self.job.args]
        path = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", os.defpath)
        strangers = processes.ids()
        self.child = subprocess.Popen(
            argv,
            cwd=self.folder,
            env={**os.environ, "PATH": path, "PWD": self.folder, **self.job.env},
            stdin=subprocess.DEVNULL,
            stdout=ends[0],
            stderr=ends[1],
            pass_fds=(ends[2], go),
            preexec_fn=self._in_child,
        )
        for end in (*ends, go):
            os.close(end)
        self.placement = cores.Placement(self.child.pid)
        if self.job.watched:
            self.watch = Watch(self.child.pid, strangers)

    def _in_child(self) -> None:
        os.setpgid(0, 0)
        processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self.child:
            processes.signal_group(self.child.pid, number)

    def _exited(self) -> bool:
        return self.child is not None and self.child.poll() is not None

    def _run_until(self, event: bytes | None, until: float | None, on_clock: bool = False) -> None:
        deadline = time.monotonic() + self.time_left
        while not (self._exited() or (event and (event in self.events.kept or self._pause()))):
            now = time.monotonic()
            self.timed_out = now >= deadline
            if self.timed_out or (until and now >= until):
                break
            if self.watch and now >= self.watch.next_look:
                self.watch.look(on_clock)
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
        return bool(readable)

    def _on_clock(self, start: float, end: float) -> float:
        first = max(0, bisect.bisect(self.turns, (start,)) - 1)
        turns = self.turns[first : bisect.bisect(self.turns, (end,))]
        return sum(max(0.0, min(end, stop) - max(start, began)) for began, stop in turns)

    def _record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"warnings": []}
        with contextlib.suppress(OSError, ValueError), open(self.scratch + "/record.json") as file:
            record.update(json.load(file))
        for line in self.events.text().splitlines():
            with contextlib.suppress(ValueError):
                record["warnings"].append(json.loads(line))
        return record


def _say(message: Progress | Answer) -> None:
    sys.stdout.write("\n" + MARK + json.dumps(vars(message)) + "\n")
    sys.stdout.flush()


def _listen() -> Any:
    return json.loads(sys.stdin.buffer.readline() or sys.exit(1))


def main() -> None:
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    job = Job(**_listen())
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="torchmatrix-", dir=job.scratch))
    group = Group(job, scratch)
    try:
        group.get_ready()
        group.warm_memory()
        _say(Progress(group.has_ended(), cores.last_used(group.child.pid) if group.child else None))
        while order := _listen():
            turn = Turn(**order)
            group.take_turn(turn.seconds, turn.core)
            _say(Progress(group.has_ended(), at_steps=group.is_at_steps()))
        _say(group.finish())
    except OSError as error:
        with contextlib.suppress(OSError):
            _say(Answer(lost=str(error)))
    finally:
        group.kill()
        shutil.rmtree(scratch, ignore_errors=True)
