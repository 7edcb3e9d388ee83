"""Tracks the time that a check has left. Installing and waiting for a device do not count."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from torchmatrix.measure.supervisors import Supervisors

REPORTING_S = 1


class TimeLimit:
    def __init__(self, total_s: float = math.inf) -> None:
        self.total_s = total_s
        self._spent_s = 0.0
        self._since: float | None = None

    @property
    def spent_s(self) -> float:
        return self._spent_s + (time.monotonic() - self._since if self._since else 0)

    @property
    def left_s(self) -> float:
        return self.total_s - min(REPORTING_S, self.total_s / 10) - self.spent_s

    @contextlib.contextmanager
    def counting(self, supervisors: Supervisors) -> Iterator[None]:
        """Ends the supervisors when the time is over."""
        alarm = threading.Timer(min(self.left_s, threading.TIMEOUT_MAX), supervisors.close)
        alarm.start()
        self._since = time.monotonic()
        try:
            yield
        finally:
            alarm.cancel()
            self._spent_s, self._since = self.spent_s, None
