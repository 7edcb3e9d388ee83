"""Reads GPUs through NVML during a first run. What a driver cannot answer is left out."""

import threading
import time
from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

from torchmatrix.facts.host import ask_nvml
from torchmatrix.records.usage import GpuUsage

PERIOD_S = 0.1
# NVML's utilisation is a mean over up to one second, so earlier readings still show the start-up.
SETTLE_S = 1.0
MIN_READINGS = 3
MIN_THROTTLED_SHARE = 0.2
SM_CLOCK = 1
# NVML's reasons for a lower clock, without those that only mean an idle GPU or a chosen clock.
THROTTLES = {
    "its power limit": 0x04,
    "a hardware slowdown": 0x08,
    "heat": 0x20 | 0x40,
    "its power supply": 0x80,
}


class Reading(NamedTuple):
    time: float
    utilisation: float | None
    clock_mhz: float | None
    reasons: int | None


def _mean(values: Iterable[float | None], at_least: int = MIN_READINGS) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) >= at_least else None


def combined(by_card: dict[str, GpuUsage], used: list[str]) -> GpuUsage:
    """Sums up the cards that a workload used. If they are unknown, the busiest free one counts."""
    cards = [by_card[uuid] for uuid in used] or [
        max(by_card.values(), key=lambda card: (not card.other_processes, card.utilisation or 0))
    ]
    return GpuUsage(
        utilisation=_mean((card.utilisation for card in cards), at_least=1),
        clock_mhz=_mean((card.clock_mhz for card in cards), at_least=1),
        most_clock_mhz=_mean((card.most_clock_mhz for card in cards), at_least=1),
        throttled=list(dict.fromkeys(reason for card in cards for reason in card.throttled)),
        other_processes=sum(card.other_processes for card in cards),
    )


class GpuWatch:
    def __init__(self, uuid: str) -> None:
        self.uuid = uuid
        self.handle: Any = None
        self.readings: list[Reading] = []
        self.most_clock_mhz: float | None = None
        self.others = 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self._keep_reading, daemon=True)

    def __enter__(self) -> "GpuWatch":
        ask_nvml("nvmlInit")
        self.handle = ask_nvml("nvmlDeviceGetHandleByUUID", self.uuid)
        if self.handle is not None:
            self.most_clock_mhz = ask_nvml("nvmlDeviceGetMaxClockInfo", self.handle, SM_CLOCK)
            self.others = self._processes()
            self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.handle is not None:
            self.done.set()
            self.thread.join()
            self.others = min(self.others, self._processes())
        ask_nvml("nvmlShutdown")

    def usage(self, clock: tuple[float, float] | None) -> GpuUsage:
        """Uses all readings if there is no `clock`, since a command is timed whole."""
        began, ended = clock or (self.readings[0].time if self.readings else 0, time.time())
        readings = [r for r in self.readings if began + SETTLE_S <= r.time <= ended]
        masks = [reading.reasons for reading in readings if reading.reasons is not None]
        return GpuUsage(
            utilisation=_mean(reading.utilisation for reading in readings),
            clock_mhz=_mean(reading.clock_mhz for reading in readings),
            most_clock_mhz=self.most_clock_mhz,
            throttled=[
                reason
                for reason, bits in THROTTLES.items()
                if (_mean(bool(mask & bits) for mask in masks) or 0) >= MIN_THROTTLED_SHARE
            ],
            other_processes=self.others,
        )

    def _processes(self) -> int:
        return len(ask_nvml("nvmlDeviceGetComputeRunningProcesses", self.handle) or [])

    def _read(self) -> Reading:
        rates = ask_nvml("nvmlDeviceGetUtilizationRates", self.handle)
        reasons = ask_nvml("nvmlDeviceGetCurrentClocksEventReasons", self.handle)
        if reasons is None:  # its name in older drivers
            reasons = ask_nvml("nvmlDeviceGetCurrentClocksThrottleReasons", self.handle)
        clock = ask_nvml("nvmlDeviceGetClockInfo", self.handle, SM_CLOCK)
        return Reading(time.time(), None if rates is None else rates.gpu / 100, clock, reasons)

    def _keep_reading(self) -> None:
        while not self.done.wait(PERIOD_S):
            self.readings.append(self._read())
