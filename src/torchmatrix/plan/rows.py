"""Plans what will run on this host, and what cannot. It reads no disk and no network."""

import fnmatch
import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from torchmatrix.basics.errors import TorchmatrixError, UsageError
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import listed, suggestion
from torchmatrix.config.matrix import Matrix, Row, Workload
from torchmatrix.config.naming import named, numbered
from torchmatrix.config.rows import is_uncatalogued, wheel_for
from torchmatrix.facts import catalog
from torchmatrix.facts.host import Gpu, Host
from torchmatrix.plan.builds import fitting, misfit

DEFAULT_PYTHON = "3.11"
MAX_DEFAULT_THREADS = 8
NO_GPU = "needs an NVIDIA GPU, and this host has none"
DEFAULT_INDEX = "pypi"
NO_DRIVER_CHECK = "NVIDIA_DISABLE_REQUIRE"
EAGER_TRITON_SINCE = Version("2.13")


class UnsuitedCardError(TorchmatrixError):
    """The card and its driver leave nothing to compare."""


class PlannedRow(Row):
    """Describes a row with nothing left to choose."""

    builds: list[str] = []
    """Its torch may come from these, the best first. Each is a build's name, or DEFAULT_INDEX."""
    compiler: bool = False
    spare_bases: list[str] = []
    """These are tried in order, if the catalog's base image has been deleted."""
    declared: list[str] = []
    """These name the file's rows that this one stands for."""
    skip: str | None = None
    excused: bool = False
    """It is skipped as its matrix expects, so `run` can still exit with 0."""
    multi_gpu: bool = False
    """It gets all the cards of its `device`. Built-ins need only the first."""
    why_this_build: str | None = None
    """This says why the build that it would usually get cannot run here."""

    def gpus_on(self, host: Host) -> list[Gpu]:
        return host.gpus_for(self.device)[: None if self.multi_gpu else 1]


class Plan(Model):
    engine: str
    rows: list[PlannedRow]
    baseline: str
    notes: list[str] = []
    wants_cuda: list[str] = []
    """These rows were declared with a CUDA version or device, whether or not they get it."""

    @property
    def baseline_row(self) -> PlannedRow:
        return next(row for row in self.rows if row.name == self.baseline)

    @property
    def runnable(self) -> list[PlannedRow]:
        return [row for row in self.rows if not row.skip]


class Choices(Model):
    only: list[str] = []
    as_declared: bool = False
    control: bool = False


def _as_it_will_run(row: Row, host: Host, engine: str, as_declared: bool) -> Row:
    """Drops the keys that have no effect here, such as `cuda` for a row on the CPU."""
    on_cpu = row.device == "cpu" or (row.device == "auto" and not host.gpus)
    if row.ready_made:
        return row
    if on_cpu and not as_declared:
        row = row.but(cuda=None, wheel="cpu" if row.wheel == "cpu" else None)
    if engine == "venv" and (host.gpus or row.device != "cuda"):
        row = row.but(cuda=None, wheel=row.torch and wheel_for(row), base=None)
    return row


def _fold(matrix: Matrix, host: Host, engine: str, as_declared: bool) -> list[PlannedRow]:
    """Merges the rows that would be the same on this host, and names them anew."""
    groups: list[tuple[Row, list[Row]]] = []
    by_content: dict[str, list[Row]] = {}
    for declared in matrix.rows:
        row = _as_it_will_run(declared, host, engine, as_declared)
        content = row.model_dump_json(exclude={"name", "given_name", "origin"})
        members = by_content.get(content, [])
        labels = {(other.cuda, other.wheel, other.base) for other in members}
        if members and (declared.cuda, declared.wheel, declared.base) not in labels:
            members.append(declared)
        else:  # a row that was written twice is a deliberate twin
            groups.append((row, [declared]))
            by_content.setdefault(content, groups[-1][1])
    rows = []
    for row, members in groups:
        claims_cuda = row != members[0] and re.search(r"(?i)cu(da|\d)|gpu", row.given_name or "")
        keys = dict(row.but(given_name=None) if len(members) > 1 or claims_cuda else row)
        rows.append(PlannedRow(**keys, declared=[member.name for member in members]))
    return [row.but(name=other.name) for row, other in zip(rows, named(list(rows)), strict=True)]


def _builds(row: Row, wheel: str | None) -> list[str]:
    release = catalog.load().releases.get(row.torch or "")
    if not row.torch or row.ready_made:
        return []
    if not wheel:
        may_be_small = row.device == "cpu" and row.usual_build != ""
        return ["cpu", DEFAULT_INDEX] if may_be_small else [DEFAULT_INDEX]
    return [wheel, DEFAULT_INDEX] if release and release.pypi == wheel else [wheel]


