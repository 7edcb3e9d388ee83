"""Reads a project's runs, and puts them in order of time."""

import datetime
from pathlib import Path

from torchmatrix.analysis.summarise import as_given, summarise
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
    """The oldest comes first."""
    unread: list[str]
    """These say why a folder is left out."""


def history_in(results: Path) -> History:
    runs, unread = [], []
    for folder in RunFolder.all_in(results):
        try:
            started = datetime.datetime.fromisoformat((run := folder.run()).started)
            started = started if started.tzinfo else started.astimezone()
            # The stored summary saves reading a year of samples.
            summary = as_given(folder.summary_of(run)) or summarise(folder.load())
            runs.append(PastRun(folder=folder.path.name, started=started, summary=summary))
        except (UsageError, ValueError) as error:
            unread.append(f"{folder.path.name} is left out: {error}")
    if not runs:
        raise UsageError(
            " ".join([*unread, f"there is no run in {results}. Name a folder of runs."])
        )
    return History(runs=sorted(runs, key=lambda run: run.started), unread=unread)
