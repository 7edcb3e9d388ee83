"""Reads a repository. Nothing here changes its files, index or refs."""

import os
import subprocess
from functools import cache
from pathlib import Path

from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.model import content_key


@cache
def _say_once(words: str) -> None:
    progress.say(f"git: {words}")


def ask(folder: Path, *args: str, index: Path | None = None) -> str | None:
    """Returns what git prints, or None if it fails."""
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}  # hooks
    env.update({"GIT_INDEX_FILE": str(index)} if index else {}, GIT_OPTIONAL_LOCKS="0")
    # A repository may name any program as its fsmonitor, and a received run may hold a repository.
    argv = ["git", "-c", "core.fsmonitor=", *args]
    try:
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=True)
    except subprocess.CalledProcessError as error:
        if b"safe.directory" in error.stderr:  # or it would look like a folder without commits
            _say_once(os.fsdecode(error.stderr).strip())
        return None
    except (OSError, ValueError):
        return None
    return os.fsdecode(done.stdout).removesuffix("\n")


def commit_of(folder: Path, ref: str) -> str | None:
    """A branch may be the remote's alone, as in a clone that CI made."""
    names = [] if ref.startswith("-") else [ref, f"origin/{ref}"]
    answers = (ask(folder, "rev-parse", "-q", "--verify", f"{name}^{{commit}}") for name in names)
    return next(filter(None, answers), None)


def has_edits(folder: Path) -> bool:
    return bool(ask(folder, "status", "--porcelain", "--untracked-files=no", "."))


def _write_out(top: Path, tree: str, place: Path) -> None:
    """`git archive` would leave out what is marked export-ignore, which is often the tests."""
    place.mkdir(parents=True, exist_ok=True)
    index = place.with_name(f"{place.name}.index")
    for step in (["read-tree", tree], ["checkout-index", "--all", f"--prefix={place}/"]):
        if ask(top, *step, index=index) is None:
            raise UsageError(f"{top}: git cannot read {tree}. Fetch that commit, and try again.")
    entries = (ask(top, "ls-files", "-z", "--stage", index=index) or "").split("\0")
    index.unlink()
    inner = tree.partition(":")[2]
    for facts, _, name in (entry.partition("\t") for entry in entries if entry[:6] == "160000"):
        if (top / inner / name / ".git").exists():
            _write_out(top / inner / name, facts.split()[1], place / name)


def checkout(folder: Path, commit: str) -> Path:
    """Returns a cached copy of `folder` as it was at that commit, with its submodules."""
    inner = ask(folder, "rev-parse", "--show-prefix") or ""
    place = paths.cache("projects") / f"commit-{content_key(commit, inner)}"
    if not place.exists():
        top = Path(ask(folder, "rev-parse", "--show-toplevel") or folder)
        with paths.appearing(place) as new:
            _write_out(top, f"{commit}:{inner}", new)
    return place
