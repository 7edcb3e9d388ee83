"""Makes a whole run: it freezes the inputs, prepares the rows, measures, and summarises."""

import contextlib
import datetime
import importlib.metadata
import os
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.analysis.summarise import is_settled, summarise
from torchmatrix.analysis.summary import Summary
from torchmatrix.basics import git, hiding, locking, paths, progress, project
from torchmatrix.basics.errors import TorchmatrixError, UsageError
from torchmatrix.basics.locking import cache_in_use
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import one_line
from torchmatrix.engines.base import Pins
from torchmatrix.install.projects import code_of
from torchmatrix.measure.passes import Passes
from torchmatrix.measure.rounds import Settled
from torchmatrix.measure.run_writer import RunWriter
from torchmatrix.measure.sampler import Contender, Inputs
from torchmatrix.measure.supervisors import OutOfTimeError
from torchmatrix.measure.time_limit import TimeLimit
from torchmatrix.measure.workload_runner import WorkloadRunner
from torchmatrix.records.hidden import secrets_of, without_credentials
from torchmatrix.records.run import OUTPUT, RowRecord, Run
from torchmatrix.records.store import MARKER, RunFolder, Stored, file_name
from torchmatrix.report.files import write_all
from torchmatrix.slurm.cluster import Cluster
from torchmatrix.slurm.queue import require_slurm
from torchmatrix.workflow.inputs import Frozen, freeze, with_data
from torchmatrix.workflow.prepare import prepare_rows
from torchmatrix.workflow.replay import differing_secrets
from torchmatrix.workflow.resume import require_unchanged
from torchmatrix.workflow.setup import Setup

_MAY_NAME_AN_INDEX = (".txt", ".in", ".toml", ".lock", ".conf", ".cfg", ".ini", ".yaml", ".yml")
MAX_SEARCHED_CHARACTERS = 5_000_000


@dataclass
class Outcome:
    setup: Setup
    folder: RunFolder
    results: Stored
    summary: Summary
    stopped_by: BaseException | None = None
    """This ended it early. The summary still holds every complete round."""
    cached: dict[str, list[Path]] = field(default_factory=dict)
    """Each row occupies these folders in the cache."""


def _sweep_scratch() -> None:
    """While no run uses the cache, every scratch folder is one that a killed run left."""
    with contextlib.suppress(UsageError), cache_in_use(shared=False):
        for folder in paths.cache("scratch").iterdir():
            if folder.name != "logs":  # of `build`
                shutil.rmtree(folder, ignore_errors=True)


def _commit(setup: Setup) -> str | None:
    has_code = any(workload.traits.is_users for workload in setup.workloads)
    is_one_folder = not any(
        row.project and not row.ref and code_of(row, setup.root) != setup.root.resolve()
        for row in setup.plan.rows
    )
    commit = git.commit_of(setup.root, "HEAD") if has_code and is_one_folder else None
    return commit and commit + "+" * git.has_edits(setup.root)


def _hashes(root: Path, plain: dict[str, str], stored: dict[str, str]) -> dict[str, str]:
    """The plain hash of a file that names an index would confirm a guess at its password."""
    found = dict(plain)
    for name, key in plain.items():
        if name.endswith(_MAY_NAME_AN_INDEX) and key not in (OUTPUT, stored.get(name)):
            with contextlib.suppress(OSError, ValueError), (root / name).open() as file:
                text = file.read(MAX_SEARCHED_CHARACTERS)
                if not file.read(1) and (hidden := hiding.redact_urls(text)) != text:
                    found[name] = content_key(hidden)
    return found


def _new_run(setup: Setup, folder: RunFolder, reproduce: str, frozen: Frozen) -> Run:
    return Run(
        version=importlib.metadata.version("torchmatrix"),
        started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        request=setup.request.but(
            root=os.path.relpath(setup.root.resolve(), folder.path.resolve())
        ),
        reproduce=reproduce,
        host=setup.engines.host,
        settings=setup.settings,
        plan=setup.plan,
        workloads=setup.workloads,
        branch=setup.branch,
        hashes=_hashes(setup.root, frozen.hashes, folder.run().hashes if folder.has_run else {}),
        digests=project.digest(paths.shipped("bench") / "digests.py"),
        commit=_commit(setup),
        differing_secrets=differing_secrets(setup.plan.runnable),
        file_notes=list(dict.fromkeys(frozen.notes)),
        sequential=setup.settings.repeats == "auto",
    )


def _with_lock(folder: RunFolder, name: str, record: RowRecord, pins: Pins) -> RowRecord:
    file = f"locks/{file_name(name)}.txt"
    lock = None if pins.lock is None else folder.write(file, without_credentials(pins.lock))
    return record.but(lock=lock, pulled=pins.pulled)


def _open_writer(setup: Setup, folder: RunFolder, run: Run) -> RunWriter:
    if folder.has_run:
        require_unchanged(folder.load().run, run)
        return RunWriter(folder, folder.drop_broken_rounds())
    # An earlier run's locks are stored at once, so that --resume cannot resolve them anew.
    pinned = {name: _with_lock(folder, name, RowRecord(), p) for name, p in setup.pins.items()}
    run = run.but(environments=pinned)
    folder.save(run)
    return RunWriter(folder, Stored(run, [], [], []))


