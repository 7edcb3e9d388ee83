"""Starts a job's server, runs its client, and ends the server.

The client talks to a relay. Rows take turns between two requests, and never within one.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from typing import IO, Any
from urllib.parse import quote

from . import answers, processes
from .capture import Capture
from .clock import read_job
from .places import in_scratch
from .protocol import Job, requests_in
from .relay import LOOPBACK, Relay, connect, listener

MAX_IDLE_S = 30
"""A server that neither works nor writes for this long is not starting any more."""
IDLE_CPU_SHARE = 0.03
GRACE_S = 10
REQUESTS_IN_A_TURN = 5
WARM_UP_REQUESTS = 3
TIMED_REQUESTS, MAX_PASSES, MAX_REPEATING_S = 240, 20, 2
CACHED_SHARE = 0.6
STILL_STARTING = (b"502", b"503")


class ServiceError(Exception):
    """The message says what the server or its client did wrong."""


def _tell(event: bytes) -> None:
    """Returns when the supervisor gives this row its next turn."""
    with open(in_scratch("events"), "wb", 0) as events, open(in_scratch("go"), "rb", 0) as go:
        events.write(event)
        go.read(1)


def _start(words: list[str], port: int, log: IO[bytes] | int | None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [
            "/bin/sh",
            "-c",
            'exec "$@"',
            "sh",
            *(word.replace("{port}", str(port)) for word in words),
        ],
        env={**os.environ, "PORT": str(port)},
        stdout=log,
        stderr=log,
    )


def _how_it_ended(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


class Service:
    def __init__(self, job: Job, command: list[str]) -> None:
        self.job, self.began = job, time.monotonic()
        self.deadline = self.began + 0.8 * job.timeout  # or its log would be lost with this process
        with listener() as free:
            self.port: int = free.getsockname()[1]
        with open(in_scratch("server"), "wb") as log:
            self.server = _start(command, self.port, log)
        self.pauses: list[float] = []
        self.paused_s = 0.0
        self.cold: set[int] = set()

    def _require_server(self, when: str) -> None:
        # A launcher may exit and leave the server running.
        if (status := self.server.poll()) or (status == 0 and not processes.descendants()):
            raise ServiceError(f"the server {_how_it_ended(status)} {when}")

    def _answers(self) -> bool:
        """Any answer will do, so it asks for a path that starts no work."""
        with contextlib.suppress(OSError), connect(self.port) as link:
            link.settimeout(2)
            link.sendall(b"GET /torchmatrix-waits HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return link.recv(1 << 16)[9:12] not in STILL_STARTING
        return False

    def wait_for_an_answer(self) -> None:
        since, effort = time.monotonic(), (0.0, 0)
        while not self._answers():
            self._require_server("before it answered")
            if (now := time.monotonic()) > min(self.deadline, since + MAX_IDLE_S):
                cpu_s = sum(process.cpu_s for process in processes.descendants())
                size = os.path.getsize(in_scratch("server"))
                is_idle = cpu_s - effort[0] < IDLE_CPU_SHARE * MAX_IDLE_S and size == effort[1]
                if is_idle or now > self.deadline:
                    raise ServiceError(
                        f"the server never answered in {now - self.began:.0f} s. It has to listen "
                        "on loopback, on the port in {port} or PORT"
                    )
                since, effort = now, (cpu_s, size)
            time.sleep(0.02)

    def between_requests(self, count: int) -> None:
        is_due = (count + self.job.seed) % REQUESTS_IN_A_TURN == 0  # so each request gets its time
        if count and self.job.turn_s and is_due:
            self.pauses.append(time.monotonic())
            self.cold.add(count)
            _tell(b"turn\n")
            self.paused_s += time.monotonic() - self.pauses[-1]

    def _send_requests(self, port: int) -> None:
        with open(self.job.target, "rb") as file:
            requests = requests_in((data := file.read()).decode(json.detect_encoding(data)))
        for method, path, body, headers in requests:
            link = http.client.HTTPConnection(LOOPBACK, port, timeout=self._left_s())
            with contextlib.suppress(
                ConnectionError, http.client.HTTPException
            ):  # the relay saw it
                link.request(
                    method, quote(path, "/?&=%+:,;@!$'()*[]"), body.encode() or None, headers
                )
                link.getresponse().read()
            link.close()

    def _left_s(self) -> float:
        return max(0.01, self.deadline - time.monotonic())

    def _run_client(self, words: list[str], port: int, log: int | None = None) -> int:
        try:
            if words:
                return _start(words, port, log).wait(self._left_s())
            self._send_requests(port)
        except (subprocess.TimeoutExpired, socket.timeout):
            raise ServiceError("the client still waited at the end of `timeout`") from None
        return 0

    def run_client(self, words: list[str], port: int) -> int:
        status = self._run_client(words, port)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.server.wait(0.5 if status else 0)  # it may be on its way down
        self._require_server("while it served")
        return status

    def repeated(self, words: list[str], relay: Relay, took_s: float) -> list[tuple[str, float]]:
        """Times further passes of a short client, since a server takes far longer to start.

        They count only if they are like the first, which they are not if the server has a cache.
        """
        count, first = len(relay.exchanges), self._latencies(relay, 0)
        passes = min(MAX_PASSES, TIMED_REQUESTS // count, int(MAX_REPEATING_S / took_s))
        if any(self._run_client(words, relay.port, subprocess.DEVNULL) for _ in range(passes)):
            return []
        statuses = [exchange.received[9:12] for exchange in relay.exchanges]
        is_alike = sorted(statuses[:count] * (passes + 1)) == sorted(statuses)
        if not (is_alike and first and (later := self._latencies(relay, count))):
            return []
        before, after = (statistics.median(s for _, s in own) for own in (first, later))
        return later if after > CACHED_SHARE * before else []

    def _latencies(self, relay: Relay, start: int) -> list[tuple[str, float]]:
        places = range(start, len(relay.exchanges))
        warm = [n for n in places if n >= WARM_UP_REQUESTS and n not in self.cold]
        calls = (answers.call_of(relay.exchanges[n]) for n in (warm if len(warm) > 2 else places))
        return [
            (call.route, call.exchange.ended - call.exchange.began)
            for call in calls
            if call and call.status
            if not any(call.exchange.began < pause < call.exchange.ended for pause in self.pauses)
        ]

    def log(self) -> str:
        capture = Capture()
        with open(in_scratch("server"), "rb") as file:
            while block := file.read(1 << 16):
                capture.add(block)
        return capture.text()

    def _alive(self) -> list[int]:
        """Without /proc, only the server's first process is known."""
        return [self.server.pid] * (self.server.poll() is None)

    def stop(self) -> None:
        """Interrupts it as Ctrl-C would, so that its instruments get to save what they saw."""
        for number, patience_s in ((signal.SIGINT, GRACE_S), (signal.SIGTERM, 2)):
            for pid in [process.pid for process in processes.descendants()] or self._alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            deadline = time.monotonic() + patience_s
            while (self._alive() or processes.descendants()) and time.monotonic() < deadline:
                time.sleep(0.01)
        self.server.kill()
        processes.kill_descendants()

    def record(self, relay: Relay) -> dict[str, Any]:
        if not relay.exchanges:
            raise ServiceError(
                "the client sent no request. It has to use the port in {port} or PORT"
            )
        if relay.room < 0:
            raise ServiceError("over 200 MB passed between the client and the server. Send less")
        calls = [*filter(None, map(answers.call_of, relay.exchanges))]
        if calls and not any(0 < call.status < 400 for call in calls):
            first = f"{calls[0].request} got {calls[0].status or 'no answer'}"
            raise ServiceError(f"the server refused every request: {first}")
        found: dict[str, Any] = {"requests": len(calls), "latencies": self._latencies(relay, 0)}
        working = {call.route for call in calls if 0 < call.status < 400}
        found["refused_routes"] = {c.route: c.status for c in calls if c.route not in working}
        if self.job.reads_files and calls:
            found["answers"] = own = answers.described(calls, relay.is_concurrent)
            for port in (relay.port, self.port):
                own["text"] = own["text"].replace(f":{port}", ":PORT")
        return found


def main() -> None:
    job, count = read_job(), int(sys.argv[2])
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # an ignored one would be inherited
    service, status = Service(job, sys.argv[3 : 3 + count]), 1
    record: dict[str, Any] = {}
    try:
        service.wait_for_an_answer()
        record["startup_s"] = time.monotonic() - service.began
        _tell(b"warm\n")
        relay = Relay(service.port, service.between_requests)
        words, began = sys.argv[3 + count :], time.monotonic()
        if not (status := service.run_client(words, relay.port)):
            took_s = time.monotonic() - began - service.paused_s
            record.update(service.record(relay))
            record["latencies"] += [] if job.watched else service.repeated(words, relay, took_s)
    except ServiceError as error:
        status, record["error"] = 1, str(error)
    record["log"] = service.log()
    with open(in_scratch("record.json"), "w") as file:
        json.dump({"service": record}, file)
    service.stop()
    sys.exit(status)
