"""Finds out how a GPU gets into a container, before anything large is downloaded."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from docker.types import DeviceRequest

from torchmatrix.basics.errors import RowError
from torchmatrix.basics.text import listed, one_line
from torchmatrix.engines.docker_client import ALL_GPUS, Daemon
from torchmatrix.facts.advice import regenerate_cdi, with_advice
from torchmatrix.facts.host import Gpu

COMPAT = "/usr/local/cuda/compat"
# Some distributions package nvidia-smi apart from the driver. The device file has to do there.
_LOOK = """
if command -v nvidia-smi >/dev/null; then nvidia-smi -L
elif [ -e /dev/nvidiactl ] || [ -e /dev/dxg ]; then echo "device file"; fi
"""


def groups() -> list[str]:
    """Some systems open the GPU to one group only, and a container drops the user's groups."""
    with contextlib.suppress(OSError):
        group = os.stat("/dev/nvidiactl").st_gid
        return [str(group)] if group and group in os.getgroups() else []
    return []


def masks(daemon: Daemon, variables: dict[str, str]) -> dict[str, str]:
    """Puts an empty folder over the image's own driver library, where the driver check is off.

    The toolkit prefers that library to an older host's, and GeForce cards refuse it. It searches
    the container after its mounts are made, so it then finds nothing.
    """
    if variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() not in ("1", "t", "true"):
        return {}
    return {COMPAT: "notmpcopyup" if daemon.podman else ""}  # Podman would copy the files in


def _spec(daemon: Daemon) -> str:
    """Finds the file that describes NVIDIA's GPUs. A later folder overrides an earlier one."""
    folders = daemon.info.get("CDISpecDirs") or ["/etc/cdi", "/var/run/cdi"]
    for folder in [] if daemon.remote else reversed(folders):
        for file in sorted(Path(folder).glob("*")):
            with contextlib.suppress(OSError):
                if file.suffix in (".yaml", ".json") and b"nvidia.com/gpu" in file.read_bytes():
                    return str(file)
    return f"{folders[0]}/nvidia.yaml"


def find_way(
    daemon: Daemon, gpus: Sequence[Gpu], shell: Callable[[str, DeviceRequest], str]
) -> tuple[DeviceRequest, str]:
    """Finds a request that delivers the GPUs, and a phrase on it. `shell` tries one out."""
    signs = ["UUID: "] if gpus == ALL_GPUS else [gpu.uuid for gpu in gpus]

    def fault_of(request: DeviceRequest) -> str | None:
        try:
            seen = shell(_LOOK, request)
        except RowError as error:
            return str(error).rstrip(". ")
        if all(sign in seen for sign in signs) or seen.strip() == "device file":
            return None
        return f"the container started without it ({one_line(seen) or 'no device, no nvidia-smi'})"

    first, hook = daemon.device_request(gpus), "through the NVIDIA Container Toolkit's hook"
    by_cdi = first["Driver"] == "cdi"
    if not (fault := fault_of(first)):
        return first, "through CDI" if by_cdi else hook
    refused = f"no container can get {listed(gpu.name for gpu in gpus)}"
    if not by_cdi:
        raise RowError(with_advice(f"{refused}: {fault}"))
    spec = _spec(daemon)
    state = "stale or missing" if daemon.podman else "stale"  # Podman lists no devices
    stale = f"The CDI spec {spec} is {state}: {fault}. {regenerate_cdi(spec)}"
    if daemon.podman:
        raise RowError(f"{refused}. {stale}")
    second = daemon.hook_request(gpus)
    if not (fault := fault_of(second)):
        return second, f"{hook}. {stale}"
    raise RowError(f"{refused}. {stale} {with_advice(f'The hook failed too: {fault}')}")
