"""Lists and copies the files of a user's project, without those that git would ignore."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from torchmatrix.basics import git
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import decode, size

MAX_FILES = 20_000
MAX_BYTES = 1e9
_NEVER = {".git", ".hg", ".nox", ".tox", "__pycache__", "node_modules"}
_NEVER_IF_HOLDING = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".torchmatrix-run", "tm-scratch")
_MARKS_OF_A_ROOT = ("pyproject.toml", "setup.py", "uv.lock", ".git")


def _ignore_test(root: Path) -> Callable[[Path], bool]:
    """Asks git what it ignores. pathspec stands in if git cannot tell, or ignores `root` itself."""
    listing = git.ask(root, "ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
    ignored = {root / name for name in (listing or "").split("\0") if name}
    return _pathspec_test(root) if listing is None or root in ignored else ignored.__contains__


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


def is_a_tools(path: Path) -> bool:
    """Tells whether it is a virtual environment, a cache or the like, which no workload reads."""
    return path.name in _NEVER or any(os.path.exists(path / name) for name in _NEVER_IF_HOLDING)


def _walk(
    folder: Path, is_ignored: Callable[[Path], bool], skip: set[Path], ignored: list[Path]
) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []:
        if path.name in _NEVER or path in skip:
            continue
        if is_ignored(path):
            ignored.append(path)
        elif path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not is_a_tools(path):
            is_repository = os.path.exists(path / ".git")
            yield from _walk(
                path, _ignore_test(path) if is_repository else is_ignored, skip, ignored
            )


def survey(root: Path, mounts: Collection[str] = ()) -> tuple[list[Path], list[Path]]:
    """Lists the files to copy, and the entries that git ignores. A link is listed, not followed."""
    root = root.resolve()
    found, total = [], 0
    ignored: list[Path] = []
    for path in _walk(root, _ignore_test(root), {root / mount for mount in mounts}, ignored):
        found.append(path.relative_to(root))
        total += path.lstat().st_size
        if len(found) > MAX_FILES or total > MAX_BYTES:
            raise UsageError(
                f"{root} is copied for each sample, and passes {MAX_FILES:,} files or "
                f"{size(MAX_BYTES)} at {found[-1]}. Share data through `mounts` (or --mount), "
                "and list what the workload does not need in .gitignore."
            )
    return found, [path.relative_to(root) for path in ignored]


def files(root: Path, mounts: Collection[str] = ()) -> list[Path]:
    return survey(root, mounts)[0]


def can_be_copied(folder: Path) -> bool:
    with contextlib.suppress(UsageError):
        return folder not in (Path.home(), folder.parent) and bool(files(folder))
    return False


def workspace_of(member: Path) -> Path | None:
    """Returns the root of the uv workspace whose lock has this project."""
    for top in member.parents if not os.path.exists(member / "uv.lock") else ():
        with contextlib.suppress(OSError):
            lock, name = decode((top / "uv.lock").read_bytes()), member.relative_to(top)
            is_listed = any(f'{{ {kind} = "{name}" }}' in lock for kind in ("editable", "virtual"))
            return top if is_listed and "\nmembers = [" in lock else None
    return None


def root_of(folder: Path) -> Path:
    """Returns the project that holds `folder`, or else `folder` itself."""
    places = (folder, *folder.parents)
    marked = (p for p in places if any(os.path.exists(p / name) for name in _MARKS_OF_A_ROOT))
    root = next(marked, folder)
    root = workspace_of(root) or root
    return root if root == folder or can_be_copied(root) else folder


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
