"""Makes a sample's own copy of the project, and finds the files that it wrote anywhere."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from typing import Any, Iterable, NoReturn

from . import isolation
from .isolation.base import is_within, protection
from .protocol import ABSOLUTE_PATH, CHECKPOINT, PROJECT, Job

MAX_HANDED_OVER_BYTES = 500e6
MAX_PACKED_AHEAD_BYTES = 20e6
MAX_REFUSED = 20
_CODE = (".py", ".sh", ".ipynb")


def listing(folder: str) -> dict[str, int]:
    """Returns when each file in the project or beside it was last written. Links are left out."""
    around = os.path.normpath(os.path.join(folder, *[os.pardir] * PROJECT.count("/")))
    return {
        os.path.relpath(path, folder): os.stat(path).st_mtime_ns
        for parent, _, names in os.walk(around)
        for path in (os.path.join(parent, name) for name in names)
        if os.path.isfile(path) and not os.path.islink(path) and "__pycache__" not in parent
    }


class Workspace:
    def __init__(self, job: Job, scratch: str) -> None:
        self.job, self.scratch = job, scratch
        given = " ".join([*job.serve, *job.args, *job.env.values()])
        named = [*job.named, *job.mounts.values(), *re.findall(ABSOLUTE_PATH, given)]
        named += [arg for arg in [*job.args, job.origin or ""] if arg.startswith("/")]
        self.isolation = isolation.set_up(protection(), scratch, named)
        self.folder = os.path.join(scratch, PROJECT)
        self.cwd = os.path.normpath(os.path.join(self.folder, job.cwd))
        self.before: dict[str, int] = {}

    def fill(self) -> None:
        job = self.job
        if job.project:
            shutil.copytree(job.project, self.folder, symlinks=True)
        if job.ignored:
            shutil.copytree(job.ignored, self.scratch, copy_function=self._add, dirs_exist_ok=True)
        os.makedirs(self.cwd, exist_ok=True)
        for relative, source in job.mounts.items():
            link = os.path.join(self.folder, relative)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            if not os.path.lexists(link):  # a commit may have its own
                os.symlink(source, link)
        if job.handed_over and "models" in job.instruments:
            if not (child := os.fork()):
                self._put_in_place(os.path.join(job.handed_over, "0"))
            os.waitpid(child, 0)
        self.before = listing(self.folder) if job.reads_files else {}
        self.isolation.note_start()

    def _put_in_place(self, packed: str) -> NoReturn:
        """Unpacks a writer's files as the workload sees things, since a link may lead out."""
        try:
            self.isolation.enter()
            with zipfile.ZipFile(packed) as archive:
                for entry in archive.infolist():
                    name = re.sub("^~", lambda _: self.isolation.home, entry.comment.decode())
                    path = os.path.join(self.folder, name)
                    parent = os.path.realpath(os.path.dirname(path))
                    if self.isolation.redirects or is_within(parent, [self.scratch]):
                        os.makedirs(parent, exist_ok=True)
                        with contextlib.suppress(FileNotFoundError):
                            os.unlink(path)  # it may be a link
                        with archive.open(entry) as source, open(path, "wb") as file:
                            shutil.copyfileobj(source, file)
        finally:
            os._exit(0)

    def redirected(self, text: str) -> str:
        """Absolute paths to the project's code lead into the copy, or all rows would share it."""

        def in_the_copy(match: re.Match[str]) -> str:
            inner = os.path.relpath(os.path.realpath(match[0]), self.job.origin)
            path = os.path.normpath(os.path.join(self.folder, inner))
            if inner.startswith(os.pardir) or not os.path.exists(path):
                return match[0]
            names = (name for _, _, files in os.walk(path) for name in files)
            has_code = path.endswith(_CODE) or any(name.endswith(_CODE) for name in names)
            return path if has_code else match[0]

        return re.sub(r"(?<![^=:])/[^:]*", in_the_copy, text) if self.job.origin else text

    def _add(self, source: str, place: str) -> None:
        name = os.path.relpath(place, self.scratch) + os.sep
        is_linked = name.startswith(tuple(entry + os.sep for entry in self.job.linked))
        if not os.path.lexists(place):
            (os.symlink if is_linked else shutil.copy2)(source, place)

    def _outside(self, paths: Iterable[str]) -> dict[str, str]:
        """Returns the results among these paths, by a name that is the same in every sample."""
        tops = (os.path.join(self.folder, top) for top in (".", "src"))
        own = {entry.lower() for top in filter(os.path.isdir, tops) for entry in os.listdir(top)}
        names = {os.path.realpath(source): name for name, source in self.job.mounts.items()}
        names.setdefault(self.isolation.home, "~")
        found = {}
        for path in self.isolation.results_among(paths, own):
            top = next((top for top in names if top != "/" and is_within(path, [top])), "")
            found[names.get(top, "") + path[len(top) :]] = path
        return found

    def refused(self, stderr: str, has_failed: bool) -> list[str]:
        """Returns the writes that were refused. A library may do without its cache in silence."""
        paths = dict.fromkeys(self.isolation.refused(stderr, self.cwd))
        fatal = [path for path in paths if has_failed and path in stderr[-2000:]]
        named = self._outside(paths)
        return [*(path for path in fatal if path not in named.values()), *named][:MAX_REFUSED]

    def results(self, env: dict[str, str]) -> Any:
        """Returns the sample's fields about the files that were written or deleted."""
        now, outside = listing(self.folder), self.isolation.written()
        places: dict[str, str | None] = {name: None for name in self.before if name not in now}
        places.update({name: name for name in now if self.before.get(name) != now[name]})
        places.update({name: outside[path] for name, path in self._outside(outside).items()})
        if not (places := dict(sorted(places.items()))):
            return {}
        kept = {name: place for name, place in places.items() if place}
        if self.job.instruments.get("models") == "hand over":
            return self._packed(kept, MAX_HANDED_OVER_BYTES)
        # A first run packs small checkpoints at once, which saves a run that would only do that.
        is_wanted = "reads" in self.job.instruments and any(re.search(CHECKPOINT, n) for n in kept)
        packed = self._packed(kept, MAX_PACKED_AHEAD_BYTES) if is_wanted else {}
        with contextlib.suppress(ValueError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [sys.executable, os.path.dirname(__file__), "files"],
                cwd=self.folder,
                env=env,
                input=json.dumps(places).encode(),
                capture_output=True,
                timeout=self.job.timeout,
            )
            return {**packed, **json.loads(answer.stdout.strip().rpartition(b"\n")[2])}
        return {"files_left_out": len(places)}

    def _packed(self, places: dict[str, str], max_bytes: float) -> dict[str, Any]:
        """Each entry has its name in its comment, since an archive holds no absolute path."""
        paths = {name: os.path.join(self.folder, place) for name, place in places.items()}
        if sum(map(os.path.getsize, paths.values())) > max_bytes:
            return {"files_left_out": len(paths)}
        with zipfile.ZipFile(packed := io.BytesIO(), "w", strict_timestamps=False) as archive:
            for number, (name, path) in enumerate(paths.items()):
                archive.write(path, str(number))
                archive.getinfo(str(number)).comment = name.encode(errors="replace")
        return {"attachment": base64.b64encode(packed.getbuffer()).decode()}
