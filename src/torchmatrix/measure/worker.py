"""Implements the host's end of the protocol. bench/supervisor.py is the other."""

import json
import time
from typing import Any

from torchmatrix.basics import protocol
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.basics.protocol import Answer, Job, Progress, Turn
from torchmatrix.engines.base import Pipe
from torchmatrix.facts.advice import with_advice
from torchmatrix.measure.supervisors import Supervisors

MARK = protocol.MARK.encode()
GRACE_S = 60
FULL_BELOW_BYTES = 100e6
KEPT_NOISE_BYTES = 20_000
LONGEST_WAIT_S = 1_000_000  # poll() takes no more than 2**31 ms


class Worker:
    """Talks to one supervisor. Once it is lost, each call returns at once and `result` says why."""

    def __init__(self, pipe: Pipe, job: Job, kind: str = "") -> None:
        self.pipe, self.kind = pipe, kind
        self.takes_more = False
        self.patience_s = min(job.timeout + GRACE_S, LONGEST_WAIT_S)
        self.unread = bytearray()
        self.noise = b""
        self.lost: str | None = None
        self.unstarted: str | None = None
        self.progress = Progress(ended=False)
        self.core: int | None = None
        self._send(job)

    def wait(self) -> None:
        """Waits until the workload is ready, or its turn is over."""
        self.progress = Progress(**self._answer())
        self.core = self.progress.core if self.core is None else self.core

    def begin_turn(self, turn: Turn) -> None:
        self._send(turn)

    def finish(self) -> None:
        self._send(None)

    def result(self) -> Answer:
        answer = Answer(**self._answer())
        self.takes_more = answer.takes_more
        is_full = answer.exit and answer.free_bytes < FULL_BELOW_BYTES
        # The machine's fault. Stored as a crash, it would fail the row for good.
        if is_full and "No space left" in answer.stdout + answer.stderr:
            raise TorchmatrixError(with_advice("under a workload: No space left on device"))
        noise = self.noise.decode(errors="replace")
        return (
            Answer(lost=self.lost, unstarted=self.unstarted, stderr=noise) if self.lost else answer
        )

    def give_back(self, supervisors: Supervisors) -> None:
        supervisors.give_back(self.pipe, self.kind if self.takes_more else None)

    def _send(self, message: Job | Turn | None) -> None:
        if not self.lost:
            self.pipe.send(json.dumps(message and vars(message)).encode() + b"\n")

    def _answer(self) -> dict[str, Any]:
        deadline = time.monotonic() + self.patience_s
        while not self.lost:
            line = self._line(deadline)
            if not line.startswith(MARK):  # an image may print anything as it starts
                self.noise = (self.noise + line)[-KEPT_NOISE_BYTES:]
                if time.monotonic() > deadline:
                    self.lost = self.lost or "the supervisor stopped answering"
                continue
            try:
                answer: dict[str, Any] = json.loads(line[len(MARK) :])
            except ValueError:
                answer = {"lost": "the workload wrote over its supervisor's answer"}
            self.unstarted = answer.get("unstarted")
            self.lost = answer.get("lost") or self.unstarted
            if "No space left" in (self.lost or ""):
                raise TorchmatrixError(f"a sample's scratch copy cannot be made: {self.lost}")
            if not self.lost:
                return answer
        return {}

    def _line(self, deadline: float) -> bytes:
        searched = 0
        while (end := self.unread.find(b"\n", searched)) < 0:
            searched = len(self.unread)
            if searched > KEPT_NOISE_BYTES and not self.unread.startswith(MARK):
                end = searched  # noise need not end, so it is not kept whole
                break
            try:
                data = self.pipe.receive(max(0.001, deadline - time.monotonic()))
            except TimeoutError:
                self.lost = "the supervisor stopped answering"
                return b""
            if not data:
                self.lost = "the supervisor was killed, or could not start"
                return b"" if self.unread.startswith(MARK) else bytes(self.unread)
            self.unread += data
        line = bytes(self.unread[: end + 1])
        del self.unread[: end + 1]
        return line
