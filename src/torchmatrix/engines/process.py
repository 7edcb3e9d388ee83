"""Provides the pipe to a supervisor that is a child process of the runner."""

import contextlib
import os
import select
import subprocess

import psutil

from torchmatrix.basics.errors import RowError

OWNER_VARIABLE = "TORCHMATRIX_SAMPLE"


class ProcessPipe:
    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.mark = os.urandom(8).hex()
        try:
            self.process = subprocess.Popen(
                argv,
                env={**env, OWNER_VARIABLE: self.mark},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the runner alone
            )
        except OSError as error:
            raise RowError(f"{argv[0]} cannot be started: {error.strerror}") from None
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def send(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[self.input.write(data) :]

    def receive(self, timeout: float) -> bytes:
        waiting = select.poll()
        waiting.register(self.output, select.POLLIN)
        if not waiting.poll(timeout * 1000):
            raise TimeoutError
        return os.read(self.output.fileno(), 1 << 16)

    def close(self) -> None:
        self.input.close()
        self.output.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        if self.process.returncode != 0:
            self._kill_what_is_left()
        self.process.wait()

    def _kill_what_is_left(self) -> None:
        """A supervisor that was killed has not cleared up. Its descendants inherited the mark."""
        self.process.kill()
        killed: set[psutil.Process] = set()
        # Again until none is new, because one may have forked meanwhile.
        while left := set(filter(self._is_ours, psutil.process_iter())) - killed:
            killed |= left
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def _is_ours(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            in_session = os.getsid(process.pid) == self.process.pid
            return in_session or process.environ().get(OWNER_VARIABLE) == self.mark
        return False
