"""Records a check's findings as known."""

import os
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.analysis.gate import as_written, lasting_key
from torchmatrix.analysis.summary import Finding, Summary
from torchmatrix.basics import project
from torchmatrix.basics.errors import UsageError
from torchmatrix.config import accepted
from torchmatrix.config.accepted import AcceptanceSpec
from torchmatrix.records.run import Run
from torchmatrix.records.store import RunFolder
from torchmatrix.workflow.replay import stored_root


@dataclass(frozen=True)
class Failing:
    workload: str
    finding: Finding
    sizes: dict[str, float]
    """Where several rows have it, these are the largest."""

    def entry(self, reason: str) -> AcceptanceSpec:
        if not as_written(reason):
            raise UsageError('the reason is empty. Say why, as in --reason "a known fix in Adam".')
        return AcceptanceSpec(
            reason=as_written(reason, 2000),
            finding=as_written(self.finding.message),
            workload=self.workload,
            kind=self.finding.kind,
            key=lasting_key(self.finding.kind, self.finding.key),
            sizes=self.sizes,
        )


def failing(summary: Summary) -> dict[str, Failing]:
    """Returns the failing findings by their ids."""
    found: dict[str, Failing] = {}
    for result in summary.candidates if summary.verdict else []:
        for finding in (finding for finding in result.all_findings if finding.fails):
            sizes = found.setdefault(finding.id, Failing(result.workload, finding, {})).sizes
            for name, size in finding.sizes.items():
                name = as_written(name)
                sizes[name] = max(sizes.get(name, 0), float(f"{size.value:.4g}"))
    return found


def _root(folder: RunFolder, run: Run) -> Path:
    """Finds where the check had its project, unless the run has been moved here, as from CI."""
    stored = stored_root(folder, run)
    present = [os.path.exists(stored / name) for name in run.hashes if "." in name]
    is_there = 2 * sum(present) > len(present) or (not present and stored == Path())
    return stored if is_there else Path(os.path.relpath(project.root_of(Path.cwd())))


def record(folder: RunFolder, run: Run, entries: list[AcceptanceSpec]) -> Path:
    return accepted.add(_root(folder, run), entries)
