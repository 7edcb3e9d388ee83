"""Tells which CUDA builds of torch run on a host's cards and driver."""

from collections.abc import Sequence

from packaging.version import Version

from torchmatrix.basics.text import listed
from torchmatrix.config.matrix import Row
from torchmatrix.facts import catalog
from torchmatrix.facts.host import Gpu, Host

_OWN_BUILD = "name an `index`, `image` or `interpreter` that has one"


def _unpublished(row: Row, arch: str) -> str | None:
    processor = catalog.load().processors.get(arch)
    if arch == catalog.X86 or row.ready_made or row.index:
        return None
    if not processor:
        return f"there is no CUDA build of torch for {arch}; {_OWN_BUILD}"
    if row.torch in catalog.load().releases and Version(row.torch) < Version(processor.since):
        known = f"the known CUDA builds on {arch} start with torch {processor.since}"
        return f"{known}; for an older release, {_OWN_BUILD}"
    return None


def misfit(row: Row, gpus: Sequence[Gpu], host: Host) -> str | None:
    """Says why the row's torch cannot run on these cards. What is unconfirmed is tried."""
    if row.wheel == "cpu":
        return "a CPU build of torch cannot use the GPU"
    if not row.torch:
        return None
    if (reason := _unpublished(row, host.arch)) or not row.wheel:
        return reason
    known, series = catalog.load(), catalog.minor(row.torch) + "+"
    oldest = known.drivers.get(row.wheel[2:-1])
    if host.driver and oldest and Version(host.driver) < Version(oldest):
        return f"{row.wheel} needs driver {oldest} or later, and this host has {host.driver}"
    table = known.gpu_code(host.arch)
    code = table.get(series + row.wheel)
    for gpu in gpus:
        if gpu.sm and code and not code.runs_on(gpu.sm):
            fit = [name for name, other in table.items() if other.runs_on(gpu.sm)]
            fit = [name for name in fit if name.startswith(series)] or fit
            remedy = f"try {listed(fit[:2])}" if fit else _OWN_BUILD
            return f"{row.wheel} has no code for {gpu.name} (sm_{gpu.sm}); {remedy}"
    return None


def fitting(row: Row, builds: list[str], gpus: Sequence[Gpu], host: Host) -> str | None:
    """Picks the newest build that the driver fully supports, or else the oldest that runs.

    A driver also runs the later CUDA releases of its major version, but cannot compile their PTX.
    """
    toolkits, branch = catalog.load().toolkits, Version(host.driver or "0").major
    fit = [build for build in builds if not misfit(row.but(wheel=build), gpus, host)]
    fit.sort(key=lambda build: Version(catalog.cuda_of(build)))
    needs = {catalog.wheel_of(cuda): toolkit.driver for cuda, toolkit in toolkits.items()}
    supported = [build for build in fit if needs.get(build, 0) <= branch]
    return supported[-1] if supported else next(iter(fit), None)
