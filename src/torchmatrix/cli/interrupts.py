"""The first signal ends the command in good order. A later one ends it at once."""

import os
import signal
import sys
import threading
import time
from types import FrameType

# `timeout`, sudo and other wrappers deliver one signal twice.
ECHO_S = 1.0
RETRY_S = 0.1


class Interrupts:
    """Raises KeyboardInterrupt in the main thread, even where Python alone would lose it."""

    def __init__(self) -> None:
        self.raised: tuple[int, float] | None = None
        self.arrivals, self.announce = os.pipe()

    def install(self) -> None:
        os.set_blocking(self.announce, False)
        signal.set_wakeup_fd(self.announce, warn_on_full_buffer=False)
        sys.unraisablehook = self._on_swallowed
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._on_signal)
        threading.Thread(target=self._insist, args=[threading.get_ident()], daemon=True).start()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.raised is None:
            self.raised = number, time.monotonic()
            raise KeyboardInterrupt
        if time.monotonic() - self.raised[1] > ECHO_S:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _on_swallowed(self, lost: "sys.UnraisableHookArgs") -> None:
        """Has the signal sent again if a finaliser swallowed its KeyboardInterrupt."""
        if lost.exc_type is KeyboardInterrupt and self.raised:
            number, self.raised = self.raised[0], None
            os.write(self.announce, bytes([number]))
        else:
            sys.__unraisablehook__(lost)

    def _insist(self, main_thread: int) -> None:
        """Sends a signal again if it came just before a wait, or went to another thread."""
        while number := os.read(self.arrivals, 1)[0]:
            time.sleep(RETRY_S)
            if self.raised is None and signal.getsignal(number) == self._on_signal:
                signal.pthread_kill(main_thread, number)
