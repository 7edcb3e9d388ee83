"""Keeps a command's Pythons watched when a shell script sets PYTHONPATH anew."""

from __future__ import annotations

import os
import shlex
import shutil
import sys

PROGRAMS = ("python", "python3", "torchrun", "accelerate", "pytest")


def make(scratch: str, startup: str, path: str) -> str:
    """Returns a PATH on which these programs first put `startup` back on PYTHONPATH."""
    os.mkdir(folder := os.path.join(scratch, "shims"))
    for name in (*PROGRAMS, "python{}.{}".format(*sys.version_info)):
        if program := shutil.which(name, path=path):
            with open(shim := os.path.join(folder, name), "w") as file:
                file.write(
                    f"#!/bin/sh\nexport PYTHONPATH={shlex.quote(startup)}"
                    f'"${{PYTHONPATH:+:$PYTHONPATH}}"\nexec {shlex.quote(program)} "$@"\n'
                )
            os.chmod(shim, 0o700)
    return folder + os.pathsep + path
