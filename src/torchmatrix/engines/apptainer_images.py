"""Keeps SIF files in the cache. An image's id is the name of its file."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from docker.utils import parse_repository_tag

from torchmatrix.basics import locking, paths, progress
from torchmatrix.basics.errors import RowError, TorchmatrixError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import one_line
from torchmatrix.engines.docker_client import ENGINE_ERRORS, connect
from torchmatrix.engines.docker_images import Images
from torchmatrix.install.tools import run

# These would add variables or folders to a container, whatever its command line says.
_INJECTING = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|ENV|ENV_FILE))")
# apt cannot change to its own user where only one uid is mapped.
_COMPILER = """Bootstrap: localimage
From: {base}

%post
    export DEBIAN_FRONTEND=noninteractive
    tools=g++
    if [ -x /usr/bin/python3 ]; then tools="g++ python3-dev"; fi
    apt-get -o APT::Sandbox::User=root update
    apt-get -o APT::Sandbox::User=root install -y --no-install-recommends $tools
    rm -rf /var/lib/apt/lists/*
"""


def own_variables() -> dict[str, str]:
    """Returns the environment for `apptainer`, without what it would inject into a container."""
    return {name: value for name, value in os.environ.items() if not _INJECTING.fullmatch(name)}


def file_of(image: str) -> Path:
    return paths.cache("images") / f"{image}.sif"


def _build(image: str, label: str, source: Callable[[Path], str]) -> str:
    """`source` gets a scratch folder, and says what to build from."""
    file = file_of(image)
    with locking.hold(file.with_suffix(".lock"), None):
        if not file.exists():
            with progress.task(label), paths.scratch(file.parent) as scratch:
                partial = Path(scratch, "image.sif")
                layers = os.environ.get("APPTAINER_CACHEDIR") or str(file.parent / "layers")
                command = ["apptainer", "build", str(partial), source(Path(scratch))]
                status, output = run(command, {**own_variables(), "APPTAINER_CACHEDIR": layers})
                if status:
                    raise RowError(one_line(output.rpartition("FATAL:")[2], 500), output)
                partial.rename(file)
    return file.resolve().stem  # a digest is a link to the file that its tag gave


def _link(image: str, target: Path) -> str:
    with contextlib.suppress(FileExistsError):
        file_of(image).symlink_to(target)
    return image


def _from_file(file: Path) -> str:
    if not file.is_file():
        raise RowError(f"there is no {file}. Paths are relative to the matrix file")
    return _link(content_key(file, file.stat().st_size, file.stat().st_mtime_ns), file)


def _from_docker(name: str) -> tuple[str, str] | None:
    """Converts the image if Docker has it already, so that both engines run the same one."""
    try:
        images = Images(connect())
        if not images.inspect(name):
            return None
        image, pulled = images.obtain(name)
    except (TorchmatrixError, *ENGINE_ERRORS):
        return None

    def saved(scratch: Path) -> str:
        try:
            with (scratch / "image.tar").open("wb") as file:
                file.writelines(images.api.get_image(image))
        except ENGINE_ERRORS as error:
            raise RowError(f"{name} cannot be copied from Docker: {error}") from None
        return f"docker-archive:{file.name}"

    return _build(content_key(image), f"converting {name}", saved), pulled


def _from_registry(name: str) -> tuple[str, str | None]:
    try:
        source = name if "://" in name else f"docker://{name}"
        image = _build(content_key(name), f"pulling {name}", lambda _: source)
    except RowError as error:
        raise RowError(f"{name} cannot be pulled: {error}", error.output) from None
    labels = run(["apptainer", "inspect", str(file_of(image))])[1]
    digest = re.search(r"org\.opencontainers\.image\.base\.digest: (sha256:\w+)", labels)
    if not digest or "://" in name or "@" in name:
        return image, name
    # A resumed run asks for it by digest, and must find the same file without the network.
    pulled = f"{parse_repository_tag(name)[0]}@{digest[1]}"
    _link(content_key(pulled), file_of(image))
    return image, pulled


def obtain(name: str, root: Path) -> tuple[str, str | None]:
    """Returns the image's id, and a reference to get it again, by digest if that is known."""
    if name.endswith(".sif") and "://" not in name:
        return _from_file((root / os.path.expanduser(name)).resolve()), None
    name = name.removeprefix("docker://")
    is_new = "://" not in name and not file_of(content_key(name)).exists()
    return (_from_docker(name) if is_new else None) or _from_registry(name)


def with_compiler(base: str, row: str) -> str:
    """Adds g++ to `base`. Where apt cannot run, as on many clusters, warns and returns `base`."""

    def recipe(scratch: Path) -> str:
        (scratch / "compiler.def").write_text(_COMPILER.format(base=file_of(base)))
        return str(scratch / "compiler.def")

    try:
        return _build(content_key(base, _COMPILER), f"{row}: adding a compiler", recipe)
    except RowError as error:
        progress.say(
            f"{row}: no compiler could be added ({one_line(str(error), 120)}), so "
            "torch.compile and Triton will not work. If you need them, name a `base:` with g++."
        )
        return base
