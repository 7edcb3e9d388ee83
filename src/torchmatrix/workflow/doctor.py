"""Checks the machine in seconds, before a download that costs gigabytes."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from torchmatrix.basics import paths
from torchmatrix.basics.data import grouped
from torchmatrix.basics.errors import RowError, TorchmatrixError, UsageError
from torchmatrix.basics.text import listed, one_line, size
from torchmatrix.facts import host as hosts
from torchmatrix.facts.advice import with_advice
from torchmatrix.facts.host import Gpu, Host
from torchmatrix.install import indexes
from torchmatrix.install.downloads import Download, downloads_of
from torchmatrix.plan.rows import DEFAULT_INDEX, PlannedRow, UnsuitedCardError
from torchmatrix.records.run import Request
from torchmatrix.workflow.setup import Setup, set_up

if TYPE_CHECKING:
    from torchmatrix.engines.docker import DockerEngine

BASE_IMAGE_BYTES = 3e8
MIN_SHARE_OF_THE_ESTIMATE = 0.8
OPEN_GPU_TIMEOUT_S = 20
_TOOLKIT_PROGRAMS = ("nvidia-ctk", "nvidia-container-runtime-hook")
_OPEN_GPU = """
import ctypes, sys
cuda, text = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p()
if status := cuda.cuInit(0):
    cuda.cuGetErrorString(status, ctypes.byref(text))
    sys.exit(f"CUDA {(text.value or b'error').decode()} (Error {status})")
"""


@dataclass(frozen=True)
class Inspection:
    subject: str
    outcome: Literal["ok", "note", "failed"]
    text: str
    """This says what was found, with the remedy for a failure."""
    stops: tuple[str, ...] = ()
    """These rows are not worth a download because of it."""


def _docker(setup: Setup) -> "DockerEngine | None":
    if setup.plan.engine != "docker":
        return None
    from torchmatrix.engines.docker import DockerEngine

    assert isinstance(setup.engines.main, DockerEngine)
    return setup.engines.main


def _driver(host: Host, is_needed: bool = True) -> Inspection:
    if host.gpu_fault and not is_needed:
        return Inspection("driver", "note", f"no row needs the GPU, which fails: {host.gpu_fault}")
    if host.gpu_fault:
        remedy = "Mend it until `nvidia-smi` works, or pass `--device cpu`."
        return Inspection("driver", "failed", f"{host.gpu_fault.rstrip('.')}. {remedy}")
    if not host.gpus:
        return Inspection("driver", "note", "no NVIDIA GPU is visible, so rows run on the CPU")
    return Inspection("driver", "ok", host.driver or "each Slurm job checks its own node")


def _card(setup: Setup) -> Iterator[Inspection]:
    plan, gpus = setup.plan, setup.engines.host.gpus
    if gpus:
        text = f"{listed(g.name for g in gpus)} runs {len(plan.runnable)} of {len(plan.rows)} rows"
        yield Inspection("card", "ok" if plan.runnable else "failed", text)
    for row in (row for row in plan.rows if row.skip and gpus):
        yield Inspection("card", "note" if row.excused else "failed", f"{row.name}: {row.skip}")


def _engine(setup: Setup) -> Inspection:
    engines = setup.engines
    text = engines.note or engines.main.name
    return Inspection("engine", "note" if engines.fell_back else "ok", text)


def _in_a_container(
    engine: "DockerEngine", gpus: tuple[Gpu, ...], rows: list[PlannedRow]
) -> Inspection:
    bases = [name for row in rows for name in filter(None, [row.base, *row.spare_bases[-1:]])]
    try:
        way = engine.check_gpu(gpus, [*dict.fromkeys(bases or (r.image for r in rows if r.image))])
    except RowError as error:
        return Inspection("GPU request", "failed", str(error), tuple(row.name for row in rows))
    cards = f"{gpus[0].name} reaches" if len(gpus) == 1 else f"{len(gpus)} GPUs reach"
    return Inspection("GPU request", "ok", f"{cards} a container: {way}")


def _on_the_host() -> Inspection:
    """Opens the GPU through the host's driver. A failure stops no row: each row's probe decides."""
    try:
        argv = [sys.executable, "-I", "-c", _OPEN_GPU]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=OPEN_GPU_TIMEOUT_S)
        problem = done.returncode and one_line(done.stderr.strip().rpartition("\n")[2])
    except subprocess.TimeoutExpired:
        problem = f"no answer in {OPEN_GPU_TIMEOUT_S} s"
    if not problem:
        return Inspection("GPU request", "ok", "the driver opens the GPU")
    text = with_advice(f"the driver does not open the GPU: {problem}")
    return Inspection("GPU request", "failed", f"{text.rstrip('.')}. Reinstall it, or reboot.")


def _gpu_requests(setup: Setup, rows: list[PlannedRow]) -> Iterator[Inspection]:
    engine = _docker(setup)
    on_gpus = [(gpus, row) for row in rows if (gpus := tuple(row.gpus_on(setup.engines.host)))]
    contained = grouped((gpus, row) for gpus, row in on_gpus if engine and not row.is_on_the_host)
    if len(on_gpus) > sum(map(len, contained.values())) and not setup.settings.slurm:
        yield _on_the_host()
    if engine and contained:
        requests = [_in_a_container(engine, gpus, own) for gpus, own in contained.items()]
        if found := next(filter(shutil.which, _TOOLKIT_PROGRAMS), None):
            yield Inspection("toolkit", "ok", f"{found} is installed")
        else:  # only the request can tell, because the engine has a PATH of its own
            yield Inspection("toolkit", "note", "the NVIDIA Container Toolkit is not on PATH")
        yield from requests


def _indexes(rows: list[PlannedRow]) -> Iterator[Inspection]:
    """Checks that the rows' indexes answer. A failure stops no row, as uv may have a cache."""
    if not rows:
        return
    default = indexes.default_index() or indexes.public_index()
    users: dict[str, list[PlannedRow]] = {default: [*rows]}
    for row in rows:
        builds = [build for build in row.builds if build != DEFAULT_INDEX or row.index]
        for url in dict.fromkeys(indexes.torch_index(row, build) for build in builds):
            users.setdefault(url, []).append(row)
    with ThreadPoolExecutor(8) as pool:
        answers = dict(zip(users, pool.map(indexes.reachable, users), strict=True))
    if reached := [url for url in users if answers[url]]:
        yield Inspection("indexes", "ok", f"{listed(reached)} can be reached")
    for url in (url for url in users if not answers[url]):
        needy = [
            r.name for r in users[url] if url == default or r.index or DEFAULT_INDEX not in r.builds
        ]
        own = "`index`" if users[url][0].index else "TORCHMATRIX_TORCH_INDEX"
        variable = "UV_DEFAULT_INDEX" if url == default else own
        effect = f"which stops {listed(needy)}" if needy else "so the default index serves instead"
        remedy = f"Allow it in the firewall, set HTTPS_PROXY, or name a mirror in {variable}."
        text = f"{url} is out of reach, {effect}. {remedy}"
        yield Inspection("indexes", "failed" if needy else "note", text)


