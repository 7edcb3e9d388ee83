"""Collects the first run's warnings, with those that Python or the script would hide."""

from __future__ import annotations

import json
import os
import sys
import warnings
from types import FrameType
from typing import Any, Callable

from ..clock import Clock
from ..frames import is_users, users_line
from . import Instrument

MAX_WARNINGS = 200
HIDDEN_BY_DEFAULT = (DeprecationWarning, PendingDeprecationWarning)


def collect(clock: Clock, options: None) -> Instrument:
    """Sends each warning at once, through the pipe that forked workers share."""
    seen: set[tuple[str, str]] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        frame: FrameType | None = sys._getframe(1)
        importing = False
        while frame and not is_users(frame):
            importing |= "importlib._bootstrap" in frame.f_code.co_filename
            frame = frame.f_back
        hidden = issubclass(category, HIDDEN_BY_DEFAULT)
        key = (category.__name__, str(message).strip()[:600])
        # What one library deprecates in another, as they are imported, is not the user's to mend.
        if (hidden and importing) or key in seen or len(seen) >= MAX_WARNINGS:
            return
        seen.add(key)
        where = frame and users_line()
        notice = {"category": key[0], "message": key[1], "where": where, "hidden": hidden}
        os.write(clock.events, json.dumps(notice).encode() + b"\n")

    def unsilenced(set_filter: Callable[..., None]) -> Callable[..., None]:
        def set_unsilenced(action: str, *args: Any, **kwargs: Any) -> None:
            silences = action == "ignore" and is_users(sys._getframe(1))
            set_filter("default" if silences else action, *args, **kwargs)

        return set_unsilenced

    for category in HIDDEN_BY_DEFAULT:
        warnings.simplefilter("default", category)
    warnings.showwarning = show
    warnings.simplefilter = unsilenced(warnings.simplefilter)
    warnings.filterwarnings = unsilenced(warnings.filterwarnings)
    return Instrument(clock, options)


INSTRUMENT = collect
