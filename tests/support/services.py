"""A private Podman service and a one-node Slurm cluster, and small images for the engines."""

import io
import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

from support import free_port, need, wait_until
from support.docker_daemon import BASE, Daemon

# Rows with torch get a compiler unless the base has one, and apt would need the network.
HAS_COMPILER = "RUN ln -s /bin/false /usr/local/bin/g++"
QUICK_SIF = {"APPTAINER_MKSQUASHFS_ARGS": "-noD -noF"}  # compressing takes most of a conversion


def derive(client, tag, *instructions):
    """An image built on BASE. By its id, so that no registry is ever asked for it."""
    lines = [f"FROM {client.images.get(BASE).id}", *instructions]
    dockerfile = io.BytesIO("\n".join(lines).encode())
    client.images.build(fileobj=dockerfile, tag=tag, network_mode="host", forcerm=True)
    return tag


def publish_tiny(client, registry, name):
    """Puts an image with one unique file on the registry, and nowhere else."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(os.urandom(8).hex()))
    repository = f"{registry.address}/{name}"
    client.api.import_image_from_data(data.getvalue(), repository=repository, tag="1")
    client.api.push(repository, "1")
    client.api.remove_image(f"{repository}:1")
    return f"{repository}:1"


def _start(command, log, env):
    with log.open("a") as file:
        return subprocess.Popen(
            command, stdout=file, stderr=file, env={**os.environ, **env}, start_new_session=True
        )


class Podman(Daemon):
    def __init__(self, base_archive):
        need(shutil.which("podman") and os.geteuid() == 0, "podman and root")
        self.folder = Path(tempfile.mkdtemp(prefix="tmp"))  # a socket's path has to be short
        self.host = f"unix://{self.folder}/podman.sock"
        config = self.folder / "containers.conf"
        config.write_text('[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]')
        command = ["podman", *(f"--{n}={self.folder / n}" for n in ("root", "runroot", "tmpdir"))]
        command += ["--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file"]
        command += ["system", "service", "--time=0", self.host]
        self.process = _start(command, self.folder / "log", {"CONTAINERS_CONF": str(config)})
        self.client = wait_until(self._connect, "podman")
        self.client.api.import_image(str(base_archive), repository=BASE)  # it ignores `tag`


_SLURM_CONF = """
ClusterName=test
SlurmctldHost={name}(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
PropagateResourceLimits=NONE
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
GresTypes=gpu
NodeName=node1 NodeHostname={name} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=node1 Default=YES State=UP
PartitionName=closed Nodes=node1 State=DOWN
"""


class Slurm:
    """`variables` lead Slurm's commands to it. Its one GPU exists only in Slurm's books."""

    def __init__(self):
        found = all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch")))
        need(found and os.geteuid() == 0, "Slurm, munge and root")
        name = socket.gethostname().partition(".")[0]
        # Slurm listens on the address of the machine's name.
        need(socket.gethostbyname(name) == "127.0.0.1", f"{name} to resolve to 127.0.0.1")
        self.folder = folder = Path(tempfile.mkdtemp(prefix="tms"))
        folder.chmod(0o755)
        ports = {"controller": free_port(), "node": free_port()}
        (folder / "slurm.conf").write_text(_SLURM_CONF.format(name=name, folder=folder, **ports))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = [
            "munged",
            "--foreground",
            *(f"--{o}={folder}/munge.{n}" for o, n in files.items()),
        ]
        self.processes = [_start(munged, folder / "log", {})]
        wait_until((folder / "munge.sock").exists, "munged")
        for daemon in ("slurmctld", "slurmd"):
            self.processes.append(_start([daemon, "-D"], folder / "log", self.variables))
        wait_until(self._is_idle, "the node")

    def _is_idle(self):
        assert all(p.poll() is None for p in self.processes), (self.folder / "log").read_text()
        return self.ask("sinfo", "--noheader", "--partition=main", "--format=%t") == ["idle"]

    def ask(self, *command):
        env = {**os.environ, **self.variables}
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self.ask("squeue", "--all", "--noheader", "--format=%i", f"--states={states}")

    def cancel_all(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
            wait_until(lambda: not self.jobs(), "the last jobs")
        return jobs

    def close(self):
        self.cancel_all()
        for process in reversed(self.processes):
            process.terminate()
            process.wait(60)
        shutil.rmtree(self.folder, ignore_errors=True)
