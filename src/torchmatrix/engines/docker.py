"""Runs rows in Docker, through its SDK. Podman serves the same API."""

import contextlib
import functools
import os
import re
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
from docker.errors import APIError
from docker.types import DeviceRequest, LogConfig, Mount

from torchmatrix.basics import progress
from torchmatrix.basics.errors import RowError, TorchmatrixError
from torchmatrix.basics.text import size
from torchmatrix.engines import archive, containers, docker_gpu, dockerfiles, model_caches
from torchmatrix.engines.base import Environment, Launch, Pins, Pipe
from torchmatrix.engines.docker_client import ENGINE_ERRORS, Daemon, cause_of, connect
from torchmatrix.engines.docker_images import LABEL, Images
from torchmatrix.facts.advice import is_out_of_reach
from torchmatrix.facts.host import Gpu
from torchmatrix.plan.rows import PlannedRow

OWNER_LABEL = f"{LABEL}.owner"


class ContainerPipe:
    """Wraps the attach socket. Output comes in frames, each behind eight bytes with its length."""

    def __init__(self, engine: "DockerEngine", container: str) -> None:
        self.engine = engine
        self.container = container
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self.attached: Any = engine.api.attach_socket(container, streams)
        self.socket: socket.socket = getattr(self.attached, "_sock", self.attached)
        self.frames = b""

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the next `receive` says what happened
            self.socket.sendall(data)

    def receive(self, timeout: float) -> bytes:
        self.socket.settimeout(timeout)
        while True:
            if len(self.frames) >= 8:
                end = 8 + struct.unpack_from(">I", self.frames, 4)[0]
                if len(self.frames) >= end:
                    data, self.frames = self.frames[8:end], self.frames[end:]
                    if data:
                        return data
                    continue
            try:
                data = self.socket.recv(1 << 16)
            except (ConnectionError, TimeoutError) as error:
                if self.engine.daemon.remote:  # the network's fault, and no crash of the row
                    raise TorchmatrixError(
                        f"the connection to the engine was lost ({error}). `--resume` goes on."
                    ) from None
                if isinstance(error, TimeoutError):
                    raise
                data = b""
            if not data:
                self.engine.require_alive()
                return b""
            self.frames += data

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
            self.socket.close()
        self.engine.remove(self.container)