def _images_bytes(setup: Setup, rows: list[PlannedRow], downloads: dict[str, Download]) -> float:
    engine = _docker(setup)
    bases = {row.base for row in rows if row.base and setup.plan.engine != "venv"}
    total = BASE_IMAGE_BYTES * sum(not (engine and engine.images.has(b)) for b in bases)
    if not engine or engine.install != "bake":
        return total
    images = {(row.base, downloads[row.name]) for row in rows if row.name in downloads}
    baked = [download.installed_bytes for _, download in images]
    peak, kept = engine.daemon.bake_peak, engine.daemon.bake_kept
    return total + sum(baked) * kept + max(baked, default=0) * (peak - kept)


def _disk(setup: Setup, rows: list[PlannedRow], downloads: dict[str, Download]) -> Inspection:
    cache, engine = paths.cache("environments"), _docker(setup)
    needs = {cache: sum(download.disk_bytes for download in set(downloads.values()))}
    if storage := engine.daemon.storage() if engine else cache:
        place = cache if storage.stat().st_dev == cache.stat().st_dev else storage
        needs[place] = needs.get(place, 0) + _images_bytes(setup, rows, downloads)
    free = {place: shutil.disk_usage(place).free for place in needs}
    text = listed(
        f"about {size(needed)} is needed at the peak, and {place} has {size(free[place])} free"
        for place, needed in needs.items()
    )
    if all(free[place] >= MIN_SHARE_OF_THE_ESTIMATE * needs[place] for place in needs):
        return Inspection("disk", "ok", text)
    remedy = (
        "Free some with `torchmatrix clean`, point TORCHMATRIX_CACHE at a larger disk, or choose "
        "fewer rows with --only."
    )
    new = tuple(name for name, download in downloads.items() if not download.is_cached)
    return Inspection("disk", "failed", f"low disk: {text}. {remedy}", new)


def _downloads(downloads: dict[str, Download]) -> Iterator[Inspection]:
    if new := dict.fromkeys(download for download in downloads.values() if not download.is_cached):
        builds = listed((f"{d.release}+{d.build} ({size(d.network_bytes)})" for d in new), 12)
        whys = dict.fromkeys(f", because {download.why}" for download in new if download.why)
        yield Inspection("downloads", "note", f"torch {builds}{''.join(whys)}")


def costs(setup: Setup, rows: list[PlannedRow]) -> list[Inspection]:
    """Says what `rows` will download, and whether the disk holds it. It starts or pulls nothing."""
    downloads = downloads_of(rows)
    return [*_downloads(downloads), _disk(setup, rows, downloads)]


def before_downloads(setup: Setup, rows: list[PlannedRow], for_gpus: bool) -> list[Inspection]:
    """Makes the checks that come before a run. Indexes are asked only for rows not installed."""
    new = {name for name, download in downloads_of(rows).items() if not download.is_cached}
    return [
        *(_gpu_requests(setup, rows) if for_gpus else []),
        *_indexes([row for row in rows if row.name in new]),
        *costs(setup, rows),
    ]


def examine(request: Request) -> Iterator[Inspection]:
    """Makes every check, for the matrix that `request` names."""
    try:
        setup = set_up(request)
    except UsageError:
        raise
    except TorchmatrixError as error:
        yield (driver := _driver(hosts.detect()))
        if driver.outcome != "failed":
            subject = "card" if isinstance(error, UnsuitedCardError) else "engine"
            yield Inspection(subject, "failed", str(error))
        yield Inspection("the rest", "note", "can be checked once that is mended")
        return
    rows = setup.plan.runnable
    try:
        yield from (_driver(setup.engines.host, is_needed=False), *_card(setup), _engine(setup))
        yield from _gpu_requests(setup, rows)
        yield from _indexes([row for row in rows if not row.ready_made])
        yield from costs(setup, rows)
    finally:
        setup.engines.main.close()
