"""Describes the files that a workload wrote. Whatever cannot be read is still in a checksum."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import types
import zipfile
from typing import IO, Any, Iterator

from . import formats
from .contents import MAX_LINES, Content
from .places import in_scratch
from .protocol import PROJECT
from .workspace import listing

MAX_READ_AHEAD, MAX_FILES = 200, 20_000
MAX_LINES_IN_ALL = 20_000
MAX_NESTING = 2
# With the byte before it, in which a format may keep its length.
_VERSION = re.compile(rb"(?s).?\d+\.\d+\.\d+(?:\+\w+|\.?(?:dev|post|rc)\d+)*")
# A format that names these holds their own code or settings, which each release writes its way.
_WRITERS = (b"torch", b"brain.", b"sklearn")


def _members(path: str, head: bytes, suffix: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields what a compressed file or an archive holds, without the times that it adds."""
    if head.startswith(b"PK"):
        with formats.whole_zip(path) as archive:
            names = sorted(name for name in archive.namelist() if not name.endswith("/"))
            # Of an exported model only the weights count, since its code is a release's own.
            is_a_model = any(n.endswith(("/data.pkl", "/archive_format")) for n in names)
            for name in names:
                if not is_a_model or re.search(r"/(data|constants|weights)/[^.]+$", name):
                    yield name, archive.open(name)
    elif head[257:262] == b"ustar":
        with tarfile.open(path) as tar:
            yield from ((one.name, file) for one in tar if (file := tar.extractfile(one)))
    for magic, unpacker in formats.UNPACKERS.items():
        if head.startswith(magic):
            yield suffix, unpacker(path)


def _add_raw(content: Content, path: str, head: bytes) -> str:
    with open(path, "rb") as file:
        is_text, size = b"\0" not in head, 0
        while is_text and size < formats.MAX_PARSED_BYTES and (line := file.readline(1 << 20)):
            size += len(line)
            content.add_line(line.rstrip(b"\r\n").decode(errors="backslashreplace"))
        if not is_text and os.path.getsize(path) < 1 << 20:
            content.add_bytes(_VERSION.sub(b"", file.read()))
        while block := file.read(1 << 20):
            content.add_bytes(block)
    return "text" if is_text else "opaque" if any(w in head.lower() for w in _WRITERS) else "bytes"


def add(content: Content, name: str, path: str, prefix: str = "", depth: int = 0) -> str:
    """Returns the file's form."""
    with open(path, "rb") as file:
        head = file.read(4096)
        file.seek(max(0, os.path.getsize(path) - 4096))
        ends = (head + file.read()).lower()
    stem, suffix = os.path.splitext(name.lower())
    if suffix in (".png", ".svg", ".pdf") and b"matplotlib" in ends:
        return "plot"  # it shows results, and each release draws them in its own way
    with contextlib.suppress(Exception):
        form, loaded = formats.load(path, suffix, head)
        if isinstance(loaded, types.GeneratorType):
            content.add_values(loaded, prefix)
        else:
            content.add_structure(loaded, prefix)
        return form
    forms = set()
    with contextlib.suppress(Exception):
        for inner, member in _members(path, head, stem) if depth < MAX_NESTING else ():
            with member, tempfile.NamedTemporaryFile(dir=in_scratch()) as copy:
                shutil.copyfileobj(member, copy)
                copy.flush()
                own = prefix if inner == stem else re.sub(r"\W+", "_", inner)
                forms.add(add(content, inner, copy.name, own, depth + 1))
        if forms:
            return next(
                form for form in ("objects", "pickled", "values", "text", *forms) if form in forms
            )
    return _add_raw(content, path, head)


def describe(name: str, place: str, max_lines: int = MAX_LINES) -> dict[str, Any]:
    form = add(content := Content(max_lines), name, place)
    return {"name": name, "form": form, **content.fields()}


def _stamp(place: str) -> str:
    status = os.stat(place)
    return f"{place} {status.st_size} {status.st_mtime_ns}"


def read_ahead() -> None:
    """Reads torch's files in the workload's own process, which saves importing torch again."""
    with contextlib.suppress(OSError):
        os.chdir(in_scratch(PROJECT))
        began = os.stat(in_scratch("job.json")).st_mtime_ns
        names = [name for name, when in listing(".").items() if when >= began][:MAX_READ_AHEAD]
        known = {_stamp(name): describe(name, name) for name in names if zipfile.is_zipfile(name)}
        with open(in_scratch("files.json"), "w") as file:
            json.dump(known, file)


def _in_turn(places: dict[str, str]) -> list[str]:
    """Takes one file from each folder and series in turn, so that frames crowd out no model."""
    ranks: dict[str, int] = {}
    counts: dict[tuple[str, str], int] = {}
    for name in places:
        series = (re.sub(r"\d+", "", os.path.dirname(name)), os.path.splitext(name)[1])
        ranks[name] = counts[series] = counts.get(series, 0) + 1
    return sorted(places, key=ranks.__getitem__)


def main() -> None:
    """Reads from standard input each file's name, and where it lies unless it was deleted."""
    given, room, known = json.load(sys.stdin), MAX_LINES_IN_ALL, {}
    with contextlib.suppress(OSError, ValueError), open(in_scratch("files.json")) as file:
        known = json.load(file)
    places, found = {name: place for name, place in given.items() if place}, {}
    for name in _in_turn(places)[:MAX_FILES]:
        with contextlib.suppress(OSError):
            lines = max(0, min(room, MAX_LINES))
            found[name] = known.get(_stamp(places[name])) or describe(name, places[name], lines)
            room -= len(found[name]["text"].splitlines())
    # Files with random names are matched by the order in which they were written.
    files = [found[name] for name in sorted(found, key=lambda n: os.stat(places[n]).st_mtime_ns)]
    files += [{"name": name, "form": "deleted"} for name in given if not given[name]][:MAX_FILES]
    print("\n" + json.dumps({"files": files, "files_left_out": len(given) - len(files)}))
