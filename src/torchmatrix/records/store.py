"""Reads and writes a run's folder. Whatever stops a run, every complete round can be read back."""

import datetime
import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from pydantic import ValidationError

from torchmatrix.basics import paths
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.hiding import Hider
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import one_line, redact, slug
from torchmatrix.config.builtins import BUILTINS
from torchmatrix.config.kinds import KINDS
from torchmatrix.config.rows import MAX_ROWS
from torchmatrix.records.hidden import marked, without_secrets
from torchmatrix.records.run import FORMAT, Run
from torchmatrix.records.samples import Sample

RESULTS = "results"
MARKER = ".torchmatrix-run"
MAX_BYTES = 500_000_000

# The first release had no `excused`, and gave one of these reasons.
_OLD_EXCUSES = (
    "needs an NVIDIA GPU, and this host has none",
    "it did not run in the earlier run, so it has no lock",
)
PassName = Literal["pilots", "watches", "samples", "profiles"]


@dataclass(frozen=True)
class Stored:
    """Holds all that a run has stored. `samples` has complete rounds only."""

    run: Run
    pilots: list[Sample]
    samples: list[Sample]
    profiles: list[Sample]
    watches: list[Sample] = field(default_factory=list)
    summary: str = field(default="", compare=False)
    """This is the text of summary.json, if the run is finished."""


def complete_rounds(samples: list[Sample]) -> list[Sample]:
    rounds: defaultdict[tuple[str, int], dict[str, Sample]] = defaultdict(dict)
    for sample in samples:
        rounds[sample.workload, sample.round][sample.environment] = sample
    return [s for rows in rounds.values() for s in rows.values() if len(rows) == s.rows_in_round]


def file_name(*names: str) -> str:
    """A name that is unsafe in a path gets a checksum, to keep it apart from its neighbours."""
    return "-".join(n if slug(n) == n else f"{slug(n)}-{content_key(n)[:6]}" for n in names)


