"""Knows what has been published: torch releases, CUDA images, drivers and GPU architectures."""

import re
from functools import cache
from pathlib import Path

from packaging.version import Version

from torchmatrix.basics import toml
from torchmatrix.basics.model import Model

X86 = "x86_64"


class Release(Model):
    torchvision: str
    python: tuple[str, str]
    pypi: str
    builds: list[str] | None = None
    numpy: str = "numpy"

    def has(self, wheel: str) -> bool:
        return self.builds is None or wheel == "cpu" or wheel in self.builds

    def nearest_python(self, wanted: str) -> str:
        oldest, newest = map(Version, self.python)
        return str(min(max(Version(minor(wanted)), oldest), newest))


class Toolkit(Model):
    base: str
    driver: int


class Architectures(Model):
    sm: list[int] = []
    ptx: int | None = None
    oldest: int = 0
    builds: str
    """This lists the builds, as in `2.6+cu124 2.7+cu126`."""

    def runs_on(self, sm: int) -> bool:
        """Code runs on later GPUs of its major version. Only PTX crosses a major version."""
        if not self.sm:
            return sm >= self.oldest
        compiled = any(built // 10 == sm // 10 and built <= sm for built in self.sm)
        return compiled or (self.ptx is not None and self.ptx <= sm)


class Processor(Model):
    """Holds what is known of the CUDA builds for another kind of CPU than x86-64."""

    since: str
    architectures: list[Architectures]


class Catalog(Model):
    releases: dict[str, Release]
    toolkits: dict[str, Toolkit]
    drivers: dict[str, str]
    architectures: list[Architectures]
    processors: dict[str, Processor]

    def gpu_code(self, arch: str = X86) -> dict[str, Architectures]:
        """Maps each build for that kind of CPU to its GPU code, oldest first."""
        other = self.processors.get(arch)
        known = self.architectures if arch == X86 else other.architectures if other else []
        pairs = [(build, code) for code in known for build in code.builds.split()]
        return dict(sorted(pairs, key=lambda pair: Version(pair[0])))

    @property
    def newest(self) -> str:
        return max(self.releases, key=Version)

    def exact(self, version: str) -> str:
        """`2.6` means its newest patch."""
        if version == "latest":
            return self.newest
        patches = [known for known in self.releases if minor(known) == version]
        return max(patches, key=Version, default=version)


@cache
def load() -> Catalog:
    return Catalog.model_validate(toml.read(Path(__file__).with_suffix(".toml")))


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def matches(actual: str, wanted: str) -> bool:
    """Tells whether `actual` is the version `wanted`, as far as that is written out."""
    return bool(re.match(re.escape(wanted) + r"(\D|$)", actual))


def wheel_of(cuda: str) -> str:
    return "cu" + minor(cuda).replace(".", "")


def cuda_of(wheel: str) -> str:
    return f"{wheel[2:-1]}.{wheel[-1]}"
