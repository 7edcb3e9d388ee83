"""Keeps runs out of each other's way. The kernel frees a lock when its holder dies."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import one_line, slug


@contextlib.contextmanager
def hold(
    file: Path, what: str | None, *, shared: bool = False, wait: bool = True
) -> Iterator[None]:
    """Locks `file`. A run that has to wait says for whom, unless `what` is None."""
    try:
        # Without O_CREAT first: Linux refuses it on another user's file in a shared folder.
        descriptor = os.open(file, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0o666)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = (
                one_line(os.pread(descriptor, 200, 0).decode(errors="replace")) or "another run"
            )
            if f"process {os.getpid()} " in holder:  # we wrote that, while sharing the lock
                holder = "another run"
            if not wait:
                raise UsageError(f"{what} is in use by {holder}. Try again when it ends.") from None
            if what:
                progress.say(f"waiting for {what}, in use by {holder}")
            fcntl.flock(descriptor, mode)
        user = os.environ.get("USER") or f"uid {os.getuid()}"
        with contextlib.suppress(OSError):
            os.pwrite(
                descriptor, f"torchmatrix process {os.getpid()} of {user}".ljust(200).encode(), 0
            )
        yield
    finally:
        os.close(descriptor)


def device(
    name: str, *, shared: bool = False, wait: bool = True
) -> contextlib.AbstractContextManager[None]:
    """Locks a device against all users of this machine. Timing needs it alone."""
    # Not TMPDIR where it can be helped: that differs between users, and between jobs.
    common = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = Path(os.environ.get("TORCHMATRIX_LOCKS") or common)
    folder.mkdir(parents=True, exist_ok=True)
    return hold(folder / f"torchmatrix-{slug(name)}.lock", f"the {name}", shared=shared, wait=wait)


def cache_in_use(shared: bool = True) -> contextlib.AbstractContextManager[None]:
    """Locks the cache. Runs share it, and deleting from it needs it alone."""
    return hold(
        paths.cache("facts").parent / "tm-cache.lock", "the cache", shared=shared, wait=shared
    )
