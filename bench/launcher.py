"""Seeds the workload's process, and hands it to the job's runner."""

from __future__ import annotations

import faulthandler
import importlib
import os
import sys
import traceback

from . import isolation
from .clock import Clock, read_job


def main() -> None:
    job = read_job()
    faulthandler.enable()
    sys.argv = [job.target, *job.args]
    isolation.adapt_this_process(job.watched)
    clock = Clock(job)
    clock.follow_imports()
    try:
        importlib.import_module(f".runners.{job.runner}", __package__).run(clock)
    except Exception as error:
        frames, ours = error.__traceback__, os.path.dirname(__file__)
        while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(ours):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames, file=sys.__stderr__)
        sys.exit(1)
    clock.save()
    if job.reads_files and clock.torch:
        importlib.import_module(".files", __package__).read_ahead()
    clock.hasten_exit()
