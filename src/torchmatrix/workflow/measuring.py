"""`run`, `check` and `explain`, from what was asked for to their outcome."""

from pathlib import Path

from torchmatrix.basics.errors import UsageError
from torchmatrix.records.store import RESULTS, RunFolder
from torchmatrix.workflow.asked import Asked
from torchmatrix.workflow.requests import request_for
from torchmatrix.workflow.resume import resume_setup
from torchmatrix.workflow.run import Outcome, execute
from torchmatrix.workflow.setup import set_up


def measure(asked: Asked, reproduce: str, out: Path | None, resume: bool) -> Outcome:
    request = request_for(asked)
    beside = asked.config.parent if asked.config else Path()
    in_results = RunFolder.latest if resume else RunFolder.new
    if not (folder := RunFolder(out) if out else in_results(beside)):
        raise UsageError(f"there is no run to resume in {beside / RESULTS}. Name one with --out.")
    if resume and folder.has_run:
        named_matrix = bool(asked.config or asked.candidates)
        setup = resume_setup(folder, folder.load().run, request, named_matrix)
    else:
        setup = set_up(request)
    return execute(setup, folder, reproduce, resume)
