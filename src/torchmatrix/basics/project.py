"""The files of a user's project: all but those that git would ignore."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import size

MOST_FILES = 20_000
MOST_BYTES = 1e9
_NEVER = {".git", ".hg", ".nox", ".tox", "__pycache__", "node_modules"}
_NEVER_IF_HOLDING = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".torchmatrix-run", "tm-scratch")


def _rules(folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
    try:
        lines = (folder / ".gitignore").read_text(errors="replace").splitlines()
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except (OSError, ValueError):
        return []


def _walk(folder: Path, rules: list[tuple[Path, GitIgnoreSpec]], skip: set[Path]) -> Iterator[Path]:
    rules = _rules(folder) + rules
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []:
        suffix = "/" if path.is_dir() else ""
        checks = (
            spec.check_file(f"{path.relative_to(top)}{suffix}").include for top, spec in rules
        )
        if path.name in _NEVER or path in skip or next((c for c in checks if c is not None), False):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif suffix and not any(os.path.exists(path / name) for name in _NEVER_IF_HOLDING):
            yield from _walk(path, rules, skip)


def files(root: Path, mounts: Collection[str] = ()) -> list[Path]:
    """Relative to `root`. A link is listed, and not followed."""
    found, total = [], 0
    for path in _walk(root, [], {root / mount for mount in mounts}):
        found.append(path.relative_to(root))
        total += path.lstat().st_size
        if len(found) > MOST_FILES or total > MOST_BYTES:
            raise UsageError(
                f"{root} is copied for each sample, and passes {MOST_FILES:,} files or "
                f"{size(MOST_BYTES)} at {found[-1]}. Share data through `mounts` (or --mount), "
                "and list what the workload does not need in .gitignore."
            )
    return found


def digest(file: Path) -> str:
    checksum = hashlib.sha256()
    with file.open("rb") as opened:
        while block := opened.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def snapshot(root: Path, target: str, mounts: list[str], copy: Path) -> dict[str, Path]:
    """Copies the project, so that edits made during a run do not reach it.

    Returns what is shared instead: the mounts, and links, which lead nowhere in a container.
    """
    shared = {mount: (root / mount).resolve() for mount in mounts}
    copy.mkdir(parents=True)
    for file in dict.fromkeys([*files(root, mounts), *([Path(target)] if target else [])]):
        source = root / file
        if any(file.is_relative_to(mount) for mount in shared):
            continue
        if source.is_dir():
            shared[str(file)] = source.resolve()
        elif source.is_file() and os.access(source, os.R_OK):
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy / file)
    return {
        name: source
        for name, source in shared.items()
        if not any(name != other and Path(name).is_relative_to(other) for other in shared)
    }
