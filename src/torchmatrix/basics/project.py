"""The files of a user's project: all but those that git would ignore."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import decode, size

MOST_FILES = 20_000
MOST_BYTES = 1e9
_NEVER = {".git", ".hg", ".nox", ".tox", "__pycache__", "node_modules"}
_NEVER_IF_HOLDING = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".torchmatrix-run", "tm-scratch")
# A repository may name any program as its fsmonitor, and a received run may hold a repository.
_LIST_IGNORED = "git -c core.fsmonitor= ls-files -z -o --ignored --exclude-standard --directory"


def _ignore_test(root: Path) -> Callable[[Path], bool]:
    """Asks git what it ignores. pathspec stands in if git cannot tell, or ignores `root` itself."""
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}  # hooks
    try:
        listing = subprocess.run(
            _LIST_IGNORED.split(), cwd=root, env=env, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return _pathspec_test(root)
    ignored = {root / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name}
    return _pathspec_test(root) if root in ignored else ignored.__contains__


def _pathspec_test(root: Path) -> Callable[[Path], bool]:
    """Matches paths against each .gitignore, from their own folder up to the repository's."""
    top = next((f for f in (root, *root.parents) if os.path.exists(f / ".git")), root)

    @cache
    def rules(folder: Path) -> GitIgnoreSpec:
        try:
            spec = GitIgnoreSpec.from_lines(
                decode((folder / ".gitignore").read_bytes()).split("\n")
            )
        except (OSError, ValueError):
            return GitIgnoreSpec([])
        if folder not in root.parents:
            return spec
        any_file = f"{root.relative_to(folder)}/_"  # a rule such as `scratch/` would leave nothing
        return GitIgnoreSpec([rule for rule in spec.patterns if not rule.match_file(any_file)])

    def is_ignored(path: Path) -> bool:
        suffix = "/" if path.is_dir() else ""
        folders = (folder for folder in path.parents if folder.is_relative_to(top))
        checks = (rules(f).check_file(f"{path.relative_to(f)}{suffix}").include for f in folders)
        return next((check for check in checks if check is not None), False)

    return is_ignored


def _walk(folder: Path, is_ignored: Callable[[Path], bool], skip: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []:
        if path.name in _NEVER or path in skip or is_ignored(path):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not any(os.path.exists(path / name) for name in _NEVER_IF_HOLDING):
            is_repository = os.path.exists(path / ".git")
            yield from _walk(path, _ignore_test(path) if is_repository else is_ignored, skip)


def files(root: Path, mounts: Collection[str] = ()) -> list[Path]:
    """Lists the files to copy, relative to `root`. A link is listed, and not followed."""
    root = root.resolve()
    found, total = [], 0
    for path in _walk(root, _ignore_test(root), {root / mount for mount in mounts}):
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
