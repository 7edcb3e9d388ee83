"""Builds a project's own Dockerfile, as `docker build` would."""

import os
import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from torchmatrix.basics import progress
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import decode, one_line, printable
from torchmatrix.config.matrix import Row
from torchmatrix.engines.docker_client import Daemon, connect
from torchmatrix.engines.docker_images import BUILD_SILENCE_S, LABEL, REPOSITORY, events
from torchmatrix.install.projects import code_of
from torchmatrix.install.tools import run

_FROM = re.compile(r"(?im)^\s*FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?")
_ARGUMENT = re.compile(r"""(?im)^\s*ARG\s+(\w+)=["']?([^\s"']*)""")


@cache
def _buildkit_command() -> list[str]:
    """The SDK has no BuildKit. A client has it through buildx, or built in before release 23."""
    clients = filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path()))
    for client in dict.fromkeys(clients):
        if not run([client, "buildx", "version"])[0]:
            return [client, "buildx", "build", "--load"]
        if re.match(r"Docker version (19|2[0-2])\.", run([client, "--version"])[1]):
            return [client, "build"]
    return []


def _failure(name: str, cause: str, log: str) -> RowError:
    """Names the step that failed, and the last lines that it printed."""
    log = printable(log)
    if number := next(iter(re.findall(r"(?m)^#(\d+) ERROR", log)), None):
        step = re.findall(rf"(?m)^#{number} (.*)", log)[0]
        lines = re.findall(rf"(?m)^#{number} \d+\.\d+ (.*\S.*)", log)
        cause = " ".join(lines[-2:]) or cause
    else:
        step = next(iter(re.findall(r"(?im)^step \d+/\d+ ?: .*", log)[-1:]), "")
    place = f" at `{one_line(step, 150)}`" if step else ""
    return RowError(f"the build of {name} failed{place}: {one_line(cause, 400)}", log)


@dataclass(frozen=True)
class Build:
    row: Row
    file: Path
    context: Path
    arguments: dict[str, str]

    @classmethod
    def of(cls, row: Row, root: Path) -> "Build":
        code = code_of(row, root)
        given = {k: os.environ.get(k) if v is None else v for k, v in row.build_args.items()}
        arguments = {name: value for name, value in given.items() if value is not None}
        return cls(row, code / (row.dockerfile or ""), code / (row.context or ""), arguments)

    @property
    def base(self) -> str | None:
        """This is the image that the target's stage goes back to."""
        text = decode(self.file.read_bytes())
        values = dict(_ARGUMENT.findall(_FROM.split(text)[0])) | self.arguments
        stages: dict[str, str] = {}
        for written, stage in _FROM.findall(text):
            image = re.sub(
                r"\$\{?(\w+)(?::-([^}]*))?\}?", lambda m: values.get(m[1]) or m[2] or "", written
            )
            stages[stage.lower()] = stages[""] = stages.get(image.lower(), image)
        return stages.get((self.row.target or "").lower())

    def run(self, daemon: Daemon) -> str:
        """Returns the image's id."""
        api = connect().api  # with the user's logins, for the base image
        tag = f"{REPOSITORY}:{content_key(self.file, self.context, self.row.target, self.row.name)}"
        # An engine that was started without a bridge gives a build no other network.
        has_bridge = any(network["Driver"] == "bridge" for network in api.networks())
        network = None if has_bridge else "host"
        with progress.task(f"{self.row.name}: building {self.row.dockerfile}"):
            if not daemon.podman and _buildkit_command():
                self._with_buildkit(tag, network)
            else:
                stream = lambda: api.build(  # noqa: E731
                    str(self.context),
                    tag,
                    dockerfile=str(self.file),
                    target=self.row.target,
                    buildargs=self.arguments,
                    labels={LABEL: "image"},
                    network_mode=network,
                    forcerm=True,
                    rm=True,
                    decode=True,
                    timeout=BUILD_SILENCE_S,
                )
                try:
                    list(events(stream, BUILD_SILENCE_S))
                except RowError as error:
                    raise _failure(self.file.name, str(error), error.output) from None
        return str(api.inspect_image(tag)["Id"])  # type: ignore[no-untyped-call]

    def _with_buildkit(self, tag: str, network: str | None) -> None:
        options = {"file": self.file, "tag": tag, "target": self.row.target, "network": network}
        words = [f"--{name}={value}" for name, value in options.items() if value]
        words += [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        words += [f"--label={LABEL}=image", "--progress=plain", str(self.context)]
        env = {**os.environ, "DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        status, log = run([*_buildkit_command(), *words], env)
        if status:
            errors = re.findall(r"(?im)^(?:error|failed).*", log) or log.strip().splitlines()
            raise _failure(self.file.name, errors[-1] if errors else f"status {status}", log)
