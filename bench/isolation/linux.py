"""Provides the system calls that Python 3.8 lacks, and the table of mounts."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from typing import NamedTuple

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 0x1000, 0x2000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = -100, 0x8000, 1
# Calls this recent have one number on every architecture.
_MOUNT_SETATTR, LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = (
    442,
    444,
    445,
    446,
)

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *args: int | str | bytes | None) -> int:
    """Calls the C library, and raises OSError as `os` would."""
    if sys.platform != "linux":
        raise OSError("this is not Linux")
    given = (os.fsencode(arg) if isinstance(arg, str) else arg for arg in args)
    result: int = getattr(_libc, name)(*(ctypes.c_long(a) if type(a) is int else a for a in given))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def bind(source: str, target: str) -> None:
    call("mount", source, target, None, MS_BIND | MS_REC, None)


def bind_read_only(source: str, target: str) -> None:
    bind(source, target)
    wanted = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_FDCWD, target, _AT_RECURSIVE, wanted, len(wanted))


class MountPoint(NamedTuple):
    kind: str
    is_read_only: bool


def mount_points() -> dict[str, MountPoint]:
    found = {}
    with open("/proc/self/mounts", errors="surrogateescape") as table:
        for _, place, kind, options, *_ in (line.split(" ") for line in table):
            path = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), place)
            found[path] = MountPoint(kind, options.startswith("ro"))
    return found
