"""Tells whether a row that was given a GPU did its work there."""

from typing import Literal

from torchmatrix.records.samples import Sample
from torchmatrix.records.usage import GpuUsage, Usage

Doubt = Literal["unused", "unconfirmed"]

IN_WORDS: dict[Doubt, str] = {
    "unused": "CUDA: the workload never used the GPU (say `device: cpu` if it should not)",
    "unconfirmed": "CUDA: use of the GPU could not be confirmed",
}
# NVML reads the whole card, and a desktop alone keeps it some percent busy.
MIN_UTILISATION = 0.2


def doubt(device: str, pilot: Sample | None) -> Doubt | None:
    if device == "cpu" or not pilot or pilot.failure or pilot.used_gpu:
        return None
    usage = pilot.usage or Usage()
    card = usage.gpu or GpuUsage()
    busy = (card.utilisation or 0) >= MIN_UTILISATION and not card.other_processes
    if pilot.imported_torch and usage.processes <= 1:  # then torch saw all of its own work
        return "unconfirmed" if busy else "unused"
    return None if busy else "unconfirmed"