def _go_on(writer: RunWriter, run: Run) -> None:
    """Runs only once nothing can refuse it, so a refused resume leaves a finished run finished."""
    stored = writer.run
    # Choosing the number of rounds after seeing some of them is a repeated look too.
    looked = bool(writer.results.samples) and stored.settings.repeats != run.settings.repeats
    writer.update(
        writer.run.but(
            plan=run.plan,
            workloads=run.workloads,  # the stored ones have their secrets hidden
            request=run.request,
            branch=run.branch,
            digests=run.digests,
            hashes={**{n: key for n, key in run.hashes.items() if key == OUTPUT}, **stored.hashes},
            settings=run.settings,
            sequential=stored.sequential or run.sequential or looked,
            out_of_time_s=None,
            finished=False,
        )
    )


def _prepare(setup: Setup, writer: RunWriter) -> list[Contender]:
    stored = writer.run
    failed = {name for name, record in stored.environments.items() if record.failure}
    # A row cannot join rounds that have begun without it.
    rows = [
        row for row in setup.plan.runnable if not (row.name in failed and writer.results.samples)
    ]
    is_timing = any(map(stored.is_timed, stored.workloads))
    with locking.device("CPU", shared=True) if is_timing else contextlib.nullcontext():
        prepared = prepare_rows(setup, rows)
    for name, row in prepared.items():
        if row.record.failure and any(p.environment == name for p in writer.results.pilots):
            raise TorchmatrixError(
                f"{name} worked before, and cannot be prepared now: {row.record.failure.message}"
            )
    records = {**stored.environments, **{name: row.record for name, row in prepared.items()}}
    require_unchanged(stored, stored.but(environments=records))
    for name, row in prepared.items():
        if failure := row.record.failure:
            progress.say(f"{name} failed: {one_line(failure.message, 100)}")
            log = writer.folder.write_log(row.log, name, "build")
            records[name] = row.record.but(failure=failure.but(log=log))
        elif not row.record.probe and name in stored.environments:  # a Slurm job's probe stays
            records[name] = row.record.but(probe=stored.environments[name].probe)
        if name in stored.environments:  # a pinned base says nothing of how it was chosen
            records[name] = records[name].but(
                notes=stored.environments[name].notes or row.record.notes
            )
        pins = row.contender.environment if row.contender else setup.pins.get(name, Pins())
        records[name] = _with_lock(writer.folder, name, records[name], pins)
    writer.update(writer.run.but(environments=records))
    return [row.contender for row in prepared.values() if row.contender]


def _measure(
    contenders: list[Contender],
    inputs: dict[str, Inputs],
    writer: RunWriter,
    settled: Settled,
    deadline: float | None,
) -> None:
    run = writer.run
    if run.settings.slurm:
        Cluster(run.settings.slurm, contenders, inputs, writer, settled).run()
        return
    limit_s = max(1, deadline - time.monotonic()) if deadline else run.settings.max_time
    shared = TimeLimit(limit_s) if limit_s else None
    for place, workload in enumerate(run.workloads):
        passes = Passes(workload, inputs[workload.name], run.settings, run.is_gated)
        runner, limit = WorkloadRunner(passes, contenders, writer), shared or TimeLimit()
        try:
            if run.is_gated:
                runner.check(settled, limit, 1 / (len(run.workloads) - place) if shared else 1)
            else:
                runner.compare(settled)
        except OutOfTimeError:
            writer.update(writer.run.but(out_of_time_s=limit.total_s))
        finally:
            passes.supervisors.close()


def _claim(folder: RunFolder, resume: bool) -> contextlib.AbstractContextManager[None]:
    if folder.has_run and not resume:
        raise UsageError(
            f"{folder.path} holds a run. Pass --resume to go on with it, or name another --out."
        )
    if folder.path.exists() and not folder.path.is_dir():
        raise UsageError(f"--out {folder.path} is a file. Name a folder.")
    if (
        folder.path.exists()
        and any(folder.path.iterdir())
        and not ((folder.path / MARKER).exists() or folder.has_run)
    ):
        raise UsageError(f"--out {folder.path} has other files in it. Name a new or empty folder.")
    folder.path.mkdir(parents=True, exist_ok=True)
    return locking.hold(folder.path / MARKER, str(folder.path), wait=False)


def execute(
    setup: Setup,
    folder: RunFolder,
    reproduce: str,
    resume: bool = False,
    settled: Settled = is_settled,
    deadline: float | None = None,
) -> Outcome:
    if setup.settings.slurm:
        require_slurm()
    stopped_by: BaseException | None = None
    contenders: list[Contender] = []
    with contextlib.ExitStack() as stack:
        stack.callback(setup.engines.main.close)
        stack.enter_context(_claim(folder, resume))
        _sweep_scratch()
        stack.enter_context(cache_in_use())
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(dir=paths.cache("scratch"), ignore_cleanup_errors=True)
        )
        frozen = freeze(setup, Path(scratch))
        run = _new_run(setup, folder, reproduce, frozen)
        hiding.MEMORY.secrets.update(secrets_of(run))
        writer = _open_writer(setup, folder, run)
        try:
            inputs = with_data(setup, frozen.inputs)
            contenders = _prepare(setup, writer)
            _go_on(writer, run)
            if contenders:
                _measure(contenders, inputs, writer, settled, deadline)
            writer.update(writer.run.but(finished=True))
        except (KeyboardInterrupt, TorchmatrixError, OSError) as error:
            stopped_by = error
        results = folder.load()
        summary = summarise(results)
        try:
            write_all(folder, summary, results)
        except OSError as error:
            stopped_by = stopped_by or error
    cached = {contender.row.name: contender.environment.folders for contender in contenders}
    return Outcome(setup, folder, results, summary, stopped_by, cached)
