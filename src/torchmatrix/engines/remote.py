"""Reads facts about a remote engine's machine, from inside a container there."""

import re
from collections.abc import Sequence

from torchmatrix.basics.errors import RowError, TorchmatrixError
from torchmatrix.basics.text import one_line
from torchmatrix.config.matrix import Row
from torchmatrix.engines.docker import DockerEngine
from torchmatrix.engines.docker_client import ALL_GPUS
from torchmatrix.facts.advice import with_advice
from torchmatrix.facts.host import Gpu, Host

_MACHINE = """
echo "arch=$(uname -m)"; grep -m1 'model name' /proc/cpuinfo; grep Cpus_allowed: /proc/self/status
grep -H . /sys/devices/system/cpu/cpu*/topology/thread_siblings_list
for card in /sys/bus/pci/devices/*; do echo "pci=$(cat "$card/vendor"),$(cat "$card/class")"; done
"""
# Older drivers do not know `compute_cap`.
_GPUS = """
ask() { nvidia-smi --format=csv,noheader,nounits --query-gpu=uuid,driver_version,memory.total,$1; }
ask name,compute_cap || ask name
"""
_GPU_LINE = re.compile(r"(?m)^(GPU-[\w-]+), ([\d.]+), ([^,]+), (.+?)(?:, (\d+)\.(\d))?$")


def _cores(facts: str) -> int:
    mask = re.search(r"Cpus_allowed:\s*([\da-f,]+)", facts)
    allowed = int(mask[1].replace(",", ""), 16) if mask else 1
    siblings = dict(re.findall(r"cpu(\d+)/topology/thread_siblings_list:(\S+)", facts))
    cpus = [str(cpu) for cpu in range(allowed.bit_length()) if allowed >> cpu & 1]
    return len({siblings.get(cpu, cpu) for cpu in cpus})


def with_gpus(host: Host, facts: str, answer: str) -> Host:
    """`answer` is what nvidia-smi printed, or why it could not be started."""
    found = _GPU_LINE.findall(answer)
    gpus = [
        Gpu(
            uuid=uuid,
            name=name,
            sm=int(major + minor) if major else None,
            memory_bytes=int(memory) * 2**20 if memory.isdigit() else None,
        )
        for uuid, _, memory, name, major, minor in found
    ]
    if not gpus and "pci=0x10de,0x03" in facts:
        return host.but(gpu_fault=with_advice(one_line(answer, 1500)))
    return host.but(gpus=gpus, driver=found[0][1] if found else None)


def host_of(engine: DockerEngine, rows: Sequence[Row]) -> Host:
    info = engine.daemon.info
    # Bases come first, as they are likelier to be small.
    named = [name for name in [*(r.base for r in rows), *(r.image for r in rows)] if name]
    try:
        with engine.reporting():
            image = engine.images.any_of(named)
            facts = engine.shell(image, _MACHINE)
        if not (arch := re.search(r"arch=(\w+)", facts)):
            raise RowError(one_line(facts))
    except RowError as error:
        raise TorchmatrixError(
            with_advice(f"no container can be run on {info['Name']} to read its hardware: {error}")
        ) from None
    try:
        engine.check_gpu(ALL_GPUS, [image])
        answer = engine.shell(image, _GPUS, engine.request_for(ALL_GPUS))
    except RowError as error:
        answer = str(error)
    cpu = re.search(r"model name\s*: (.+)", facts)
    host = Host(
        system=f"Linux {info['KernelVersion']}",
        arch=arch[1],
        cpu=cpu[1].strip() if cpu else arch[1],
        cores=_cores(facts),
        memory_bytes=info["MemTotal"],
    )
    return with_gpus(host, facts, answer)
