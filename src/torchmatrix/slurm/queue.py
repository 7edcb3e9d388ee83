"""Manages one run's Slurm jobs. They share a name, so a later process finds them again."""

import contextlib
import importlib.util
import io
import math
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.basics.errors import TorchmatrixError
from torchmatrix.basics.text import one_line
from torchmatrix.config.settings import Slurm
from torchmatrix.config.slurm import FIXED

_COMMANDS = ("sbatch", "squeue", "scancel", "srun")
_VARIABLE_NAMES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}


class SlurmError(TorchmatrixError):
    """A Slurm command failed."""


def require_slurm() -> None:
    if missing := [name for name in _COMMANDS if not shutil.which(name)]:
        raise TorchmatrixError(
            f"`{missing[0]}` is not on PATH. Run this on the cluster's login node, or remove "
            "`slurm` from the matrix file."
        )
    if not importlib.util.find_spec("submitit"):
        raise TorchmatrixError(
            "`slurm` needs an extra. Install torchmatrix with it, as in `pipx install '.[slurm]'`."
        )


def _drop_overriding_variables(options: Iterable[str]) -> None:
    """sbatch lets its variables win over a script's options. A site's other defaults stay."""
    for option in {*options, *FIXED, "export", "time"}:
        name = _VARIABLE_NAMES.get(option, option.upper().replace("-", "_"))
        os.environ.pop(f"SBATCH_{name}", None)


@dataclass(frozen=True)
class Queue:
    name: str
    folder: Path
    """This holds submitit's files and the jobs' logs."""

    def submit(self, slurm: Slurm, on_gpu: bool, job: Callable[[], None]) -> str:
        import submitit
        from submitit.core.utils import FailedJobError

        options = {**slurm.sbatch_options(on_gpu), "ntasks": "1", "no-requeue": True}
        _drop_overriding_variables(options)
        # `exec`, so that Slurm's signals reach the job and not a shell.
        executor = submitit.SlurmExecutor(self.folder, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            job_name=self.name,
            time=math.ceil(slurm.time / 60),
            stderr_to_stdout=True,
            use_srun=False,  # it would not inherit the CPUs, and submitit's warning would kill it
            wckey=None,  # some clusters refuse submitit's own
            additional_parameters=options,
        )
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # submitit prints what it also raises
                return str(executor.submit(job).job_id)
        except FailedJobError as error:
            raise SlurmError(
                f"Slurm refused the job: {one_line(str(error), 400)}. Check the keys under `slurm`"
                + ("; for nodes without a GPU, set `gpus: 0`." if on_gpu else ".")
            ) from None

    def unfinished(self) -> dict[str, str]:
        """Says why each job waits, if it does. submitit would ask sacct, which needs accounting."""
        lines = self._ask("squeue", "--all", "--noheader", "--format=%i|%t|%r").splitlines()
        jobs = [line.strip().split("|", 2) for line in lines if line.count("|") >= 2]
        return {job: reason if state == "PD" else "" for job, state, reason in jobs}

    def cancel(self) -> None:
        self._ask("scancel")

    def logs(self) -> dict[str, str]:
        """Returns the logs by job, the oldest first."""
        files = sorted(self.folder.glob("*_log.out"), key=lambda file: file.stat().st_mtime)
        return {file.name.partition("_")[0]: file.read_text(errors="replace") for file in files}

    def _ask(self, command: str, *options: str) -> str:
        # Variables such as SQUEUE_PARTITION would hide jobs.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        argv = [command, f"--user={os.getuid()}", f"--name={self.name}", *options]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise SlurmError(f"{command} failed: {one_line(done.stderr)}")
        return done.stdout
