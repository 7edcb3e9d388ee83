"""Stands between a client and a server on loopback, and keeps what passes, with its times.

It reads nothing while they talk, so that it adds as little as it can to a request's time.
"""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Callable

LOOPBACK = "127.0.0.1"
MAX_KEPT_BYTES = 200 << 20


@dataclass
class Exchange:
    """This is what a client sent on one connection, and what came back before it sent more."""

    began: float
    ended: float = 0
    sent: bytearray = field(default_factory=bytearray)
    received: bytearray = field(default_factory=bytearray)


def listener() -> socket.socket:
    return socket.create_server((LOOPBACK, 0), backlog=1024)


def connect(port: int) -> socket.socket:
    return socket.create_connection(("localhost", port))  # a server may listen on IPv6 alone


class Relay:
    def __init__(self, server_port: int, when_idle: Callable[[int], None]) -> None:
        """`when_idle` gets the count of requests before one that comes while no other waits."""
        self.server_port, self.when_idle = server_port, when_idle
        self.socket = listener()
        self.port: int = self.socket.getsockname()[1]
        self.exchanges: list[Exchange] = []
        self.waiting: set[int] = set()
        self.is_concurrent = False
        self.room = MAX_KEPT_BYTES
        self.lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client = self.socket.accept()[0]
            threading.Thread(target=self._forward_requests, args=[client], daemon=True).start()

    def _begin(self) -> Exchange:
        with self.lock:
            self.is_concurrent |= bool(self.waiting)
            if not self.waiting:
                self.when_idle(len(self.exchanges))
            self.exchanges.append(exchange := Exchange(time.monotonic()))
            self.waiting.add(id(exchange))
        return exchange

    def _keep(self, kept: bytearray, data: bytes) -> None:
        self.room -= len(data)
        kept += data if self.room > 0 else b""

    def _forward_requests(self, client: socket.socket) -> None:
        own: list[Exchange] = []
        with contextlib.suppress(OSError), client, connect(self.server_port) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(
                target=self._forward_answers, args=[server, client, own], daemon=True
            )
            answers.start()
            while data := client.recv(1 << 16):
                is_invited = (
                    own and own[-1].received[9:13] == b"100 " and len(own[-1].received) < 30
                )
                if not own or (own[-1].ended and not is_invited):
                    own.append(self._begin())
                server.sendall(data)
                self._keep(own[-1].sent, data)
            server.shutdown(socket.SHUT_WR)
            answers.join()
        self.waiting.difference_update(map(id, own))

    def _forward_answers(
        self, server: socket.socket, client: socket.socket, own: list[Exchange]
    ) -> None:
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                for exchange in own[-1:]:
                    exchange.ended = time.monotonic()
                    self._keep(exchange.received, data)
                    self.waiting.discard(id(exchange))
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_WR)
