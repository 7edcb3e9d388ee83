"""Reads facts about the machine that runs the workloads."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil
import pynvml as nvml

from torchmatrix.basics import paths
from torchmatrix.basics.model import Model
from torchmatrix.facts.advice import with_advice

MAX_DRIVER_WAIT_S = 60
WSL_LIBRARIES = "usr/lib/wsl/lib"
_REINSTALL = "Reinstall the NVIDIA driver if a reboot does not help"
_IN_WINDOWS = "Update the NVIDIA driver in Windows, then run `wsl --update` and `wsl --shutdown`"


class Gpu(Model):
    uuid: str
    name: str
    sm: int | None = None
    memory_bytes: int | None = None


class Host(Model):
    system: str = ""
    arch: str = "x86_64"
    cpu: str = ""
    cores: int = 1
    """This counts the physical cores that may be used."""
    memory_bytes: int = 0
    memory_limit_bytes: int | None = None
    """This is the smaller limit of a Slurm job or a container that the run is in."""
    gpus: list[Gpu] = []
    """A program that the user starts sees these, in this order, which is CUDA's."""
    driver: str | None = None
    gpu_fault: str | None = None
    """This says why a GPU that is present cannot be used."""

    def hardware(self) -> dict[str, str]:
        """Returns what has to stay the same for timings to belong to one run."""
        return {
            "CPU": f"{self.cpu} ({self.arch})",
            "cores": str(self.cores),
            "memory": f"{self.memory_bytes / 2**30:.0f} GiB",
            "GPU": ", ".join(gpu.name for gpu in self.gpus) or "none",
            "driver": self.driver or "none",
        }

    def gpus_for(self, device: str) -> list[Gpu]:
        """Lists the cards that `device` names. There are none for the CPU, or if one is missing."""
        if device == "cuda":
            return self.gpus
        indices = [int(index) for index in re.findall(r"\d+", device)]
        return [self.gpus[n] for n in indices] if all(n < len(self.gpus) for n in indices) else []

    def gpu_for(self, device: str) -> Gpu | None:
        """Returns the first of those cards, where a program works unless it chooses another."""
        return next(iter(self.gpus_for(device)), None)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cpu_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _cores() -> int:
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({_read(Path(siblings.format(cpu))) or cpu for cpu in os.sched_getaffinity(0)})


def _card_on_pci(root: Path) -> bool:
    return any(
        _read(card / "vendor") == "0x10de" and _read(card / "class").startswith("0x03")
        for card in (root / "sys/bus/pci/devices").glob("*")
    )


def _card_in_windows(root: Path) -> bool:
    """WSL2 shows any maker's card as /dev/dxg, but only NVIDIA's driver puts NVML beside it."""
    return all(os.path.exists(root / p) for p in ("dev/dxg", f"{WSL_LIBRARIES}/libnvidia-ml.so.1"))


def ask_nvml(query: str, *args: object) -> Any:
    """Calls an NVML function. Returns None if it is missing, fails or gives undecodable text."""
    try:
        return getattr(nvml, query)(*args)
    except (nvml.NVMLError, AttributeError, UnicodeDecodeError):
        return None


def _gpu(handle: Any) -> Gpu:
    capability = ask_nvml("nvmlDeviceGetCudaComputeCapability", handle)
    memory = ask_nvml("nvmlDeviceGetMemoryInfo", handle)
    return Gpu(
        uuid=nvml.nvmlDeviceGetUUID(handle),  # not optional: a row is given its GPU by it
        name=ask_nvml("nvmlDeviceGetName", handle) or "NVIDIA GPU",
        sm=10 * capability[0] + capability[1] if capability else None,
        memory_bytes=memory.total if memory else None,
    )


def _driver() -> str | None:
    version = ask_nvml("nvmlSystemGetDriverVersion") or ""
    return version if re.fullmatch(r"[0-9]+(\.[0-9]+)*", version) else None


def _usable_gpus() -> list[Gpu]:
    gpus = []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            gpus.append(_gpu(nvml.nvmlDeviceGetHandleByIndex(index)))
        except nvml.NVMLError as error:
            # The count includes GPUs that a scheduler has given to others.
            if error.value != nvml.NVML_ERROR_NO_PERMISSION:
                raise
    return gpus


