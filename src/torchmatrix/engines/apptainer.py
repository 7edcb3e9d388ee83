"""Runs rows in Apptainer, without a daemon or root. Environments are mounted into the image."""

import contextlib
import csv
import functools
import io
import os
import shutil
import tempfile
from pathlib import Path

from torchmatrix.basics import paths
from torchmatrix.basics.errors import RowError, TorchmatrixError
from torchmatrix.basics.text import one_line
from torchmatrix.engines import apptainer_images, containers, model_caches
from torchmatrix.engines.base import Environment, Launch, Pins, Pipe
from torchmatrix.engines.process import ProcessPipe
from torchmatrix.plan.rows import PlannedRow


def _mount(source: Path, target: str, *options: str) -> str:
    """Apptainer reads this as CSV, so unlike --bind it takes any character in a path."""
    line = io.StringIO()
    fields = ["type=bind", f"source={source}", f"destination={target}", *options]
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def exec_options(launch: Launch, mounts: dict[str, Path], home: Path, tmp: Path) -> list[str]:
    models = model_caches.mounts(launch.key) if launch.network else []
    variables = containers.user_variables() | (model_caches.variables(launch.key) if models else {})
    return [
        "--containall",  # none of the host's variables, folders or processes
        "--no-eval",
        "--no-mount=tmp",  # its own /tmp is 64 MiB of memory
        "--pwd=/",
        *(["--no-privs"] if os.getuid() == 0 else []),
        *(["--nv"] if launch.gpus else []),
        f"--home={home}:{containers.HOME}",
        *(f"--env={k}={v}" for k, v in variables.items() if k != "HOME"),
        _mount(tmp, "/tmp"),
        *(_mount(own.source, own.target, *["ro"] * own.read_only) for own in models),
        *(_mount(source, target, "ro") for target, source in mounts.items()),
    ]


class ApptainerPipe(ProcessPipe):
    def __init__(
        self, image: str, argv: list[str], launch: Launch, mounts: dict[str, Path], home: Path
    ) -> None:
        # In TMPDIR, which on a cluster is the node's own disk.
        self.tmp = tempfile.TemporaryDirectory(prefix="torchmatrix-", ignore_cleanup_errors=True)
        home.mkdir(exist_ok=True)
        options = exec_options(launch, mounts, home, Path(self.tmp.name))
        command = ["apptainer", "--silent", "exec", *options, str(apptainer_images.file_of(image))]
        super().__init__([*command, *argv], apptainer_images.own_variables())

    def close(self) -> None:
        super().close()
        self.tmp.cleanup()


class ApptainerEngine:
    name = "apptainer"

    def __init__(self, root: Path) -> None:
        if not shutil.which("apptainer"):
            raise TorchmatrixError(
                "`apptainer` is not on PATH. Install it, load its module, or use `--engine venv`."
            )
        self.root = root

    def prepare(self, row: PlannedRow, pins: Pins) -> Environment:
        obtain = functools.partial(apptainer_images.obtain, root=self.root)
        base, pulled, notes = containers.obtain_base(row, pins, obtain)
        shell = functools.partial(self.shell, base)
        if row.image:
            own = Environment(engine=self.name, key=base, image=base, pulled=pulled)
            return containers.with_overlay(own, row, self.root, pins, shell)
        fitted = containers.fit(row, self.root, pins, base, shell)
        image = apptainer_images.with_compiler(base, row.name) if fitted.needs_compiler else base
        return fitted.mounted(self.name, image).but(pulled=pulled, notes=notes)

    def locate(self, name: str, path: Path) -> str:
        return containers.place_of(name)

    def start(self, environment: Environment, launch: Launch) -> Pipe:
        inputs = {self.locate(name, path): path for name, path in launch.inputs.items()}
        return ApptainerPipe(
            environment.image or "",
            containers.supervisor_argv(environment),
            launch,
            {**environment.mounts, **inputs},
            paths.cache("homes") / environment.key,
        )

    def shell(self, image: str, script: str) -> str:
        home = paths.cache("homes") / image
        pipe = ApptainerPipe(image, ["/bin/sh", "-c", script], Launch({}), {}, home)
        with contextlib.closing(pipe):
            output = containers.read_all(pipe)
        if pipe.process.returncode:
            raise RowError(f"Apptainer cannot start the image: {one_line(output[-400:])}", output)
        return output

    def close(self) -> None:
        pass
