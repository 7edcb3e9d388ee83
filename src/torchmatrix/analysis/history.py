"""A project's runs, one after another."""

import contextlib
import datetime
from pathlib import Path

from pydantic import ValidationError

from torchmatrix.analysis.summarise import summarise
from torchmatrix.analysis.summary import Summary
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.model import Model
from torchmatrix.records.store import RunFolder


class PastRun(Model):
    folder: str
    started: datetime.datetime
    summary: Summary


class History(Model):
    runs: list[PastRun]
    """The oldest first."""
    unread: list[str]
    """Why a folder is left out."""


def _summary_of(folder: RunFolder) -> Summary:
    """As it was given at the time, which also saves reading a year of samples."""
    with contextlib.suppress(OSError, UsageError, ValidationError):
        run, written = (folder.path / name for name in ("run.json", "summary.json"))
        if written.stat().st_mtime >= run.stat().st_mtime:
            return Summary.model_validate_json(folder.read(written.name))
    return summarise(folder.load())


def history_in(results: Path) -> History:
    runs, unread = [], []
    for folder in RunFolder.all_in(results):
        try:
            started = datetime.datetime.fromisoformat(folder.run().started)
            started = started if started.tzinfo else started.astimezone()
            runs.append(
                PastRun(folder=folder.path.name, started=started, summary=_summary_of(folder))
            )
        except (UsageError, ValueError) as error:
            unread.append(f"{folder.path.name} is left out: {error}")
    if not runs:
        raise UsageError(
            " ".join([*unread, f"there is no run in {results}. Name a folder of runs."])
        )
    return History(runs=sorted(runs, key=lambda run: run.started), unread=unread)
