"""Turns the words after --from and --to into the rows of a matrix."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.basics import git
from torchmatrix.basics.errors import UsageError
from torchmatrix.config.requirements import name_of
from torchmatrix.facts import catalog
from torchmatrix.install.projects import LOCKS, checkout, dependency_file
from torchmatrix.workflow.definitions import DOCKERFILE
from torchmatrix.workflow.sides import installed_in

Keys = dict[str, Any]
CURRENT = {"name": "current", "interpreter": "current"}
_TORCH = re.compile(r"(?i)((py)?torch)?(==)?v?(\d+\.\d[^/]*)|nightly|latest")
_SPEC = re.compile(r"[A-Za-z0-9][\w.-]*(\[.*\])?(([=<>~!]=|[<>]).*|@(?!sha256:)\w+[+:].*)")
_IMAGE = re.compile(r"(docker://)?[a-z0-9][\w./:-]*[:@][\w.:-]+|docker://.+")
ENDS = ("lowest", "newest")


def _key_of(name: str) -> str:
    """Tells by a file's name which key of a row takes it."""
    is_of_conda = name.endswith((".yml", ".yaml"))
    return "conda" if is_of_conda else "dockerfile" if DOCKERFILE.fullmatch(name) else "project"


def rebased(text: str, root: Path) -> str:
    """Rewrites a path from the current folder so that it starts at `root`."""
    if os.path.isabs(text) or text.startswith("~") or root == Path.cwd():
        return text
    return os.path.join(os.curdir, os.path.relpath(text, root))


def is_torch(word: str, root: Path) -> bool:
    """A project's own tags look like versions too."""
    if not (match := _TORCH.fullmatch(word)):
        return False
    known = catalog.load()
    is_a_release = known.exact(match[4] or "latest") in known.releases and word[0] not in "vV"
    return is_a_release or not git.commit_of(root, word)


def _candidates(text: str, root: Path) -> list[list[str]]:
    """Commas part candidates, except between different packages, which move together."""
    if os.path.exists(text):
        return [[text]]
    tight = re.sub(r"\s*([=<>~!]=|[<>]|@)\s*", r"\1", text.strip())
    words = re.split(r"\s*,\s*(?![=<>~!])(?![^\[]*\])|\s+", tight)
    names = ["torch" if is_torch(word, root) else name_of(word) for word in words]
    are_packages = all(_SPEC.fullmatch(word) or is_torch(word, root) for word in words)
    return [words] if are_packages and len(set(names)) == len(names) else [[w] for w in words]


@dataclass(frozen=True)
class SideNamer:
    root: Path
    start: Path
    """This is the folder of the script, or the current one."""
    takes_project: bool
    """This says whether a side that is only a version gets the project's packages."""
    in_containers: bool

    @property
    def project_file(self) -> str | None:
        folders = (f for f in (self.start, *self.start.parents) if f.is_relative_to(self.root))
        found = next(filter(None, map(dependency_file, folders)), None)
        return str(found.relative_to(self.root)) if found else None

    def _has_torch(self, interpreter: str) -> bool:
        with contextlib.suppress(UsageError):
            return installed_in(interpreter, self.root).has_torch
        return False

    def _default(self, last_resort: Keys = CURRENT) -> Keys:
        """Finds the environment that the user works in, or else the one that is declared."""
        file = self.project_file
        declared = {"name": "current", "project": file}
        is_active = any(map(os.environ.get, ("TORCHMATRIX_CURRENT", "VIRTUAL_ENV", "CONDA_PREFIX")))
        if file and self.in_containers:
            return declared
        if is_active and self._has_torch("current"):
            return CURRENT
        if file and file.endswith(LOCKS):
            return declared
        if self._has_torch(".venv"):
            return {**CURRENT, "interpreter": ".venv"}
        if self._has_torch("current"):
            return CURRENT
        if file or is_active:
            return declared if file else CURRENT
        has_venv = (self.root / ".venv/bin/python").exists()
        return {**CURRENT, "interpreter": ".venv"} if has_venv else last_resort

    def _place(self, word: str, option: str) -> Keys:
        path, is_ref = Path(os.path.expanduser(word)), git.commit_of(self.root, word)
        if word == "current":
            return CURRENT
        if word in ENDS:
            return {"resolution": word, "project": self.project_file}
        if path.is_file() and (key := _key_of(path.name)) != "project":
            return {key: rebased(word, self.root)}
        if (path / "bin/python").exists() or (os.sep in word and shutil.which(path)):
            return {"interpreter": rebased(word, self.root)}
        if is_ref and not (path.is_dir() and dependency_file(path)):
            return {"ref": word, "project": os.path.dirname(self.project_file or "") or None}
        if path.exists() and word:
            return {"project": rebased(word, self.root)}
        if shutil.which(word) and re.match("python|pypy", word):
            return {"interpreter": word}
        ref, colon, name = word.partition(":")
        key = _key_of(os.path.basename(name))
        if colon and (commit := git.commit_of(self.root, ref)):
            file = os.path.normpath(rebased(name, self.root))
            if key != "project" or (checkout(self.root, commit) / file).exists():
                return {"ref": ref, key: file}
        if key == "project" and _IMAGE.fullmatch(word) and not name.endswith((".txt", *LOCKS)):
            return {"image": word.removeprefix("docker://")}
        raise UsageError(
            f"{option} {word} names nothing. Give a torch version, a package such as numpy==2.2.6, "
            "lowest or newest, a git ref, a project's folder, a lock file, a Python environment, "
            "a Dockerfile or environment.yml (at a commit: main:Dockerfile), or an image:tag."
        )

    def _side(self, words: list[str], option: str) -> Keys:
        torch = [word for word in words if is_torch(word, self.root)]
        upgrade = [word for word in words if word not in torch and _SPEC.fullmatch(word)]
        if not (torch or upgrade):
            return self._place(words[0], option)
        if loose := next((word for word in upgrade if name_of(word) == "torch"), None):
            raise UsageError(f"{option} {loose} is not one release of torch. Name one, as 2.7.1.")
        return {**({"torch": torch[0]} if torch else {}), "upgrade": upgrade}

    def _on_top_of(self, base: Keys, side: Keys) -> Keys:
        if "resolution" in side:
            has_own_code = "ref" in base or (self.root / base.get("project", "?")).is_dir()
            return side | {k: base[k] for k in ("ref", "project") if k in base and has_own_code}
        if "upgrade" not in side:
            return side
        keys = {"like" if k == "interpreter" else k: v for k, v in base.items() if k != "name"}
        named = {name_of(spec): spec for spec in [*base.get("upgrade", []), *side["upgrade"]]}
        return {**keys, **side, "upgrade": list(named.values())}

    def rows(self, baseline: str | None, candidates: list[str], index: str | None) -> list[Keys]:
        first, *more = _candidates(baseline, self.root) if baseline else [[]]
        if more:
            raise UsageError(f"--from {baseline} names several baselines. Name one.")
        base = self._side(first, "--from") if first else self._default()
        if "torch" in base:
            base["project"] = self.project_file if self.takes_project else None
        elif "upgrade" in base:
            base = self._on_top_of(self._default(last_resort={}), base)
        sides = [self._side(w, "--to") for text in candidates for w in _candidates(text, self.root)]
        sides = [{**side, "index": index} if "torch" in side else side for side in sides]
        rows = [base, *(self._on_top_of(base, side) for side in sides)]
        return [{key: value for key, value in row.items() if value} for row in rows]
