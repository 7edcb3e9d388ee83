"""Streams tar archives, so that gigabytes never sit in memory or in a temporary file."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchmatrix.basics.progress import Update

Members = dict[str, Path]
BLOCK_BYTES = 1 << 16  # malloc gives larger ones back to the kernel, and each page then faults anew


def members(source: Path, name: str) -> Members:
    """Lists `source` and all below it, by their names in the archive."""
    below = source.rglob("*") if source.is_dir() else []
    return {name: source, **{f"{name}/{path.relative_to(source)}": path for path in sorted(below)}}


def total_bytes(files: Members) -> int:
    return sum(path.lstat().st_size for path in files.values())


def _pieces(files: Members) -> Iterator[bytes]:
    for name, path in files.items():
        status = path.lstat()
        header = tarfile.TarInfo(name)
        header.mtime = int(status.st_mtime)  # bytecode is only valid for this time
        header.mode = 0o755 if status.st_mode & 0o111 else 0o644
        if stat.S_ISLNK(status.st_mode):
            header.type, header.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif stat.S_ISDIR(status.st_mode):
            header.type = tarfile.DIRTYPE
        elif stat.S_ISREG(status.st_mode):
            header.size = status.st_size
        else:
            continue
        yield header.tobuf()
        if header.size:
            with path.open("rb") as file:
                yield from iter(lambda: file.read(BLOCK_BYTES), b"")
            yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def stream(files: Members, update: Update) -> Iterable[bytes]:
    total, sent, block = total_bytes(files), 0, bytearray()
    for piece in _pieces(files):
        block += piece
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            sent += len(block)
            block.clear()
            update(min(sent, total), total)
    if block:
        yield bytes(block)
