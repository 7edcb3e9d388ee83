"""Instruments watch a workload from inside its process. Each module names one INSTRUMENT."""

from __future__ import annotations

from typing import Any, Mapping

from ..clock import Clock


class Instrument:
    """It is made before the workload runs. Override the moments that you need."""

    def __init__(self, clock: Clock, options: Any) -> None:
        self.clock, self.options = clock, options

    def attach(self, torch: Any) -> None:
        """The workload has just imported torch."""

    def start(self) -> None:
        """The clock starts."""

    def step(self, values: dict[str, Any]) -> None:
        """A `steps` generator has yielded these values."""

    def event(self, stream: str) -> None:
        """The instrument `computation` has seen one more event."""

    def stop(self) -> Mapping[str, object]:
        """The clock has stopped. Returns fields for the sample, as JSON values."""
        return {}
