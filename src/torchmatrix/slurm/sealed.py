"""Encrypts a job that waits on the shared disk, as it holds the rows' variables and arguments.

Its key is used once, and reaches the node in the job's environment, as the user's variables do.
"""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchmatrix.basics import hiding

_VARIABLE = "TORCHMATRIX_JOB_KEY"


def _xor(data: bytes, key: str) -> bytes:
    stream = hashlib.shake_256(key.encode()).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(data), "big")


@dataclass(frozen=True)
class SealedJob:
    data: bytes

    def __call__(self) -> None:
        if not (key := os.environ.pop(_VARIABLE, None)):
            raise SystemExit("error: the job got none of your variables. Leave `export` at ALL.")
        job, hiding.MEMORY.secrets, hiding.MEMORY.key = pickle.loads(_xor(self.data, key))
        job()


@contextlib.contextmanager
def sealed(job: Callable[[], None]) -> Iterator[SealedJob]:
    """Yields a job that has to be submitted before the block ends."""
    os.environ[_VARIABLE] = key = os.urandom(32).hex()
    try:
        yield SealedJob(_xor(pickle.dumps((job, hiding.MEMORY.secrets, hiding.key())), key))
    finally:
        del os.environ[_VARIABLE]
