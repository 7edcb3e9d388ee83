"""Says what a breakdown means. Each rule speaks only when the figures that it needs were read."""

from dataclasses import dataclass
from typing import Any

from torchmatrix.analysis.insight_records import Breakdown, Diagnosis
from torchmatrix.basics.text import listed
from torchmatrix.records.usage import GpuUsage

MAX_OF_THE_TIME = 0.5
IDLE_GPU = 0.5
BUSY_GPU = 0.7
SHORT_STEP_S = 0.02
MANY_READS_PER_S = 100
READABLE_S = 1.5


@dataclass(frozen=True)
class Evidence:
    figures: Breakdown
    gpu: GpuUsage
    used_gpu: bool
    params: dict[str, Any]
    """These are only given for a built-in, since what a user's parameters mean is unknown."""
    has_tf32: bool
    pilot_s: float

    def gpu_below(self, share: float) -> bool:
        busy = self.gpu.utilisation
        return self.used_gpu and busy is not None and busy < share


def _loader(seen: Evidence) -> str | None:
    share, busy = seen.figures.shares.get("loading", 0), seen.gpu.utilisation
    # A GPU works on while the host loads, so there the share alone proves nothing.
    if share < MAX_OF_THE_TIME or (seen.used_gpu and not seen.gpu_below(BUSY_GPU)):
        return None
    idle = f" and the GPU is {busy:.0%} busy" if seen.used_gpu else ""
    remedy = {
        None: "transform the data once and index it as tensors, or add DataLoader workers",
        "resident": "use a larger model",
    }.get(seen.params.get("loader"), "use `loader: resident`")
    return (
        f"Bound by the loader: {share:.0%} of the time goes to loading{idle}, so a change in "
        f"torch's or CUDA's kernels can hardly show; {remedy}."
    )


def _small_steps(seen: Evidence) -> str | None:
    rate, shares = seen.figures.steps_per_s, seen.figures.shares
    computes = shares.get("compute", 0) > MAX_OF_THE_TIME
    if not (seen.gpu_below(IDLE_GPU) and computes and rate and 1 / rate < SHORT_STEP_S):
        return None
    return (
        f"Too little work per step for a GPU: a step takes {1000 / rate:.2g} ms and the GPU is "
        f"{seen.gpu.utilisation:.0%} busy; use wider layers or larger batches, or the CPU."
    )


def _synchronisations(seen: Evidence) -> str | None:
    reads = seen.figures.reads_per_s or 0
    if not seen.gpu_below(BUSY_GPU) or reads < MANY_READS_PER_S or _loader(seen):
        return None
    return (
        f"Too many synchronisations: values are read back {reads:.0f} times a second and the GPU "
        f"is {seen.gpu.utilisation:.0%} busy; keep them on the GPU, and call .item() or .cpu() "
        "less often."
    )


def _too_short(seen: Evidence) -> str | None:
    if not (seen.used_gpu and seen.gpu.utilisation is None and seen.pilot_s < READABLE_S):
        return None
    return (
        f"Too short to tell whether the GPU is busy: its first run took {seen.pilot_s:.2g} s, and "
        f"NVML needs about {READABLE_S:g} s; take more steps to get that diagnosis."
    )


def _throttled(seen: Evidence) -> str | None:
    gpu = seen.gpu
    if not gpu.throttled:
        return None
    known = gpu.clock_mhz and gpu.most_clock_mhz
    clocks = f", at {gpu.clock_mhz:.0f} of {gpu.most_clock_mhz:.0f} MHz" if known else ""
    return (
        f"The GPU was throttled by {listed(gpu.throttled)}{clocks}, so times can drift; "
        "cool it, or lock a lower clock with `nvidia-smi --lock-gpu-clocks`."
    )


def _shared(seen: Evidence) -> str | None:
    if not (count := seen.gpu.other_processes):
        return None
    others = "1 other process" if count == 1 else f"{count} other processes"
    return (
        f"The GPU is shared: {others} held it before and after its first run, so times and "
        "utilisation may include other work; free it, or choose another with `device: cuda:N`."
    )


def _no_tf32(seen: Evidence) -> str | None:
    if seen.params.get("precision") != "tf32" or seen.has_tf32:
        return None
    return (
        "`precision: tf32` had no effect: it needs an NVIDIA GPU from Ampere on, so this row "
        "ran in fp32; try `precision: autocast`."
    )


_RULES = {
    "loader": _loader,
    "small-steps": _small_steps,
    "synchronisations": _synchronisations,
    "too-short": _too_short,
    "throttled": _throttled,
    "shared-gpu": _shared,
    "no-tf32": _no_tf32,
}


def diagnose(evidence: Evidence) -> list[Diagnosis]:
    messages = {kind: rule(evidence) for kind, rule in _RULES.items()}
    return [Diagnosis(kind=kind, message=text) for kind, text in messages.items() if text]