class DockerEngine:
    def __init__(self, root: Path, install: str) -> None:
        self.root = root
        client = connect()
        self.api = client.api
        self.images = Images(client)
        with self.reporting():
            self.daemon = Daemon.of(self.api)
        self.name = "podman" if self.daemon.podman else "docker"
        self.install = "bake" if self.daemon.remote else install
        self.requests: dict[tuple[Gpu, ...], DeviceRequest] = {}
        self.owner = f"{socket.gethostname()}:{os.getpid()}"
        self.copies: dict[Path, str] = {}
        self.copying = threading.Lock()
        self.close()

    def out_of_reach(self, name: str) -> bool:
        """Tells whether an image is neither here nor on a registry that answers."""
        try:
            if not self.images.inspect(name):
                self.api.inspect_distribution(name)  # type: ignore[no-untyped-call]
        except ENGINE_ERRORS as error:
            return is_out_of_reach(cause_of(error)) or "timed out" in str(error)
        return False

    def check_gpu(self, gpus: Sequence[Gpu], bases: list[str]) -> str:
        """Says how the GPUs reach a container, or raises RowError. Later ones do the same.

        It uses one of `bases` that is here already, or else pulls the first that it can.
        """
        with self.reporting():
            image = self.images.any_of(bases)
        shell = functools.partial(self.shell, image)
        self.requests[tuple(gpus)], phrase = docker_gpu.find_way(self.daemon, gpus, shell)
        return phrase

    def request_for(self, gpus: Sequence[Gpu]) -> DeviceRequest:
        return self.requests.get(tuple(gpus)) or self.daemon.device_request(gpus)

    def prepare(self, row: PlannedRow, pins: Pins) -> Environment:
        with self.reporting():
            if row.dockerfile:
                return self._built(row, pins)
            base, pulled, notes = containers.obtain_base(row, pins, self.images.obtain)
            shell = functools.partial(self.shell, base)
            if row.image:
                own = self._ready_made(base, pulled)
                return containers.with_overlay(own, row, self.root, pins, shell)
            fitted = containers.fit(row, self.root, pins, base, shell)
            image = self.images.with_compiler(base, row.name) if fitted.needs_compiler else base
            # Baked or mounted, the key is the same, so that a run resumes after `build`.
            mounted = fitted.mounted(self.name, image).but(pulled=pulled, notes=notes)
            baked = self._baked(image, fitted, row.name)
            return mounted.but(image=baked, mounts={}) if baked else mounted

    def _built(self, row: PlannedRow, pins: Pins) -> Environment:
        """A run that goes on keeps its image, since another build may give other packages."""
        build = dockerfiles.Build.of(row, self.root)
        is_kept = pins.pulled and self.images.has(pins.pulled)
        image = pins.pulled if pins.pulled and is_kept else build.run(self.daemon)
        return self._ready_made(image, image).but(built_on=build.base)

    def _ready_made(self, image: str, pulled: str | None) -> Environment:
        config = (self.images.inspect(image) or {}).get("Config") or {}
        command = " ".join([*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])])
        return Environment(
            engine=self.name,
            key=image[-16:],
            image=image,
            pulled=pulled,
            workdir=config.get("WorkingDir") or "",
            started_from=re.findall(r"(?<!\S)(/\S+)/bin/", command),
        )

    def _baked(self, image: str, fitted: containers.Fitted, row: str) -> str | None:
        if self.install == "bake":
            return self.images.bake(image, fitted, row)
        return self.images.baked(image, fitted) if self.install == "auto" else None

    def locate(self, name: str, path: Path) -> str:
        in_volume = self.daemon.remote and not path.is_dir()  # a volume is always a folder
        return containers.place_of(f"{name}/{path.name}" if in_volume else name)

    def start(self, environment: Environment, launch: Launch) -> Pipe:
        image = environment.image or ""
        inputs = {containers.place_of(name): path for name, path in launch.inputs.items()}
        home = f"torchmatrix-{os.getuid()}-{environment.key}"
        with self.reporting():
            # Podman would leave out the labels of a volume that a mount creates.
            with self.copying:  # and it refuses two calls at once
                self.api.create_volume(home, labels={LABEL: "home"})
            mounts = [
                Mount(target, self._copy_of(source, image), read_only=True)
                if self.daemon.remote
                else Mount(target, str(source), type="bind", read_only=True)
                for target, source in {**environment.mounts, **inputs}.items()
            ]
            mounts.append(Mount(containers.HOME, home))
            request = self.request_for(launch.gpus) if launch.gpus else None
            argv = containers.supervisor_argv(environment)
            return self._run(image, argv, launch, mounts, request)

    def shell(self, image: str, script: str, request: DeviceRequest | None = None) -> str:
        env = {"NVIDIA_DISABLE_REQUIRE": "true", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        argv, launch = ["/bin/sh", "-c", script], Launch({}, env=env if request else {})
        with (
            self.reporting(),
            contextlib.closing(self._run(image, argv, launch, [], request)) as pipe,
        ):
            return containers.read_all(pipe)

    @contextlib.contextmanager
    def _carrier(self, image: str, *mounts: Mount) -> Iterator[str]:
        """Creates a container that never starts, as the API copies files only into one."""
        carrier = self.api.create_container(
            image,
            entrypoint=["never-started"],
            labels={LABEL: "input", OWNER_LABEL: self.owner},
            host_config=self.api.create_host_config(mounts=list(mounts)),
        )["Id"]
        try:
            yield carrier
        finally:
            self.remove(carrier)

    def _copy_of(self, source: Path, image: str) -> str:
        """Copies `source` into a volume of the engine, once a run, and returns its name."""
        with self.copying:
            if source not in self.copies:
                labels = {LABEL: "input", OWNER_LABEL: self.owner}
                volume = self.api.create_volume(labels=labels)["Name"]
                files = archive.members(source, "." if source.is_dir() else source.name)
                with (
                    self._carrier(image, Mount(containers.INPUTS, volume)) as carrier,
                    progress.task(f"copying {source.name} to the engine", size) as update,
                ):
                    self.api.put_archive(carrier, containers.INPUTS, archive.stream(files, update))
                self.copies[source] = volume
            return self.copies[source]

    def _run(
        self,
        image: str,
        argv: list[str],
        launch: Launch,
        mounts: list[Mount],
        request: DeviceRequest | None,
    ) -> Pipe:
        variables = {name: text for name, text in launch.env.items() if name.startswith("NVIDIA_")}
        if not request:
            variables["NVIDIA_VISIBLE_DEVICES"] = "void"
        if launch.network and not self.daemon.remote:
            variables.update(model_caches.variables(launch.key))
            mounts = mounts + [
                Mount(own.target, str(own.source), type="bind", read_only=own.read_only)
                for own in model_caches.mounts(launch.key)
            ]
        # Podman splits a mount at the commas in its path. It splits a bind at colons instead.
        binds = [mount for mount in mounts if self.daemon.podman and "," in mount["Source"]]
        limits = self.api.create_host_config(
            auto_remove=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges", *["label=disable"] * self.daemon.has("selinux")],
            device_requests=[request] if request else None,
            group_add=docker_gpu.groups() if request and self.daemon.shares_ids else None,
            log_config=LogConfig(type="none"),
            binds=[f"{m['Source']}:{m['Target']}:{'ro' if m['ReadOnly'] else 'rw'}" for m in binds],
            mounts=[mount for mount in mounts if mount not in binds],
            network_mode=None if launch.network else "none",
            shm_size=self.daemon.info["MemTotal"] // 2,
            tmpfs=docker_gpu.masks(self.daemon, variables),
        )
        # Without `detach`, stdin closes when the runner dies, and the supervisor exits at that.
        container = self.api.create_container(
            image,
            entrypoint=argv,
            stdin_open=True,
            detach=False,
            # Where the engine is rootless, its root is the caller.
            user="0:0" if self.daemon.has("rootless") else f"{os.getuid()}:{os.getgid()}",
            environment={**containers.user_variables(), **variables},
            working_dir="/",
            healthcheck={"test": ["NONE"]},
            labels={LABEL: "sample", OWNER_LABEL: self.owner},
            host_config=limits,
            use_config_proxy=False,
        )["Id"]
        try:
            pipe = ContainerPipe(self, container)
            self.api.start(container)
        except BaseException:
            self.remove(container)
            raise
        return pipe

    def remove(self, container: str) -> None:
        with contextlib.suppress(*ENGINE_ERRORS):
            try:
                self.api.remove_container(container, force=True, v=True)
            except APIError as error:
                if error.status_code == 409:  # it is removing itself
                    self.api.wait(container, timeout=30, condition="removed")

    def close(self) -> None:
        """Removes this run's containers and copies, and those that killed runs have left."""
        self.copies.clear()
        owned = {"label": OWNER_LABEL}
        with contextlib.suppress(*ENGINE_ERRORS):
            for container in filter(self._is_left, self.api.containers(all=True, filters=owned)):
                self.remove(container["Id"])
            for volume in filter(self._is_left, self.api.volumes(filters=owned)["Volumes"] or []):
                self.api.remove_volume(volume["Name"])

    def _is_left(self, thing: dict[str, Any]) -> bool:
        owner = thing["Labels"][OWNER_LABEL]
        machine, _, pid = owner.rpartition(":")
        is_dead = machine == socket.gethostname() and not psutil.pid_exists(int(pid))
        return owner == self.owner or is_dead

    def require_alive(self) -> None:
        try:
            self.api.ping()
        except ENGINE_ERRORS:
            raise TorchmatrixError("the Docker daemon stopped answering. Start it again.") from None

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the engine's errors into RowError, unless the daemon itself has stopped."""
        try:
            yield
        except RowError:
            self.require_alive()
            raise
        except ENGINE_ERRORS as error:
            self.require_alive()
            raise RowError(cause_of(error)) from None