def _bases(row: Row) -> list[str]:
    """Lists the base images to try, best first, as NVIDIA deletes old tags."""
    plain = f"python:{row.python}-slim"
    if not row.cuda:
        return [plain]
    versions = [row.cuda]
    if row.cuda == catalog.minor(row.cuda):
        listed_patch = catalog.load().toolkits[row.cuda].base.split(":")[1].split("-")[0]
        versions = [listed_patch, *(f"{row.cuda}.{patch}" for patch in (3, 2, 1, 0))]
    tags = [
        f"nvidia/cuda:{version}-base-ubuntu{ubuntu}"
        for version in dict.fromkeys(versions)
        for ubuntu in ("22.04", "24.04", "20.04")
    ]
    # On a plain base, only the wheel can make the row's `cuda` true.
    return [*tags, plain] if row.torch and wheel_for(row) == catalog.wheel_of(row.cuda) else tags


def _needs_compiler(row: Row, workloads: list[Workload]) -> bool:
    may_compile = any(not w.builtin or w.params_for(row).get("compile") for w in workloads)
    if row.device == "cpu" or not row.torch:
        return may_compile and bool(row.torch or row.locked or row.device != "cpu")
    return may_compile or row.torch == "nightly" or Version(row.torch) >= EAGER_TRITON_SINCE


def _base_outruns_driver(row: Row, host: Host) -> bool:
    """Tells whether the base image asks for a newer driver than the host's and the wheel's."""
    toolkit = catalog.load().toolkits.get(catalog.minor(row.cuda or ""))
    if not (toolkit and host.driver and row.device != "cpu"):
        return False
    oldest = catalog.load().drivers.get((row.cuda or "").partition(".")[0], "0")
    is_served = row.torch or Version(host.driver) >= Version(oldest)  # `obstacle` checks a wheel
    return bool(is_served) and Version(host.driver).major < toolkit.driver


def _needed_gpus(row: PlannedRow, host: Host) -> list[Gpu]:
    """Of the cards that are merely visible, a later one may be an old one for the screen."""
    return row.gpus_on(host)[: 1 if row.device == "cuda" else None]


def _with_default_build(row: PlannedRow, release: catalog.Release, host: Host) -> PlannedRow:
    """Takes the project's build, or else PyPI's, unless that cannot run here and another can."""
    builds, gpus = release.builds or [], _needed_gpus(row, host)
    row = row.but(wheel=row.usual_build if row.usual_build in builds else release.pypi)
    if (reason := misfit(row, gpus, host)) and (other := fitting(row, builds, gpus, host)):
        return row.but(wheel=other, why_this_build=reason.partition(";")[0])
    return row


def _resolve(row: PlannedRow, matrix: Matrix, host: Host, engine: str) -> PlannedRow:
    if row.device == "auto":
        row = row.but(device="cuda" if host.gpus and row.wheel != "cpu" else "cpu")
    # One core stays free for the runner and the rest of the machine.
    default_threads = max(1, min(host.cores - 1, MAX_DEFAULT_THREADS))
    row = row.but(threads=row.threads or default_threads)
    row = row.but(multi_gpu=row.device != "cpu" and not all(w.builtin for w in matrix.workloads))
    if row.ready_made:
        return row
    release = catalog.load().releases.get(row.torch or "")
    wheel = wheel_for(row) if row.torch else None
    if not wheel and release and row.device != "cpu" and not row.index:
        row = _with_default_build(row, release, host)
        wheel = row.wheel
    python = release.nearest_python(DEFAULT_PYTHON) if release else DEFAULT_PYTHON
    row = row.but(python=row.python or python, wheel=wheel, builds=_builds(row, wheel))
    if engine == "venv":
        return row
    base, *spares = [row.base] if row.base else _bases(row)
    if engine == "docker" and _base_outruns_driver(row, host):
        row = row.but(env={NO_DRIVER_CHECK: "true", **row.env})
    return row.but(base=base, spare_bases=spares, compiler=_needs_compiler(row, matrix.workloads))


def obstacle(row: PlannedRow, host: Host, engine: str) -> str | None:
    if row.image and engine == "venv":
        return "`image` needs a container engine"
    if row.dockerfile and engine != "docker":
        return f"only Docker or Podman can build {row.dockerfile}"
    if row.unresolved:
        return row.unresolved
    if row.device == "cpu":
        return None
    if not host.gpus:
        return NO_GPU
    if not row.gpus_on(host):
        return f"there is no {row.device}: this host has {len(host.gpus)} GPU(s)"
    return misfit(row, _needed_gpus(row, host), host)


