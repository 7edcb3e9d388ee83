"""The part of summary.json that says where the time goes, and how others' figures compare."""

from torchmatrix.basics.model import Model


class Diagnosis(Model):
    kind: str
    message: str
    """One sentence, with its evidence and a remedy."""


class Breakdown(Model):
    """From one row's pilot. Each figure is absent where it could not be read."""

    workload: str
    environment: str
    steps_per_s: float | None = None
    items_per_s: float | None = None
    shares: dict[str, float] = {}
    """Of the time: `loading`, `transfer` and `compute`."""
    compile_s: float | None = None
    cpu_mean: float | None = None
    """In cores."""
    cpu_peak: float | None = None
    peak_memory_bytes: float | None = None
    """Resident in the host's memory, over all its processes."""
    peak_gpu_memory_bytes: float | None = None
    reserved_gpu_memory_bytes: float | None = None
    reads_per_s: float | None = None
    """Values read back from the GPU."""
    gpu_utilisation: float | None = None
    """From 0 to 1."""
    gpu_bound: bool | None = None
    """Whether the GPU was the bottleneck. None on the CPU, and where it could not be told."""
    gpu_clock_mhz: float | None = None
    throttled: list[str] = []
    diagnoses: list[Diagnosis] = []


class Sweep(Model):
    """One row against the baseline, over workloads that differ in one parameter."""

    environment: str
    parameter: str
    workloads: list[str]
    values: list[str]
    """The parameter's value in each of `workloads`."""
    message: str
    """Names the point where the winner changes."""


class PublishedRatio(Model):
    workload: str
    environment: str
    source: str
    ratio: float
    """The author's time for this row over that for the baseline."""
    inside: bool | None = None
    """Whether it lies in this run's interval. None where this run has none for these two rows."""
    against: str = ""
    """The row that the ratio is over: the baseline, if the author has a figure for it."""
    ours: float | None = None
    ours_low: float | None = None
    ours_high: float | None = None
    note: str = ""
    """Why `inside` is None."""


class Insights(Model):
    breakdowns: list[Breakdown] = []
    sweeps: list[Sweep] = []
    published: list[PublishedRatio] = []
