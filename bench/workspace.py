"""A sample's own copy of the project, and the files that the workload wrote in it."""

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
from typing import Any

from .protocol import PROJECT, Job

MOST_HANDED_OVER_BYTES = 500e6
_CODE = (".py", ".sh", ".ipynb")


def listing(folder: str) -> dict[str, int]:
    """When each file was last written, in the project or beside it. Links are left out."""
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
        if job.handed_over and "old_files" in job.instruments:
            with zipfile.ZipFile(job.handed_over) as archive:
                for name in archive.namelist():
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(os.path.join(self.scratch, name))  # it may be a link
                archive.extractall(self.scratch)
        self.before = listing(self.folder) if job.reads_files else {}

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

    def results(self, env: dict[str, str]) -> Any:
        """Fields for the sample, about the files that were written."""
        now = listing(self.folder)
        if not (written := sorted(name for name in now if self.before.get(name) != now[name])):
            return {}
        if self.job.instruments.get("old_files") == "hand over":
            return self._packed(written)
        with contextlib.suppress(ValueError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [sys.executable, os.path.dirname(__file__), "files"],
                cwd=self.folder,
                env=env,
                input=json.dumps(written).encode(),
                capture_output=True,
                timeout=self.job.timeout,
            )
            return json.loads(answer.stdout.strip().rpartition(b"\n")[2])
        return {"files_left_out": len(written)}

    def _packed(self, names: list[str]) -> dict[str, Any]:
        paths = [os.path.join(self.folder, name) for name in names]
        if sum(map(os.path.getsize, paths)) > MOST_HANDED_OVER_BYTES:
            return {"files_left_out": len(names)}
        with zipfile.ZipFile(packed := io.BytesIO(), "w", strict_timestamps=False) as archive:
            for path in paths:
                archive.write(path, os.path.relpath(path, self.scratch))
        return {"attachment": base64.b64encode(packed.getbuffer()).decode()}
