"""Keeps a workload from changing the user's files, and finds what it wrote outside its project.

This guards against accidents. It is no sandbox for hostile code.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib
import os
import shutil
import tempfile
from typing import Any, Callable

from ..protocol import Protection
from .base import Isolation, protection


def set_up(wanted: Protection, scratch: str, named: list[str]) -> Isolation:
    """Raises OSError if this system does not allow it, so that no workload runs unprotected."""
    module = importlib.import_module(f".{wanted.mode}", __package__)
    isolation: Isolation = module.ISOLATION(wanted, scratch, named)
    return isolation


def _or_by_copying(move: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
    try:
        move(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or any(
            key.endswith("fd") and options[key] for key in options
        ):
            raise
        os.lstat(src)  # the kernel says EXDEV before it says that a file is missing
        is_a_folder = os.path.isdir(src) and not os.path.islink(src)
        # The last step is the real one, which fails or replaces just as it would have.
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(dst))) as beside:
            copy = os.path.join(os.fsdecode(beside), "copy")
            if is_a_folder:
                shutil.copytree(src, copy, symlinks=True)
            else:
                shutil.copy2(src, copy, follow_symlinks=False)
            move(copy, dst)
        if move.__name__ != "link":
            shutil.rmtree(src) if is_a_folder else os.unlink(src)


def adapt_this_process(is_watched: bool) -> None:
    """This is called in each Python of a workload, before its program runs."""
    if isinstance(os.rename, functools.partial):
        return
    # Folders that share a disk lie on different mounts in here, and none of these crosses those.
    for move in (os.rename, os.replace, os.link):
        patched = functools.update_wrapper(functools.partial(_or_by_copying, move), move)
        setattr(os, move.__name__, patched)
        for abilities in (os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.update([patched] if move in abilities else [])
    # Under Landlock the hook only names what is refused, which no timed sample needs.
    if protection().mode == "audit" or (protection().mode == "landlock" and is_watched):
        importlib.import_module(".audit", __package__).guard_this_process()


def main() -> None:
    """Prints the best mode that works here, and tries it in the current folder."""
    for mode in ("overlay", "landlock", "audit"):
        scratch = tempfile.mkdtemp(dir=os.getcwd())
        try:
            with contextlib.suppress(OSError):
                set_up(Protection(mode, [], []), scratch, []).close()
                print(mode)
                return
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
