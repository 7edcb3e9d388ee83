"""The user's downloaded models, for containers.

Those are mounted read-only. A workload gets a folder of links to them, where it can add its own
downloads for the later samples and rows.
"""

import contextlib
import os
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchmatrix.basics import paths
from torchmatrix.basics.text import SECRET_NAME

LINKS, ORIGINALS = "/models", "/models-of-the-user"
MOST_COPIED_BYTES = 100  # a hub's client rewrites such files, which name a revision


class ModelMount(NamedTuple):
    source: Path
    target: str
    read_only: bool


def _of_the_user() -> dict[str, Path]:
    """Only the folders of models, as a login token lies beside them."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hub = os.environ.get("HF_HUB_CACHE") or Path(
        os.environ.get("HF_HOME") or home / "huggingface", "hub"
    )
    torch = Path(os.environ.get("TORCH_HOME") or home / "torch", "hub")
    return {"huggingface": Path(hub).absolute(), "torch/hub": torch.absolute()}


def _link(source: Path, name: str, links: Path) -> None:
    for file in source.rglob("*"):
        inner = Path(name, file.relative_to(source))
        link = links / inner
        # A container can write here, so a folder may have become a link that leads out.
        if not Path(os.path.realpath(link.parent)).is_relative_to(links):
            continue
        with contextlib.suppress(OSError):  # it is there already, or cannot be read
            link.parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink() or (file.is_file() and file.stat().st_size <= MOST_COPIED_BYTES):
                link.unlink(missing_ok=True)
                shutil.copyfile(file, link, follow_symlinks=False)
            elif file.is_file():
                link.symlink_to(ORIGINALS / inner)


@cache
def _linked(links: Path, *originals: tuple[str, Path]) -> list[ModelMount]:
    mounts = [ModelMount(links, LINKS, read_only=False)]
    for name, source in originals:
        _link(source, name, links)
        mounts.append(ModelMount(source, f"{ORIGINALS}/{name}", read_only=True))
    return mounts


def mounts() -> list[ModelMount]:
    (links := paths.cache("homes").resolve() / "models").mkdir(exist_ok=True)
    return _linked(links, *(item for item in _of_the_user().items() if os.path.isdir(item[1])))


def variables() -> dict[str, str]:
    own = {k: v for k, v in os.environ.items() if k.startswith(("HF_HUB_", "HF_ENDPOINT"))}
    own = {name: value for name, value in own.items() if not SECRET_NAME.search(name)}
    return {**own, "HF_HUB_CACHE": f"{LINKS}/huggingface", "TORCH_HOME": f"{LINKS}/torch"}
