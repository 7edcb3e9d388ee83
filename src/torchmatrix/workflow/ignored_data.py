"""Finds the data that git ignores, or that lies beside the project. Samples read a copy of it."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.basics import paths, project
from torchmatrix.basics.model import content_key
from torchmatrix.basics.protocol import PROJECT
from torchmatrix.basics.secrets import SHAPES, assigned_secrets
from torchmatrix.basics.text import listed, size
from torchmatrix.config.matrix import Workload

UNNAMED_BYTES = 20e6
"""A larger entry is only copied if the code or the arguments name it."""
OWN_COPY_BYTES, OWN_COPY_FILES = 1e9, 20_000
MAX_BYTES, MAX_FILES = 20e9, 500_000
CODE = (".py", ".ipynb", ".sh", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf")
_ABOVE = re.compile(
    r"""((?:(?:\.\.['"]?\)?|\.parent)(?: ?[,/] ?)?['"]?){1,4})(?<![\w.])(\w[\w.-]*)"""
)
_SECRET_FILE = re.compile(
    r"(?i)^\.(env|netrc|\w+rc$)|\.(env|pem|key|p12|pfx|kdbx|tfstate|tfvars)$|^id_(rsa|ed|ec|ds)"
    r"|secret|credential|passw|(^|[._-])(token|api_?keys?)(\.\w+)?$|kaggle\.json|service.?account"
)


def _text(file: Path, most_bytes: int) -> str:
    with contextlib.suppress(OSError):
        if file.stat().st_size < most_bytes:
            return file.read_text(errors="replace")
    return ""


def _holds_a_secret(file: Path) -> bool:
    text = _text(file, 20_000) if file.suffix in (*CODE, "", ".txt") else ""
    named = (text[start:end] for start, end in assigned_secrets(text))
    has_one = SHAPES.search(text) or any(re.search(r"\d", one) for one in named)
    return bool(has_one or _SECRET_FILE.search(file.name))


@dataclass
class Holding:
    """Holds one ignored file or folder, or one beside the project."""

    name: str
    sizes: dict[Path, int] = field(default_factory=dict)
    """These are by path from the project's root."""

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())


@dataclass
class IgnoredData:
    root: Path
    holdings: list[Holding] = field(default_factory=list)
    """The smallest comes first."""
    secrets: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    """A program may write into one, even if it is empty or its files are left out."""
    shared: list[str] = field(default_factory=list)

    def _files(self, name: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
        path = self.root / name
        is_hidden = name.name.startswith(".")
        if path.is_file() and os.access(path, os.R_OK):
            if _holds_a_secret(path):
                self.secrets.append(str(name))
            elif not is_hidden:
                yield name
        elif path.is_dir() and not (is_hidden or project.is_a_tools(path)):
            real = path.resolve()
            if _SECRET_FILE.search(name.name):
                self.secrets.append(str(name))
            elif real not in parents and not self.root.is_relative_to(real):
                self.folders.append(name)
                for entry in sorted(os.listdir(path)) if os.access(path, os.R_OK | os.X_OK) else []:
                    yield from self._files(name / entry, (*parents, real))

    def add(self, name: Path, is_named: bool, room_bytes: float) -> None:
        holding, total, most = Holding(str(name)), 0, room_bytes if is_named else UNNAMED_BYTES
        for file in self._files(name):
            holding.sizes[file] = (self.root / file).stat().st_size
            total += holding.sizes[file]
            if total > most or len(holding.sizes) > MAX_FILES:
                self.too_large.append(str(name))
                return
        if holding.sizes:
            self.holdings = sorted([*self.holdings, holding], key=lambda one: one.bytes)

    def takes_link(self, name: Path) -> bool:
        """Tells whether the folder behind a link is small enough to be copied, and so kept safe."""
        self.add(name, True, OWN_COPY_BYTES)
        if str(name) in self.too_large or name not in self.folders:
            self.too_large = [other for other in self.too_large if other != str(name)]
            self.folders = [folder for folder in self.folders if not folder.is_relative_to(name)]
            self.shared.append(str(name))
        return str(name) not in self.shared

    def copy_to(self, tree: Path) -> list[str]:
        """Lays it out as a sample's scratch folder. Returns the entries that samples link to."""
        linked, total, count = [], 0, 0
        for name in self.folders:  # a tree without its files would look like a download that ended
            if not any(map(name.parent.is_relative_to, self.too_large)):
                Path(os.path.normpath(tree / PROJECT / name)).mkdir(parents=True, exist_ok=True)
        for holding in self.holdings:
            total, count = total + holding.bytes, count + len(holding.sizes)
            is_linked = total > OWN_COPY_BYTES or count > OWN_COPY_FILES
            linked += [os.path.normpath(Path(PROJECT, holding.name))] if is_linked else []
            for file in holding.sizes:
                copy = Path(os.path.normpath(tree / PROJECT / file))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.root / file, copy)
                if is_linked:
                    copy.chmod(0o444)
        return linked

    def stamps(self, unhashed: tuple[str, ...]) -> dict[str, str]:
        """Hashes names and sizes, since the files may be too large to read."""
        return {
            one.name: content_key(
                [(f, n) for f, n in one.sizes.items() if f.suffix not in unhashed]
            )
            for one in self.holdings
        }

    def notes(self) -> Iterator[str]:
        if self.secrets:
            yield f"Kept from the samples, as they may hold secrets: {listed(self.secrets)}."
        if self.shared:
            yield f"Shared with the samples through a link, and not copied: {listed(self.shared)}."
        if self.too_large:
            yield (
                f"Not given to the samples: {listed(self.too_large)}. Each is too large to copy, "
                f"or is over {size(UNNAMED_BYTES)} and not named in the code. --mount shares one."
            )


def _above(root: Path, start: Path, text: str) -> Iterator[Path]:
    """Yields what the text names outside the project, as in `../data` or `.parent / "data"`."""
    for steps, name in set(_ABOVE.findall(text)):
        levels = steps.count("..") + max(0, steps.count(".parent") - 1)
        found = Path(os.path.relpath(root.joinpath(start, *[".."] * levels, name), root))
        if 0 < found.parts.count("..") < len(Path(PROJECT).parts) and (root / found).exists():
            yield found


def find(root: Path, workload: Workload) -> IgnoredData:
    data = IgnoredData(root := root.resolve())
    files, ignored = project.survey(root, workload.mounts)
    texts = {file: _text(root / file, 2_000_000) for file in files if file.suffix in CODE}
    given = [*workload.args, *workload.serve, *workload.reader, str(workload.params)]
    texts[Path(workload.cwd, "its arguments")] = " ".join(given)
    words = set(re.findall(r"[\w-]+", " ".join(texts.values())))
    beside = {
        found
        for file, text in texts.items()
        for start in {Path(workload.cwd), file.parent}
        for found in _above(root, start, text)
    }
    room = min(MAX_BYTES, shutil.disk_usage(paths.cache("scratch")).free / 2)
    for name in [*sorted(beside), *ignored]:
        # A file that a pattern ignores, such as data/1.npy, is usually reached by its folder.
        is_named = any(part.partition(".")[0] in words for part in name.parts[-2:])
        data.add(name, is_named, room - sum(holding.bytes for holding in data.holdings))
    return data
