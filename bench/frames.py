"""Finding the user's own code on the stack."""

from __future__ import annotations

import os
import sys
from types import FrameType

# The launcher starts in the sample's copy of the project.
_PROJECT = os.getcwd() + os.sep
_BUILT_INS = os.path.join(os.path.dirname(__file__), "workloads") + os.sep


def is_users(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PROJECT)


def users_line() -> str | None:
    """The deepest line of the project, or of a built-in workload, such as `train.py:12`."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        for folder in (_PROJECT, _BUILT_INS):
            if frame.f_code.co_filename.startswith(folder):
                return f"{frame.f_code.co_filename[len(folder) :]}:{frame.f_lineno}"
        frame = frame.f_back
    return None
