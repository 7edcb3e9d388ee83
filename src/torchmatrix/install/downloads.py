"""Estimates what the rows will download, and the disk that it takes, before any is resolved."""

from dataclasses import dataclass

from torchmatrix.basics import paths
from torchmatrix.facts import catalog
from torchmatrix.install import indexes
from torchmatrix.plan.rows import DEFAULT_INDEX, PlannedRow

# Installed sizes, with bytecode. Builds for one CUDA version share NVIDIA's libraries.
CPU_BUILD_BYTES = 1e9
TORCH_FOR_CUDA_BYTES = 2.6e9
CUDA_LIBRARIES_BYTES = 3e9
CUDA_BUILD_BYTES = TORCH_FOR_CUDA_BYTES + CUDA_LIBRARIES_BYTES
_DOWNLOADED_SHARE = {"cpu": 0.22, "cuda": 0.55}


@dataclass(frozen=True)
class Download:
    """Describes the download of one build of torch."""

    release: str
    build: str
    is_cached: bool
    why: str = ""
    """This says why it is a larger build than the row needs."""
    shares_libraries: bool = False

    @property
    def installed_bytes(self) -> float:
        return CPU_BUILD_BYTES if self.build == "cpu" else CUDA_BUILD_BYTES

    @property
    def disk_bytes(self) -> float:
        """Returns what it adds to the cache."""
        shared = CUDA_LIBRARIES_BYTES if self.shares_libraries else 0
        return 0 if self.is_cached else self.installed_bytes - shared

    @property
    def network_bytes(self) -> float:
        return self.disk_bytes * _DOWNLOADED_SHARE["cpu" if self.build == "cpu" else "cuda"]


def _is_cached(row: PlannedRow, build: str) -> bool:
    version = f"{row.torch}" if build == DEFAULT_INDEX else f"{row.torch}+{build}"
    packages = f"core-*/lib/python{catalog.minor(row.python or '')}/site-packages"
    return any(paths.cache("environments").glob(f"{packages}/torch-{version}.dist-info"))


def _source(row: PlannedRow) -> tuple[str, bool]:
    """Returns the first of the row's builds that is cached, else the first that can be reached."""
    if cached := [build for build in row.builds if _is_cached(row, build)]:
        return cached[0], True
    reached = (b for b in row.builds[:-1] if indexes.reachable(indexes.torch_index(row, b)))
    return next(reached, row.builds[-1]), False


def downloads_of(rows: list[PlannedRow]) -> dict[str, Download]:
    """Returns each row's download. Rows with the same wheel have the same one."""
    by_wheel: dict[tuple[str | None, ...], Download] = {}
    sources = {row.name: _source(row) for row in rows if row.builds}
    found = {}
    for row in sorted((r for r in rows if r.builds), key=lambda row: not sources[row.name][1]):
        source, is_cached = sources[row.name]
        release = catalog.load().releases.get(row.torch or "")
        build = source if source != DEFAULT_INDEX else release.pypi if release else "cuda"
        is_fallback = row.builds[0] == "cpu" != build
        download = Download(
            row.torch or "",
            build,
            is_cached,
            why="the index with the small CPU build is out of reach" if is_fallback else "",
            shares_libraries=build != "cpu" and any(d.build == build for d in by_wheel.values()),
        )
        found[row.name] = by_wheel.setdefault((row.torch, build, row.python), download)
    return found