def _visible(gpus: list[Gpu], chosen: str) -> list[Gpu]:
    """Picks the GPUs that CUDA_VISIBLE_DEVICES names. As in CUDA, an unknown name ends the list."""
    visible: list[Gpu] = []
    for name in map(str.strip, chosen.split(",")):
        named = [g for n, g in enumerate(gpus) if name == str(n) or g.uuid.startswith(name or "?")]
        if name.startswith("MIG-"):  # a slice of a GPU, which has no index
            named = [_gpu(nvml.nvmlDeviceGetHandleByUUID(name))]
        if not named:
            break
        visible.append(named[0])
    return visible


def _as_cuda_shows(gpus: list[Gpu]) -> list[Gpu]:
    """CUDA puts the card first that it guesses to be fastest, and only it can say which that is.

    It is asked in another process, since one that has opened the driver cannot fork safely.
    """
    argv = [sys.executable, "-I", str(paths.shipped("bench")), "cuda_devices"]
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=MAX_DRIVER_WAIT_S)
    except subprocess.TimeoutExpired:
        return []
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    return [by_uuid[uuid] for uuid in done.stdout.split() if uuid in by_uuid]


def _fault(error: Any, root: Path) -> str | None:
    """Describes an NVML error and its remedy. Returns None if there is just no NVIDIA card."""
    in_windows = _card_in_windows(root)
    absent = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
    if error.value in absent and not (in_windows or _card_on_pci(root)):
        return None
    if error.value == nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH and not in_windows:
        return with_advice("NVML: driver/library version mismatch")
    try:
        cause = str(error)
    except UnicodeDecodeError:  # the driver words the codes that the bindings do not know
        cause = f"error {error.value}"
    if error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND and in_windows:
        return f"NVML: {cause}. Add /{WSL_LIBRARIES} to LD_LIBRARY_PATH"
    if error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        return f"NVML: {cause}. Install the NVIDIA driver, or give this container the GPU"
    return f"NVML: {cause}. {_IN_WINDOWS if in_windows else _REINSTALL}"


def _with_gpus(host: Host, root: Path) -> Host:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen in ("", "-1", "NoDevFiles"):  # the last is how Slurm says none
        return host
    in_windows = _card_in_windows(root)
    try:
        nvml.nvmlInit()
        present = _usable_gpus()
        gpus = present if chosen is None else _visible(present, chosen)
        if len(present) > 1 and "MIG-" not in (chosen or ""):
            gpus = _as_cuda_shows(present) or gpus
        host = host.but(gpus=gpus, driver=_driver())
    except nvml.NVMLError as error:
        return host.but(gpu_fault=_fault(error, root))
    except UnicodeDecodeError:
        remedy = _IN_WINDOWS if in_windows else _REINSTALL
        return host.but(gpu_fault=f"NVML: a GPU's UUID does not decode. {remedy}")
    finally:
        ask_nvml("nvmlShutdown")
    if present and not gpus:
        return host.but(gpu_fault=f"CUDA_VISIBLE_DEVICES={chosen} names none of its GPUs")
    if not present and (in_windows or _card_on_pci(root)):
        remedy = _IN_WINDOWS if in_windows else "Ask the scheduler or the container engine for one"
        return host.but(gpu_fault=f"NVML lists no GPU that this process may use. {remedy}")
    return host


def memory_limit(membership: str, groups: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Returns the lowest memory limit of a process's cgroups (v1 or v2) and their parents."""
    files = {"": "{}/memory.max", "memory": "memory/{}/memory.limit_in_bytes"}
    limits = []
    for line in membership.splitlines():
        _, controller, path = line.split(":", 2)
        if controller in files:
            own = Path(path.lstrip("/"))
            limits += [_read(groups / files[controller].format(g)) for g in (own, *own.parents)]
    return min(map(int, filter(str.isdigit, limits)), default=None)


def detect(root: Path = Path("/")) -> Host:
    """`root` is where to look for signs of a card that NVML cannot reach."""
    total = psutil.virtual_memory().total
    limit = memory_limit(_read(Path("/proc/self/cgroup")))
    host = Host(
        system=f"{platform.system()} {platform.release()}",
        arch=platform.machine(),
        cpu=_cpu_name(),
        cores=_cores(),
        memory_bytes=total,
        memory_limit_bytes=limit if limit and limit < total else None,
    )
    return _with_gpus(host, root)
