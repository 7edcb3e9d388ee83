"""Finds what torchmatrix has made on this machine, and frees it. Results are never touched."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.basics import paths
from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.engines.docker_client import ENGINE_ERRORS, cause_of, connect
from torchmatrix.engines.docker_images import LABEL, REPOSITORY

# Podman puts a registry before a local name.
_OWN_TAG = re.compile(rf"(localhost/|docker\.io/library/)?{REPOSITORY}:[0-9a-f]{{16}}")


@dataclass(frozen=True)
class Leftover:
    what: str
    where: str
    bytes: int | None
    free: Callable[[], Any]


def _empty(folder: Path) -> None:
    """Deletes all in `folder`, renaming first so that nothing half-deleted keeps its name."""
    for entry in list(folder.iterdir()):
        if entry.is_symlink() or not entry.is_dir():
            entry.unlink()
        else:
            shutil.rmtree(entry.rename(folder / f"freed-{os.urandom(4).hex()}"))


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # a run may be at work
                yield Path(parent, name).lstat()


def _in_cache() -> Iterator[Leftover]:
    counted: set[int] = set()  # environments are hard links to the downloads
    for part, what in paths.CACHE_PARTS.items():
        folder, total = paths.cache(part), 0
        for status in _statuses(folder):
            total += status.st_size if status.st_ino not in counted else 0
            counted.add(status.st_ino)
        if any(folder.iterdir()):
            yield Leftover(what, str(folder), total, functools.partial(_empty, folder))


def _in_docker() -> Iterator[Leftover]:
    """Lists our containers, volumes and images, but no base image or tag that a user gave."""
    with contextlib.suppress(TorchmatrixError, *ENGINE_ERRORS):
        api = connect().api
        for container in api.containers(all=True, filters={"label": f"{LABEL}=sample"}):
            if container["State"] != "running":
                remove = functools.partial(api.remove_container, container["Id"], force=True)
                yield Leftover("container", container["Id"][:12], None, remove)
        for volume in api.volumes(filters={"label": LABEL})["Volumes"] or []:
            remove = functools.partial(api.remove_volume, volume["Name"])
            yield Leftover("volume", volume["Name"], None, remove)
        for image in api.images(filters={"label": LABEL}):
            for tag in filter(_OWN_TAG.fullmatch, image.get("RepoTags") or []):
                remove = functools.partial(api.remove_image, tag)
                yield Leftover("image", tag, image["Size"], remove)


def leftovers() -> list[Leftover]:
    return [*_in_docker(), *_in_cache()]


def free(found: list[Leftover]) -> Iterator[str]:
    """Frees the leftovers, and yields a message for each that cannot be freed."""
    for leftover in found:
        try:
            leftover.free()
        except ENGINE_ERRORS as error:
            yield f"{leftover.where} stays: {cause_of(error)}"
