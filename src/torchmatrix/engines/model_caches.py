"""Finds the user's caches of models and data sets, and tells libraries where to keep theirs.

Where the user's cannot be written, a workload gets a folder of links to them. There it can add its
own downloads for the later samples and rows.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchmatrix.basics import paths
from torchmatrix.basics.protocol import MODELS
from torchmatrix.basics.text import SECRET_NAME

ORIGINALS = "/models-of-the-user"
MAX_COPIED_BYTES = 100  # a hub's client rewrites such files, which name a revision
_SETTINGS = ("HF_HUB_", "HF_ENDPOINT", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE")


class ModelMount(NamedTuple):
    source: Path
    target: str
    read_only: bool


def of_kernels(folder: str) -> dict[str, str]:
    """Gives each environment compiled kernels of its own."""
    names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
    return {name: f"{folder}/{name.lower()}" for name in (*names, "CUDA_CACHE_PATH")}


def of_libraries(folder: str) -> dict[str, str]:
    """Moves the other caches there too, for a workload whose home does not last or is read-only."""
    return {"XDG_CACHE_HOME": folder, "KERAS_HOME": f"{folder}/keras"}


def _folder(env: Mapping[str, str], default: Path | str, *names: str) -> Path:
    """Reads the first of these variables that is set, as Hugging Face's client does."""
    given = next(filter(None, map(env.get, names)), default)
    return Path(os.path.expandvars(os.path.expanduser(given))).absolute()


def _hub_home(env: Mapping[str, str]) -> Path:
    return _folder(env, _folder(env, "~/.cache", "XDG_CACHE_HOME") / "huggingface", "HF_HOME")


def _of_the_user(env: Mapping[str, str]) -> dict[str, Path]:
    """Lists only the folders of models and data, as a login token lies beside them."""
    home, hub = _folder(env, "~/.cache", "XDG_CACHE_HOME"), _hub_home(env)
    return {
        "huggingface": _folder(env, hub / "hub", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
        "datasets": _folder(env, hub / "datasets", "HF_DATASETS_CACHE"),
        "torch/hub": _folder(env, home / "torch", "TORCH_HOME") / "hub",
    }


def all_of_the_user(env: Mapping[str, str]) -> list[Path]:
    """Lists the caches that hold only what was downloaded or compiled, and so no result."""
    home = _folder(env, "~/.cache", "XDG_CACHE_HOME")
    others = [home / name for name in ("clip", "matplotlib", "torch/kernels", "whisper")]
    others += [_hub_home(env) / name for name in ("assets", "modules", "xet")]
    others += [_folder(env, "~/.keras", "KERAS_HOME"), _folder(env, "~/.cupy", "CUPY_CACHE_DIR")]
    others.append(_folder(env, home / "torch/sentence_transformers", "SENTENCE_TRANSFORMERS_HOME"))
    others.append(_folder(env, _hub_home(env) / "transformers", "TRANSFORMERS_CACHE"))
    return [*_of_the_user(env).values(), *others]


@cache
def _link(source: Path, seen_at: Path, folder: Path, links: Path) -> None:
    for file in source.rglob("*"):
        link = folder / (inner := file.relative_to(source))
        # A workload can write here, so a folder may have become a link that leads out.
        if not Path(os.path.realpath(link.parent)).is_relative_to(links):
            continue
        with contextlib.suppress(OSError):  # it is there already, or cannot be read
            link.parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink() or (file.is_file() and file.stat().st_size <= MAX_COPIED_BYTES):
                link.unlink(missing_ok=True)
                shutil.copyfile(file, link, follow_symlinks=False)
            elif file.is_file():
                link.symlink_to(seen_at / inner)


def _linked(kind: str, environment: str, originals: str | None) -> tuple[Path, dict[str, Path]]:
    """Returns the folder of links, and those of the user's that they lead to."""
    (links := paths.cache("homes").resolve() / kind).mkdir(exist_ok=True)
    found = {name: path for name, path in _of_the_user(os.environ).items() if path.is_dir()}
    for name, source in found.items():
        folder = links / name / (environment if name == "datasets" else "")
        _link(source, Path(originals, name) if originals else source, folder, links)
    return links, found


def _places(links: str, environment: str) -> dict[str, str]:
    return {
        "HF_HUB_CACHE": f"{links}/huggingface",
        "HUGGINGFACE_HUB_CACHE": f"{links}/huggingface",
        # A data set's `map` stores what it computed, which each side must compute for itself.
        "HF_DATASETS_CACHE": f"{links}/datasets/{environment}",
        "TORCH_HOME": f"{links}/torch",
    }


def on_this_machine(home: Path) -> tuple[Path, dict[str, str]]:
    """Returns the folder of links, and the variables that lead a workload to it."""
    links, _ = _linked("models-here", environment := home.name, None)
    # The folders that had to move also hold settings, and other libraries' downloads.
    usual, home = _folder(os.environ, "~/.cache", "XDG_CACHE_HOME"), home.resolve()
    for source in (usual / "whisper", usual / "clip"):
        _link(source, source, home / source.name, home)
    _link(keras := _folder(os.environ, "~/.keras", "KERAS_HOME"), keras, home / "keras", home)
    _link(own := _hub_home(os.environ) / "accelerate", own, links / "home/accelerate", links)
    token = _folder(os.environ, _hub_home(os.environ) / "token", "HF_TOKEN_PATH")
    moved = {"HF_HOME": f"{links}/home", "HF_TOKEN_PATH": str(token)}
    return links, {**_places(str(links), environment), **moved}


def mounts(environment: str) -> list[ModelMount]:
    links, originals = _linked("models", environment, ORIGINALS)
    own = (ModelMount(source, f"{ORIGINALS}/{name}", True) for name, source in originals.items())
    return [ModelMount(links, MODELS, read_only=False), *own]


def variables(environment: str) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    own = {name: value for name, value in own.items() if not SECRET_NAME.search(name)}
    return {**own, **_places(MODELS, environment)}