def _cautions(rows: list[PlannedRow], host: Host) -> Iterator[str]:
    for row in rows:
        if row.torch and not row.ready_made and is_uncatalogued(row.torch):
            yield f"torch {row.torch} is not in the catalog, so it is tried as it is written."
        if row.why_this_build:
            yield f"{row.name} takes the {row.wheel} build of torch: {row.why_this_build}."
        if len(row.declared) > 1:
            why = "CUDA cannot matter on the CPU" if row.device == "cpu" else "uv has no base image"
            yield f"{listed(row.declared)} run as one row, {row.name}: {why}."
    switched = [r for r in rows if r.env.get(NO_DRIVER_CHECK) == "true" and not r.skip]
    if unchecked := [row.name for row in switched if _base_outruns_driver(row, host)]:
        yield (
            f"{listed(unchecked)}: the base image asks for a newer driver than {host.driver}, "
            "which the wheel does not need. The image's check is switched off, and its "
            "compatibility library is hidden, so every row uses the host's driver."
        )


def _planned(matrix: Matrix, host: Host, engine: str, as_declared: bool) -> list[PlannedRow]:
    rows = [_resolve(row, matrix, host, engine) for row in _fold(matrix, host, engine, as_declared)]
    rows = [row.but(skip=obstacle(row, host, engine)) for row in rows]
    # A matrix may hold GPU rows beside CPU rows, and is still worth running without a GPU.
    expects = matrix.fallback or not host.gpus
    return [
        r.but(excused=bool(r.skip and expects and r.device != "cpu" and not r.unresolved))
        for r in rows
    ]


def _stepping_in(
    rows: list[PlannedRow], matrix: Matrix, host: Host, engine: str
) -> list[PlannedRow]:
    """Lists the rows of `fallback` that can run, if the GPU leaves no comparison without them."""
    working = sum(not row.skip for row in rows)
    if not (matrix.fallback and host.gpus) or working >= min(2, len(rows)):
        return []
    spares = _planned(matrix.but(rows=matrix.fallback), host, engine, as_declared=False)
    spares = [row for row in spares if not row.skip and row.name not in {r.name for r in rows}]
    if working + len(spares) < 2:
        first = next(row for row in rows if row.skip)
        raise UnsuitedCardError(
            f"fewer than two rows can run on {host.gpus[0].name}. {first.name}: {first.skip}. "
            "Update the driver, name rows that suit the card, or pass `--device cpu`."
        )
    return spares


def _chosen(rows: list[PlannedRow], baseline: str, globs: Sequence[str]) -> list[PlannedRow]:
    names = {name for row in rows for name in (row.name, *row.declared)}
    wanted = {baseline}
    for glob in globs:
        if not (matched := fnmatch.filter(names, glob) or names & {glob}):
            raise UsageError(f"--only {glob} matches no row. {suggestion(glob, names)}")
        wanted.update(matched)
    return [row for row in rows if not globs or wanted & {row.name, *row.declared}]


def make_plan(matrix: Matrix, host: Host, engine: str, choices: Choices | None = None) -> Plan:
    choices = choices or Choices()
    if host.gpu_fault and any(row.device != "cpu" for row in matrix.rows):
        raise TorchmatrixError(
            f"this host has an NVIDIA GPU that cannot be used ({host.gpu_fault}). "
            "Check `nvidia-smi`, or pass `--device cpu` to leave the GPU out."
        )
    rows = _planned(matrix, host, engine, choices.as_declared)
    spares = _stepping_in(rows, matrix, host, engine)
    baseline = next(row for row in rows if matrix.baseline in row.declared)
    rows = _chosen(rows + spares, baseline.name, choices.only)
    notes = list(matrix.notes)
    if spares := [row for row in rows if row in spares]:
        names = listed(row.name for row in spares)
        notes.append(f"This GPU runs too few of the rows, so those of `fallback` step in: {names}.")
    if baseline.skip and (others := [row for row in spares + rows if not row.skip]):
        notes.append(
            f"The baseline {baseline.name} cannot run here, so {others[0].name} stands in."
        )
        baseline = others[0]
    notes += _cautions(rows, host)
    if engine == "venv" and any(row.base for row in matrix.rows):
        notes.append("`base` is not used, because uv environments run on the host's own system.")
    if choices.control:
        name = numbered([*(row.name for row in rows), f"{baseline.name}-control"])[-1]
        rows.append(baseline.but(name=name, declared=[]))
    wants_cuda = {
        row.name
        for row in matrix.rows + matrix.fallback
        if row.device.startswith("cuda")
        or (row.device == "auto" and (row.cuda or row.wheel) and row.wheel != "cpu")
    }
    return Plan(
        engine=engine,
        rows=rows,
        baseline=baseline.name,
        notes=list(dict.fromkeys(notes)),
        wants_cuda=[row.name for row in rows if wants_cuda.intersection(row.declared)],
    )
