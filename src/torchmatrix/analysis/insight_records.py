"""Defines the part of summary.json on where the time goes, and how others' figures compare."""

from torchmatrix.basics.model import Model


class Diagnosis(Model):
    kind: str
    message: str
    """This is one sentence, with its evidence and a remedy."""


class Breakdown(Model):
    """Holds the figures of one row's first run. Each is absent where it could not be read."""

    workload: str
    environment: str
    steps_per_s: float | None = None
    items_per_s: float | None = None
    shares: dict[str, float] = {}
    """These are the shares of the time for `loading`, `transfer` and `compute`."""
    compile_s: float | None = None
    cpu_mean: float | None = None
    """This is counted in cores."""
    cpu_peak: float | None = None
    peak_memory_bytes: float | None = None
    """This is what was resident in the host's memory, over all its processes."""
    peak_gpu_memory_bytes: float | None = None
    reserved_gpu_memory_bytes: float | None = None
    reads_per_s: float | None = None
    """This counts the values that were read back from the GPU."""
    gpu_utilisation: float | None = None
    """This runs from 0 to 1."""
    gpu_bound: bool | None = None
    """This says whether the GPU was the bottleneck. It is None on the CPU, or if unknown."""
    gpu_clock_mhz: float | None = None
    throttled: list[str] = []
    diagnoses: list[Diagnosis] = []


class Sweep(Model):
    """Compares one row with the baseline, over workloads that differ in one parameter."""

    environment: str
    parameter: str
    workloads: list[str]
    values: list[str]
    """These are the parameter's values, one for each of `workloads`."""
    message: str
    """This names the point where the winner changes."""


class PublishedRatio(Model):
    workload: str
    environment: str
    source: str
    ratio: float
    """This is the author's time for this row over that for the baseline."""
    inside: bool | None = None
    """This says whether it lies in this run's interval. It is None if this run has no interval."""
    against: str = ""
    """The ratio is over this row, which is the baseline if the author has a figure for it."""
    ours: float | None = None
    ours_low: float | None = None
    ours_high: float | None = None
    note: str = ""
    """This says why `inside` is None."""


class Insights(Model):
    breakdowns: list[Breakdown] = []
    sweeps: list[Sweep] = []
    published: list[PublishedRatio] = []
