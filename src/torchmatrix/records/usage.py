"""Records how a first run used the machine."""

from typing import Annotated

from pydantic import Field

from torchmatrix.basics.model import Model

Amount = Annotated[float, Field(ge=0, le=1e18)]


class GpuUsage(Model):
    """Holds what NVML said of a first run's cards, with all their other work, on the clock."""

    utilisation: Amount | None = None
    """This is the share of the time in which a kernel ran."""
    clock_mhz: Amount | None = None
    most_clock_mhz: Amount | None = None
    throttled: list[str] = []
    other_processes: int = 0
    """This many processes computed on it both before the first run and after it."""


class Usage(Model):
    """Each figure is absent where it could not be read."""

    peak_resident_bytes: Amount | None = None
    worker_bytes: Amount | None = None
    """This is the peak of what the processes that it started held of their own."""
    processes: int = 0
    escaped: bool = False
    """A process left the workload's group, so stopping the group would miss it."""
    listens: bool = False
    """It listens on a fixed port."""
    one_thread: bool = False
    """Its main thread is known to have done all the work."""
    waiting_share: Amount | None = None
    cpu_mean: Amount | None = None
    """This is counted in cores."""
    cpu_peak: Amount | None = None
    clock: tuple[float, float] | None = None
    """This says when the timed part began and ended, in seconds since 1970."""
    loading_s: Amount | None = None
    """This is also absent where no DataLoader was used."""
    transfer_s: Amount | None = None
    reads: Amount | None = None
    """The host waited this often to read a value back from the GPU."""
    gpu_behind_share: Amount | None = None
    """This share of the steps ended before the GPU had finished the step before."""
    items: Amount | None = None
    """The loaders gave this many."""
    items_per_step: Amount | None = None
    compile_s: Amount | None = None
    gpu: GpuUsage | None = None