def _invalid(place: str, error: ValidationError) -> UsageError:
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"]))
    cause = one_line(f"{field}: {first['msg']}" if field else first["msg"])
    return UsageError(f"{place}: damaged ({cause}). Restore the file from a copy.")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, root: Path) -> "RunFolder":
        return cls(
            root / RESULTS / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
        )

    @classmethod
    def all_in(cls, results: Path) -> list["RunFolder"]:
        """The one that was written last comes last."""
        runs = [file for file in results.glob("*/run.json") if file.is_file()]
        return [cls(file.parent) for file in sorted(runs, key=os.path.getmtime)]

    @classmethod
    def latest(cls, root: Path) -> "RunFolder | None":
        return next(reversed(cls.all_in(root / RESULTS)), None)

    @classmethod
    def named(cls, path: Path | None) -> "RunFolder":
        """Finds a run by its folder or one of its files, or else the latest in results/."""
        if folder := cls(path.parent if path.is_file() else path) if path else cls.latest(Path()):
            return folder
        raise UsageError(f"there is no run in {RESULTS}/. Name a run's folder.")

    @property
    def has_run(self) -> bool:
        return (self.path / "run.json").exists()

    def write(self, name: str, content: str | bytes) -> str:
        file = self._inside(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            file.write_bytes(content)
        else:
            paths.write_whole(file, content)
        return name

    def write_log(self, text: str, *names: str) -> str:
        return self.write(f"logs/{file_name(*names)}.log", redact(text))

    def save(self, run: Run) -> None:
        self.write("run.json", without_secrets(run).model_dump_json(indent=1) + "\n")

    def append(self, name: PassName, sample: Sample) -> None:
        with self._inside(f"{name}.jsonl").open("a", encoding="utf-8") as file:
            file.write(_line(sample))
            file.flush()
            os.fsync(file.fileno())

    def drop_broken_rounds(self) -> Stored:
        """Prepares for appending, and also removes a line that was torn as the run died.

        What has become a secret since is hidden, as it will be in the samples that follow.
        """
        results, hider = self.load(), Hider()
        declared = {n: p for w in results.run.workloads for n, p in w.metrics.items()}
        paths.remove_partial_files(self.path)
        for stage in get_args(PassName):
            if kept := getattr(results, stage):
                kept[:] = [marked(sample, hider, declared) for sample in kept]
                self.write(f"{stage}.jsonl", "".join(map(_line, kept)))
            else:
                (self.path / f"{stage}.jsonl").unlink(missing_ok=True)
        return results

    def read(self, name: str) -> str:
        file = self._inside(name)
        if not os.path.isfile(file) or file.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file}: missing, or not a run's file. Name a folder under results/.")
        return file.read_text(encoding="utf-8-sig", errors="replace")

    def load(self) -> Stored:
        run, samples = self.run(), complete_rounds(self.samples_of("samples"))
        pilots, profiles, watches = map(self.samples_of, ("pilots", "profiles", "watches"))
        return Stored(run, pilots, samples, profiles, watches, self.summary_of(run))

    def summary_of(self, run: Run) -> str:
        is_there = run.finished and (self.path / "summary.json").is_file()
        return self.read("summary.json") if is_there else ""

    def samples_of(self, name: str) -> list[Sample]:
        file = f"{name}.jsonl"
        if not os.path.lexists(self.path / file):
            return []
        lines = self.read(file).rstrip().split("\n")
        samples = []
        for number, line in enumerate(lines, 1):
            try:
                samples += [Sample.model_validate_json(line)] if line.strip() else []
            except ValidationError as error:
                torn = number == len(lines) and error.errors()[0]["type"] == "json_invalid"
                if not torn:
                    raise _invalid(f"{self.path / file}:{number}", error) from None
        return samples

    def _inside(self, name: str) -> Path:
        """A folder from someone else may hold links that lead anywhere."""
        file = self.path / name
        if "\0" in name or not Path(os.path.realpath(file)).is_relative_to(
            os.path.realpath(self.path)
        ):
            raise UsageError(f"{file}: leads out of the run's folder. Remove it.")
        return file

    def run(self) -> Run:
        text, place = self.read("run.json"), str(self.path / "run.json")
        try:
            stored = json.loads(text)["format"]
        except (ValueError, TypeError, KeyError, RecursionError):
            stored = FORMAT  # validation says what is wrong
        if stored != FORMAT:
            raise UsageError(f"{place}: format {stored!r:.20} is unknown. Upgrade torchmatrix.")
        try:
            run = Run.model_validate_json(text)
            if flaw := _flaw(run):
                raise UsageError(f"{place}: damaged ({flaw}). Restore the file from a copy.")
            _check_workloads(run, place)
        except ValidationError as error:
            raise _invalid(place, error) from None
        rows = [row.but(excused=row.excused or row.skip in _OLD_EXCUSES) for row in run.plan.rows]
        return run.but(plan=run.plan.but(rows=rows))


def _flaw(run: Run) -> str | None:
    rows, workloads = [r.name for r in run.plan.rows], [w.name for w in run.workloads]
    if run.plan.baseline not in rows:
        return "its baseline is no row"
    if not 0 <= run.host.memory_bytes < 2**64:
        return "no host has that much memory"
    if any("\0" in path for path in (run.request.root, *(w.project for w in run.workloads))):
        return "a path holds a null character"
    for kind, names in (("rows", rows), ("workloads", workloads)):
        if not 0 < len(names) <= MAX_ROWS + 1:  # --control adds one
            return f"it has {len(names)} {kind}"
        if len(set(names)) < len(names):
            return f"two {kind} have one name"
    return None


def _check_workloads(run: Run, place: str) -> None:
    for workload in run.workloads:
        if workload.kind not in KINDS or not (
            workload.traits.is_users or workload.target in BUILTINS
        ):
            what = "built-in" if workload.kind in KINDS else workload.kind
            raise UsageError(
                f"{place}: there is no {what} `{workload.target}`. Upgrade torchmatrix."
            )
        for row in run.plan.rows:
            workload.params_for(row)  # validates them


def _line(sample: Sample) -> str:
    always = {
        "round": sample.round,
        "status": sample.status,
        "schedule": sample.schedule,
        "seed": sample.seed,
    }
    return (
        json.dumps({**json.loads(sample.model_dump_json(exclude_defaults=True)), **always}) + "\n"
    )
