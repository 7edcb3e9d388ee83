"""Finds the user's own code on the stack."""

from __future__ import annotations

import os
import sys
from types import FrameType

from .places import in_scratch
from .protocol import PROJECT

_PROJECT = in_scratch(PROJECT, "")
_BENCH, _STANDARD = (os.path.dirname(file) + os.sep for file in (__file__, os.__file__))
_BUILT_INS = os.path.join(_BENCH, "workloads", "")


def is_users(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PROJECT)


def is_standard(frame: FrameType) -> bool:
    """Tells whether it is the standard library's, or our own."""
    file = frame.f_code.co_filename
    is_ours = file.startswith(_BENCH) and not file.startswith(_BUILT_INS)
    return is_ours or (file.startswith((_STANDARD, "<frozen")) and "-packages" not in file)


def place_of(file: str, line: int) -> str | None:
    """Returns a place like `train.py:12`, if the file is the project's or a built-in workload's."""
    folder = next((f for f in (_PROJECT, _BUILT_INS) if file.startswith(f)), None)
    return folder and f"{os.path.normpath(file[len(folder) :])}:{line}"


def users_line() -> str | None:
    """Returns the deepest line of the project, or of a built-in workload, on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_filename.startswith((_PROJECT, _BUILT_INS)):
            return place_of(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
