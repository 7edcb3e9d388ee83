"""Chooses the engine that runs the rows, and makes the plan that follows from it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.basics.errors import UsageError
from torchmatrix.config.matrix import Matrix, Row
from torchmatrix.config.settings import Settings
from torchmatrix.engines.base import Engine
from torchmatrix.engines.venv import VenvEngine
from torchmatrix.facts import host as hosts
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import Choices, Plan, make_plan


@dataclass(frozen=True)
class Engines:
    """An `interpreter` or `conda` row runs on the host's own system, whatever runs the others."""

    main: Engine
    local: Engine
    host: Host
    """The rounds will run on this host."""
    note: str | None = None
    """This says where, if that is not this machine, or why `auto` chose no containers."""
    fell_back: bool = False

    def for_row(self, row: Row) -> Engine:
        return self.local if row.is_on_the_host else self.main


def _open_docker(root: Path, settings: Settings, rows: Sequence[Row]) -> Engines:
    from torchmatrix.engines import remote
    from torchmatrix.engines.docker import DockerEngine

    if settings.slurm:
        raise UsageError(
            "Slurm jobs cannot use Docker, whose images stay on one machine. "
            "Set `engine` to apptainer or venv."
        )
    engine = DockerEngine(root, settings.install)
    if not engine.daemon.remote:
        return Engines(engine, VenvEngine(root), hosts.detect())
    machine = engine.daemon.info["Name"]
    if stays := next((row for row in rows if row.is_on_the_host), None):
        raise UsageError(
            f"{stays.name} would run on this machine and the containers on {machine}, so their "
            "times cannot be compared. Remove that row, or use `--engine venv`."
        )
    note = f"The engine is remote: the rows run on {machine}, on a copy of their inputs."
    return Engines(engine, VenvEngine(root), remote.host_of(engine, rows), note)


def open_engines(name: str, root: Path, settings: Settings, rows: Sequence[Row] = ()) -> Engines:
    if name == "docker":
        return _open_docker(root, settings, rows)
    main: Engine = VenvEngine(root)
    if name == "apptainer":
        from torchmatrix.engines.apptainer import ApptainerEngine

        main = ApptainerEngine(root)
    if not settings.slurm:
        return Engines(main, VenvEngine(root), hosts.detect())
    note = "The rounds run in Slurm jobs. Each job checks the rows against its own node."
    return Engines(main, VenvEngine(root), settings.slurm.node(), note)


def choose(matrix: Matrix, choices: Choices) -> tuple[Engines, Plan]:
    def planned(name: str, why_not_containers: str | None = None) -> tuple[Engines, Plan]:
        engines = open_engines(name, matrix.root, matrix.settings, matrix.rows)
        plan = make_plan(matrix, engines.host, name, choices)
        if why_not_containers:
            why = f"{why_not_containers}, so all rows run in uv environments, not in containers."
            note = " ".join(filter(None, [engines.note, why]))
            engines = replace(engines, note=note, fell_back=True)
        return engines, plan.but(notes=[*filter(None, [engines.note]), *plan.notes])

    if matrix.settings.engine != "auto":
        return planned(matrix.settings.engine)
    # Beside an interpreter, a container would be one more difference between the rows.
    names_an_image = any(row.has_an_image or row.base for row in matrix.rows)
    if any(row.is_on_the_host for row in matrix.rows) and not names_an_image:
        return planned("venv")
    if matrix.settings.slurm:
        found = shutil.which("apptainer")
        return planned("apptainer") if found else planned("venv", "Apptainer is not on PATH")

    from torchmatrix.engines.docker import DockerEngine
    from torchmatrix.engines.docker_client import NoDaemonError

    try:
        engines, plan = planned("docker")
    except NoDaemonError:
        return planned("venv", "No Docker daemon is running")
    assert isinstance(engines.main, DockerEngine)
    # Falling back from a remote engine would time another machine than the one that was named.
    bases = [] if engines.main.daemon.remote else [row.base for row in plan.runnable if row.base]
    if missing := next(filter(engines.main.out_of_reach, dict.fromkeys(bases)), None):
        return planned("venv", f"The registry of {missing} is out of reach")
    return engines, plan
