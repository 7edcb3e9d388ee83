"""Thin sessions over the CLI. What follows `--` goes to the command."""

import hashlib
import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "tests"]

# nox would otherwise kill its child 0.5 s after Ctrl-C, before the table so far is printed.
CLEAN_UP_S = 60


def install(session: nox.Session, target: str) -> None:
    """Again only when the dependencies may have changed."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # or every start would compile every library
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256(Path("pyproject.toml").read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        session.install("-e", target)
        stamp.write_text(wanted)


def run_for_the_caller(session: nox.Session, *command: str) -> None:
    install(session, ".[slurm,ssh]")
    # `current` is the caller's environment, and not this session's.
    current = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.executable
    try:
        session.run(
            *command,
            *session.posargs,
            env={"TORCHMATRIX_CURRENT": current},
            stderr=None,
            interrupt_timeout=CLEAN_UP_S,
        )
    except nox.command.CommandFailed as failure:
        status = (failure.reason or "").rpartition(" ")[2]
        sys.exit(int(status) if status.isdigit() else 1)  # nox would turn every status into 1


@nox.session
def matrix(session: nox.Session) -> None:
    """Run the comparison in matrix.yaml."""
    run_for_the_caller(session, "torchmatrix", "run")


@nox.session
def check(session: nox.Session) -> None:
    """Tell whether a workload survives an upgrade."""
    run_for_the_caller(session, "torchmatrix", "check")


@nox.session
def images(session: nox.Session) -> None:
    """Build every row's environment."""
    run_for_the_caller(session, "torchmatrix", "build")


@nox.session
def gpu(session: nox.Session) -> None:
    """Try every GPU path on this machine's card, and write one report."""
    run_for_the_caller(session, "python", "-m", "benchmarks.gpu")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Those that need an engine which is not here are skipped, with the reason."""
    install(session, ".[test]")
    session.run(
        "pytest", "-n", "3", "--dist", "loadgroup", *session.posargs, interrupt_timeout=CLEAN_UP_S
    )


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, strict mypy, and the direction of imports."""
    install(session, ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure torchmatrix beside hyperfine, pyperf and the usual Dockerfile."""
    install(session, ".[benchmark]")
    session.run("python", "-m", "benchmarks", *session.posargs, interrupt_timeout=CLEAN_UP_S)
