"""Defines what every way of isolating a workload offers to its supervisor."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
from typing import Iterable

from ..protocol import ISOLATION_VARIABLE, Protection

_TEMPORARY = re.compile(r"/(tmp|pymp-|torchelastic_)[a-z0-9_]{8}[^/]*")
_DOT_FOLDER = re.compile(r"/(?:\.cache/|\.config/|\.local/\w+/|\.)([^/]+)")
_ANY_FOLDER = re.compile(r"/([^/]+)")
_NAMES_A_CACHE = re.compile(
    r"(?i)(cache|hugging|/hf|torchinductor|keras|cupy|transformers|/\.cache/|/huggingface/)[^/]*$"
    r"|/(hub|xet|modules|kernels|whisper|clip|matplotlib)$|^/models$"
)
_HUB_LAYOUT = re.compile(
    r"/([a-z]+--|\.locks|downloads/|[^/]*(___|\.lock$)|.*\.arrow$|.*/dataset_info)"
)
_PATH = re.compile(r"""['"‘`]([^'"’`\n]+)['"’]|(?<![\w.])(/[^\s:'"]+)""")


def protection() -> Protection:
    """Returns what the engine asked for. A container's engine asks for nothing."""
    return Protection(*json.loads(os.environ.get(ISOLATION_VARIABLE, '["container", [], []]')))


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


def is_writable(path: str) -> bool:
    """Tells whether the user could write or create this file, if nothing protected it."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK)


def _installed_names() -> set[str]:
    folders = (folder for folder in sys.path if folder.endswith("-packages"))
    entries = (e.lower() for folder in filter(os.path.isdir, folders) for e in os.listdir(folder))
    return {re.split(cut, entry)[0] for entry in entries for cut in ("[-.]", "[-._]")}


def _inductors(temporary: str) -> str:
    """Returns where torch.compile keeps its precompiled headers, whatever it is told."""
    user = next(filter(None, map(os.environ.get, ("LOGNAME", "USER", "LNAME", "USERNAME"))), "")
    return os.path.join(temporary, f"torchinductor_{user}")


def keep_headers_warm(temporary: str) -> None:
    """Links them from a temporary folder that does not last into a cache that does."""
    with contextlib.suppress(KeyError, OSError):
        os.makedirs(kept := os.path.join(os.environ["XDG_CACHE_HOME"], "headers"), exist_ok=True)
        os.symlink(kept, _inductors(temporary))


class Isolation:
    """The supervisor makes it before the clock starts, and stays outside of it."""

    refusal = "Read-only file system"
    """This pattern matches the system's words when this mode refuses a write."""

    redirects = True
    """A write outside the project succeeds, and is thrown away afterwards."""

    def __init__(self, wanted: Protection, scratch: str, named: list[str]) -> None:
        self.scratch = scratch
        self.writable = [scratch, *map(os.path.realpath, wanted.writable)]
        self.caches = [os.path.realpath(folder) for folder in wanted.caches]
        self.caches.append(_inductors(os.path.realpath(tempfile.gettempdir())))
        self.home = os.path.realpath(os.path.expanduser("~"))
        self.variables: dict[str, str] = {}
        """These are added to the workload's environment."""

    def enter(self) -> None:
        """Runs in the workload's process, just before its program does."""

    def note_start(self) -> None:
        """This is called once the sample's files are in place, so they do not count as written."""

    def written(self) -> dict[str, str | None]:
        """Returns where to read each file that was written outside, or None for a deleted one."""
        return {}

    def keep_caches(self) -> None:
        """Keeps what a workload that ended well has downloaded or compiled, for the next one."""

    def is_as_new(self) -> bool:
        """Tells whether this supervisor's next sample would find nothing that this one left."""
        return True

    def close(self) -> None:
        """This is called once the workload's processes have ended."""

    def refused(self, stderr: str, cwd: str) -> list[str]:
        """Returns the paths that the workload says it could not write, and that its user could."""
        lines = (line for line in stderr.splitlines() if re.search(self.refusal, line))
        named = (quoted or bare for line in lines for quoted, bare in _PATH.findall(line)[-1:])
        paths = (os.path.realpath(os.path.join(cwd, name)) for name in named if "\0" not in name)
        return [path for path in paths if self.is_protected(path)]

    def is_protected(self, path: str) -> bool:
        return is_writable(path) and not is_within(path, self.writable)

    def is_cached(self, path: str) -> bool:
        """In a folder that may hold other things too, only what has a hub's layout is cached."""
        for folder in (folder for folder in self.caches if is_within(path, [folder])):
            if _NAMES_A_CACHE.search(folder) or _HUB_LAYOUT.match(path, len(folder)):
                return True
        return "/__pycache__" in path

    def is_new(self, path: str) -> bool:
        return not os.path.lexists(path)

    def results_among(self, paths: Iterable[str], own_packages: set[str]) -> list[str]:
        """Leaves out caches, temporary files, and the settings that libraries keep in the home."""
        libraries = {*_installed_names() - own_packages, "cache", "config", "local", "fontconfig"}
        temporary = {os.path.realpath(tempfile.gettempdir()), "/tmp"}
        bases = [(self.home, _DOT_FOLDER), ("/var/cache", _ANY_FOLDER)]
        for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
            with contextlib.suppress(KeyError):
                bases.append((os.path.realpath(os.environ[f"XDG_{kind}_HOME"]), _ANY_FOLDER))

        def is_a_result(path: str) -> bool:
            if "-packages/" in path or self.is_cached(path):
                return False
            for base in (base for base in temporary if is_within(path, [base])):
                made = _TEMPORARY.match(path, len(base))
                if made and self.is_new(path[: made.end()]):
                    return False
            owners = (form.match(path, len(base)) for base, form in bases if path.startswith(base))
            return not any(owner and owner[1].lower() in libraries for owner in owners)

        return list(filter(is_a_result, paths))
