"""Defines the failures that a user can act on, and the exit statuses that the CLI gives them."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    GATE_FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3
    NOT_RUN = 4
    INTERRUPTED = 130


class TorchmatrixError(Exception):
    """Ends the command. The message gives the cause and what to try."""

    status = Exit.NOT_RUN


class UsageError(TorchmatrixError):
    status = Exit.USAGE


class RowError(TorchmatrixError):
    """One row cannot be prepared or started; the others go on."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output
