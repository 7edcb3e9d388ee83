"""Runs a module of workloads/."""

import importlib

from ..clock import Clock
from .steps import run_generator


def run(clock: Clock) -> None:
    run_generator(clock, importlib.import_module(f"..workloads.{clock.job.target}", __package__))
