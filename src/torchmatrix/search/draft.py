"""Keeps a private copy of a side's files, whose changes become a patch."""

import contextlib
import difflib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.basics import git, project
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.basics.protocol import PROJECT
from torchmatrix.basics.text import redact
from torchmatrix.install import projects
from torchmatrix.install.credentials import Credentials
from torchmatrix.install.projects import code_of
from torchmatrix.search.sides import Side
from torchmatrix.workflow.setup import Setup

CONTEXT = 3
Files = dict[str, bytes]


def _lines(data: bytes) -> list[str]:
    """Splits as git does. A byte that is no UTF-8 comes back as it was."""
    return [line.decode(errors="surrogateescape") for line in io.BytesIO(data)]


def _is_secret(line: str) -> bool:
    return redact(line) != line


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT):
        body = []
        for tag, start, end, new_start, new_end in group:
            body += [f"{' ' if tag == 'equal' else '-'}{line}" for line in old[start:end]]
            body += [f"+{line}" for line in new[new_start:new_end] if tag != "equal"]
        # git needs no line before a change, and one after it.
        changed = [place for place, line in enumerate(body) if line[0] != " "]
        secret = [place for place, line in enumerate(body) if _is_secret(line)]
        first = max((place + 1 for place in secret if place < changed[0]), default=0)
        last = min((place for place in secret if place > changed[-1] + 1), default=len(body))
        if any(first <= place < last for place in secret):
            raise TorchmatrixError("the patch would hold a password that is in the project's files")
        body, ranges = body[first:last], []
        for sign, start in (("-", group[0][1]), ("+", group[0][3])):
            count = sum(line[0] in (" ", sign) for line in body)
            ranges.append(f"{sign}{start + first + bool(count)},{count}")
        yield f"@@ {' '.join(ranges)} @@\n"
        yield from (s if s[-1] == "\n" else f"{s}\n\\ No newline at end of file\n" for s in body)


@dataclass
class Draft:
    folder: Path
    source: Path
    prefix: str
    """This leads from the top of the repository to the project."""
    originals: dict[str, bytes | None] = field(default_factory=dict)

    def note(self, file: Path) -> Path:
        """Remembers a file as it is, before it is changed. For a link, that is its target."""
        real = os.path.realpath(self.source / os.path.relpath(file, self.folder))
        if (name := os.path.relpath(real, os.path.realpath(self.source))).startswith(os.pardir):
            raise TorchmatrixError(f"{file.name} leads out of the project")
        target = self.folder / name
        self.originals.setdefault(name, target.read_bytes() if target.exists() else None)
        return target

    def write(self, file: Path, data: bytes) -> None:
        for place in (self.note(file), *[file] * (not file.is_symlink())):  # a copy has no links
            place.write_bytes(data)

    def changes(self) -> Files:
        now = {name: (self.folder / name).read_bytes() for name in sorted(self.originals)}
        return {name: data for name, data in now.items() if data != self.originals[name]}

    def reset(self, changes: Files) -> None:
        for name in {*self.originals, *changes}:
            self.write(self.folder / name, changes.get(name) or self.originals.get(name) or b"")

    def patch(self) -> bytes:
        text = ""
        for name, data in self.changes().items():
            old, path = self.originals[name], os.path.normpath(self.prefix + name)
            text += f"diff --git a/{path} b/{path}\n"
            text += "new file mode 100644\n--- /dev/null\n" if old is None else f"--- a/{path}\t\n"
            text += f"+++ b/{path}\t\n" + "".join(_hunks(_lines(old or b""), _lines(data)))
        return text.encode(errors="surrogateescape")


@contextlib.contextmanager
def of(side: Side, setup: Setup) -> Iterator[Draft]:
    """It lies outside the cache, since it has the project's passwords for its indexes."""
    code = code_of(side.row, setup.root)
    mounts = [mount for workload in setup.workloads for mount in workload.mounts]
    with tempfile.TemporaryDirectory(prefix="torchmatrix-") as private:
        folder = Path(private).resolve() / PROJECT
        if side.row.commit:
            shutil.copytree(code, folder, symlinks=True)
            Credentials.of(side.row, setup.root).restore(folder)
        else:
            project.snapshot(code, "", mounts, folder)
            for file in projects.files_beside(code):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(code / file, folder / file)
        for file in [*folder.rglob(".gitignore")]:  # outside git, they would hide tracked files
            file.unlink()
        place = setup.root if side.row.commit else code
        yield Draft(folder, code, git.ask(place, "rev-parse", "--show-prefix") or "")
