"""Runs the baseline's recorded operator calls, without the program."""

from ..clock import Clock
from ..replaying import replay


def run(clock: Clock) -> None:
    clock.start()
    clock.stop()
    clock.record.update(replay(f"{clock.job.handed_over}/0"))
