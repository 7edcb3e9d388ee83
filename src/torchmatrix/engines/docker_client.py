"""Connects to a Docker API, and learns what serves it."""

import contextlib
import os
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import docker
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException
from docker.types import DeviceRequest
from packaging.version import Version
from urllib3.exceptions import HTTPError

from torchmatrix.basics.errors import RowError, TorchmatrixError
from torchmatrix.basics.text import one_line
from torchmatrix.facts.advice import with_advice
from torchmatrix.facts.host import Gpu

# paramiko comes with the extra `ssh`.
_SshError: type[Exception] = (
    import_module("paramiko").SSHException if find_spec("paramiko") else OSError
)
ENGINE_ERRORS = (DockerException, StoreError, _SshError, HTTPError, OSError)
ALL_GPUS = (Gpu(uuid="all", name="a GPU"),)
CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")


class NoDaemonError(TorchmatrixError):
    """Nothing listens on this machine, as opposed to a refusal or a remote engine that is down."""


def cause_of(error: BaseException) -> str:
    return one_line(str(error.explanation if isinstance(error, APIError) else error), 500)


def _share_sessions(api: docker.APIClient) -> None:
    """The SDK keeps an idle SSH session for each of its last nine URLs, and sshd allows ten."""
    adapter: Any = api.get_adapter(api.base_url)
    pool_for = adapter.get_connection
    adapter.get_connection = lambda url, proxies=None: pool_for(api.base_url)


def _require_context() -> None:
    """For a context that it cannot find, the SDK would quietly use this machine's daemon."""
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if not os.environ.get("DOCKER_HOST") and not ContextAPI.get_context(name):
        raise TorchmatrixError(
            f"the Docker context `{name}` cannot be found. Choose one with `docker context use`, "
            "or set DOCKER_HOST."
        )


def connect() -> docker.DockerClient:
    """Connects to DOCKER_HOST, or else to the current context."""
    try:
        _require_context()
        client = docker.from_env()
    except DockerException as error:
        if "Install paramiko" in str(error):
            raise TorchmatrixError(
                "an engine over SSH needs the extra `torchmatrix[ssh]`."
            ) from None
        message = with_advice(f"Docker cannot be reached: {error}")
        # A TCP address fails in other words.
        causes = ("FileNotFoundError", "ConnectionRefusedError")
        absent = any(f"Connection aborted.', {cause}" in message for cause in causes)
        raise (NoDaemonError if absent else TorchmatrixError)(message) from None
    except (*ENGINE_ERRORS, ValueError) as error:
        raise TorchmatrixError(
            f"Docker cannot be reached: {error}. Check DOCKER_HOST and `docker context ls`; "
            "over SSH, check that `ssh` logs in without a question."
        ) from None
    if client.api.base_url.startswith("http+docker://ssh"):
        _share_sessions(client.api)
    return client


@dataclass(frozen=True)
class Daemon:
    info: dict[str, Any]
    podman: str | None = None
    """This is Podman's version, if it is Podman."""
    remote: bool = False
    """It may not see this machine's files or hardware: another machine, or Docker Desktop's VM."""

    @classmethod
    def of(cls, api: docker.APIClient) -> "Daemon":
        info, version = api.info(), api.version()
        is_podman = any("Podman" in part["Name"] for part in version.get("Components") or [])
        on_socket = api.base_url == "http+docker://localhost"
        remote = not on_socket or info.get("Name") != socket.gethostname()
        return cls(info, version["Version"] if is_podman else None, remote)

    def has(self, security_option: str) -> bool:
        return security_option in " ".join(self.info.get("SecurityOptions") or [])

    @property
    def shares_ids(self) -> bool:
        """Tells whether users and groups are the same in a container as here."""
        return not (self.remote or self.has("rootless"))

    @property
    def uses_containerd_store(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    def storage(self) -> Path | None:
        """Returns the folder that holds the images, if this machine can see it."""
        folder = self.info.get("DockerRootDir") or ""
        # A containerd that Docker starts for itself has another socket, and stores under Docker.
        address = (self.info.get("Containerd") or {}).get("Address", "")
        if self.uses_containerd_store and address.endswith("/run/containerd/containerd.sock"):
            folder = "/var/lib/containerd"
            with contextlib.suppress(OSError):
                settings = re.split(r"(?m)^\s*\[", CONTAINERD_CONFIG.read_text())[0]
                if moved := re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", settings):
                    folder = moved[1]
        visible = not self.remote and os.path.isabs(folder) and os.path.exists(folder)
        return Path(folder) if visible else None

    @property
    def bake_peak(self) -> float:
        """Returns the most disk that baking takes, as a multiple of the environment's size."""
        return 3.5 if self.uses_containerd_store else 3.0

    @property
    def bake_kept(self) -> float:
        """Returns the part of `bake_peak` that stays. containerd also keeps a compressed layer."""
        return 1.5 if self.uses_containerd_store else 1.0

    def device_request(self, gpus: Sequence[Gpu]) -> DeviceRequest:
        """Builds the request for these GPUs. It needs ids or a count, or it silently gives none."""
        if self.podman and Version(self.podman.partition("-")[0]) < Version("5.4"):
            raise RowError(
                f"Podman {self.podman} drops GPU requests that come through its Docker API. "
                "Upgrade to 5.4 or later, or use `--engine venv`"
            )
        if self.podman:  # it lists no devices, and drops every request that is not CDI
            return DeviceRequest(driver="cdi", device_ids=["nvidia.com/gpu=all"])
        listed = [device.get("ID", "") for device in self.info.get("DiscoveredDevices") or []]
        for names in ([f"nvidia.com/gpu={gpu.uuid}" for gpu in gpus], ["nvidia.com/gpu=all"]):
            if all(name in listed for name in names):
                return DeviceRequest(driver="cdi", device_ids=names)
        return self._plain_request(gpus)

    def hook_request(self, gpus: Sequence[Gpu]) -> DeviceRequest:
        """From Docker 29.2 a plain request goes to CDI first, so the hook has to be named."""
        release = [int(n) for n in re.findall(r"\d+", self.info.get("ServerVersion", ""))]
        return self._plain_request(gpus, "nvidia.runtime-hook" if release >= [29, 2] else "")

    def _plain_request(self, gpus: Sequence[Gpu], driver: str = "") -> DeviceRequest:
        is_wsl = "microsoft" in self.info.get("KernelVersion", "").lower()  # cannot select a GPU
        if is_wsl or gpus == ALL_GPUS:
            return DeviceRequest(driver=driver, count=-1, capabilities=[["gpu"]])
        uuids = [gpu.uuid for gpu in gpus]
        return DeviceRequest(driver=driver, device_ids=uuids, capabilities=[["gpu"]])
