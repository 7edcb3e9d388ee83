"""Keeps a baseline's first run and its controls for later checks. No time is kept.

An entry is found by all that goes into the run, and holds while the files that it read are
unchanged. reuse.py says when it may stand in for a run.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchmatrix.basics import paths, project
from torchmatrix.basics.model import Model, content_key
from torchmatrix.config import accepted, pyproject
from torchmatrix.measure import stamps
from torchmatrix.measure.passes import Passes
from torchmatrix.measure.sampler import Contender, job_for
from torchmatrix.records.run import Cut, Run
from torchmatrix.records.samples import Phases, Sample

MAX_ENTRIES = 50
MAX_READ_BYTES, MAX_READ_FILES = 1_000_000, 1000


class CachedBaseline(Model):
    cut: Cut | None
    read: stamps.Stamps
    first: Sample
    log: str
    controls: list[Sample] = []


def _timeless(sample: Sample) -> Sample:
    phases = sample.phases and Phases(
        **sample.phases.model_dump(include={"kind", "is_cut", "count", "late_growth_bytes"}),
        late_steps=sample.phases.late_steps,
        steps_in_a_sample=0,
        first_step_s=0,
    )
    tests = {name: test.but(seconds=0) for name, test in sample.tests.items()}
    return sample.but(
        seconds=None,
        clock_s=None,
        startup_s=0,
        parts={},
        phases=phases,
        tests=tests,
        is_cached=True,
    )


def _contents(top: Path | None, is_a_copy: bool = False) -> Iterator[tuple[str, object]]:
    """Yields a mark for each file. Data that is large or many files is known by size and date."""
    files = (Path(at, name) for at, _, names in os.walk(top) for name in names) if top else ()
    if len(first := sorted(itertools.islice(files, stamps.MAX_PATHS))) == stamps.MAX_PATHS:
        yield "too many files to vouch for", os.urandom(8).hex()
        return
    for file in first or filter(None, [top]):
        if top and file.is_file() and "__pycache__" not in file.parts:
            status = file.stat()
            is_read = is_a_copy or (status.st_size < MAX_READ_BYTES and len(first) < MAX_READ_FILES)
            mark = project.digest(file) if is_read else (status.st_size, status.st_mtime_ns)
            yield str(file.relative_to(top)), mark


@dataclass
class BaselineCache:
    passes: Passes
    baseline: Contender
    run: Run

    @cached_property
    def _file(self) -> Path:
        passes, row = self.passes, self.baseline.row
        inputs, settings = passes.inputs, passes.settings
        code = inputs.projects.get(row.name, inputs.project)
        ours = {self.run.request.file, accepted.FILE} - {pyproject.FILE}  # they name the candidates
        parts = [
            vars(job_for(passes.workload, row, settings.seed, 0)),
            passes.workload.metrics,
            passes.observed.instruments,
            settings.max_time,
            self.baseline.environment.key,
            self.run.environments[row.name].probe,
            self.run.host.cpu,
            stamps.of_variables(self.baseline.variables),
            [mark for mark in _contents(code, is_a_copy=True) if mark[0] not in ours],
            [
                list(_contents(top))
                for top in (inputs.bench, inputs.ignored, *inputs.mounts.values())
            ],
        ]
        return paths.cache("baselines") / f"{content_key(parts)}.json"

    def load(self) -> CachedBaseline | None:
        with contextlib.suppress(OSError, ValueError):
            entry = CachedBaseline.model_validate_json(self._file.read_bytes())
            if stamps.hold(entry.read):
                names = {
                    "workload": self.passes.workload.name,
                    "environment": self.baseline.row.name,
                }
                first, *controls = (
                    s.model_copy(update=names) for s in (entry.first, *entry.controls)
                )
                return entry.but(first=first, controls=controls)
        return None

    def store(self, entry: CachedBaseline) -> None:
        entry = entry.but(first=_timeless(entry.first), controls=[*map(_timeless, entry.controls)])
        with contextlib.suppress(OSError, ValueError):  # a check does not depend on its cache
            paths.write_whole(self._file, entry.model_dump_json(exclude_defaults=True))
            for old in sorted(self._file.parent.glob("*.json"), key=os.path.getmtime)[
                :-MAX_ENTRIES
            ]:
                old.unlink()
