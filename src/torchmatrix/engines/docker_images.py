"""Pulls and builds images. The engine reports late failures inside its stream, with status 200."""

import contextlib
import os
import queue
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import docker
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag

from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.text import one_line, printable, size
from torchmatrix.engines import archive
from torchmatrix.engines.containers import Fitted
from torchmatrix.engines.docker_client import ENGINE_ERRORS, Daemon, cause_of
from torchmatrix.install.indexes import network_variables
from torchmatrix.plan.rows import DEFAULT_PYTHON

LABEL = "org.torchmatrix"
REPOSITORY = "torchmatrix"
BUILD_SILENCE_S = 1800  # committing a layer of gigabytes prints nothing
_STEP_FAILED = re.compile("non-zero code|while running runtime")  # Docker's words, and Podman's
_BUILDER_LINE = re.compile(r"(?i)--+>|step \d+/|remov\w+ intermediate container")

Event = dict[str, Any]
Lister = Callable[[], archive.Members]


def _tag(base: str, content: str) -> str:
    recipe = (paths.shipped("images") / "Dockerfile").read_text()
    return f"{REPOSITORY}:{content_key(base, content, recipe)}"


def _packages(fitted: Fitted) -> str:
    return f"{fitted.installed.folder.name} {fitted.python and fitted.python.name}"


def _cause(problem: str, output: str) -> str:
    """A step that fails is reported with its whole script. The last thing it printed says more."""
    lines = [line.strip() for line in printable(output).splitlines() if line.strip()]
    printed = [line for line in lines if not _BUILDER_LINE.match(line)]
    return printed[-1] if printed and _STEP_FAILED.search(problem) else problem


def events(open_stream: Callable[[], Iterable[Event]], silence_s: float) -> Iterator[Event]:
    """The SDK has no timeout on these streams, so a thread reads them."""
    inbox: queue.Queue[Event | None] = queue.Queue()

    def read() -> None:
        try:
            for event in open_stream():
                inbox.put(event)
        except (*ENGINE_ERRORS, ValueError) as error:
            inbox.put({"error": cause_of(error)})
        inbox.put(None)

    threading.Thread(target=read, daemon=True).start()
    output = ""
    try:
        while (event := inbox.get(timeout=silence_s)) is not None:
            output += event.get("stream", "")
            if problem := event.get("errorDetail", {}).get("message") or event.get("error"):
                raise RowError(one_line(_cause(problem, output), 500), f"{output}\n{problem}")
            yield event
    except queue.Empty:
        stalled = f"the engine or registry did not answer for {silence_s:.0f} s. Try again later"
        raise RowError(stalled, output) from None


class Images:
    def __init__(self, client: docker.DockerClient) -> None:
        self.api = client.api
        self.busy: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self.failed: dict[str, RowError] = {}
        # Builds start from local images. The SDK would send them every stored credential.
        self.api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]

    def inspect(self, name: str) -> Event | None:
        try:
            return dict(self.api.inspect_image(name))  # type: ignore[no-untyped-call]
        except NotFound:
            return None

    def has(self, name: str) -> bool:
        """Tells whether the image is here. A malformed name is left for its own row to report."""
        with contextlib.suppress(APIError):
            return bool(self.inspect(name))
        return False

    def obtain(self, name: str) -> tuple[str, str]:
        """Returns the image's id, and a reference by digest if it has one. Pulls it if needed."""
        with self.busy[name]:
            if name not in self.failed and not self.inspect(name):
                try:
                    self._pull(name)
                except RowError as error:
                    self.failed[name] = RowError(f"{name} cannot be pulled: {error}", error.output)
        found = self.inspect(name)
        if name in self.failed or not found:
            raise self.failed.get(name, RowError(f"the pull of {name} ended early. Run again"))
        repository = parse_repository_tag(name)[0].rpartition("/")[2]
        digests = [d for d in found.get("RepoDigests") or [] if f"{repository}@" in d]
        return found["Id"], next(iter(digests), found["Id"])

    def any_of(self, names: list[str]) -> str:
        """Returns the id of one of these images that is here, or else of the first that pulls."""
        problems: list[Exception] = []
        candidates = list(dict.fromkeys(names)) or [f"python:{DEFAULT_PYTHON}-slim"]
        for name in sorted(candidates, key=lambda name: not self.has(name)):
            try:
                return self.obtain(name)[0]
            except (RowError, APIError) as error:
                problems.append(error)
        raise problems[0]

    def _pull(self, name: str) -> None:
        def open_stream() -> Iterable[Event]:
            try:
                return self.api.pull(name, stream=True, decode=True)  # type: ignore[no-any-return]
            except (DockerException, StoreError) as error:
                if "credential" not in str(error).lower():
                    raise
                # A missing credential helper need not stop a public pull.
                return self.api.pull(name, stream=True, decode=True, auth_config={})  # type: ignore[no-any-return]

        layers: dict[str, tuple[int, int]] = {}
        silence_s = float(os.environ.get("TORCHMATRIX_PULL_TIMEOUT", 180))
        with progress.task(f"pulling {name}", size) as update:
            for event in events(open_stream, silence_s):
                detail = event.get("progressDetail") or {}
                if event.get("status") == "Downloading" and detail.get("total"):
                    layers[event["id"]] = (detail.get("current", 0), detail["total"])
                    update(sum(n for n, _ in layers.values()), sum(n for _, n in layers.values()))

    def with_compiler(self, base: str, row: str) -> str:
        return self._made(base, "compiler", f"{row}: adding a compiler", dict, "installed")

    def baked(self, image: str, fitted: Fitted) -> str | None:
        """Returns what `bake` would, if that is here already."""
        core = fitted.installed.core
        for content in [*([core.name] if core else []), _packages(fitted)]:
            if not (found := self.inspect(_tag(image, content))):
                return None
            image = found["Id"]
        return image

    def bake(self, image: str, fitted: Fitted, row: str) -> str:
        """Copies an environment into an image. torch gets its own layer, which others reuse."""
        folder, core = fitted.installed.folder, fitted.installed.core

        def core_files() -> archive.Members:
            return archive.members(core / "lib", "env/lib") if core else {}

        def other_files() -> archive.Members:
            files = archive.members(folder, "env")
            files.update(archive.members(fitted.python, "python") if fitted.python else {})
            return {name: files[name] for name in sorted(files.keys() - core_files().keys())}

        image = self._made(image, core.name, f"{row}: baking torch", core_files) if core else image
        return self._made(image, _packages(fitted), f"{row}: baking packages", other_files)

    def _made(
        self, base: str, content: str, label: str, files: Lister, stage: str = "staged"
    ) -> str:
        tag = _tag(base, content)
        with self.busy[tag]:
            if not self.inspect(tag):
                self._build(tag, base, label, files(), stage)
        if not (built := self.inspect(tag)):
            raise RowError("the build ended without an image. Check the engine's log")
        return str(built["Id"])

    def _build(self, tag: str, base: str, label: str, staged: archive.Members, stage: str) -> None:
        recipe = paths.shipped("images")
        files = {name: recipe / name for name in ("Dockerfile", "staged")}
        files.update({f"staged/{name}": path for name, path in staged.items()})
        daemon = Daemon.of(self.api)
        if storage := daemon.storage():
            paths.require_space(storage, daemon.bake_peak * archive.total_bytes(files))
        with progress.task(label, size) as update:
            self._send(tag, base, stage, archive.stream(files, update))

    def _send(self, tag: str, base: str, stage: str, context: Any) -> None:
        # Docker keeps these arguments, and no others, out of an image's history.
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        proxies = {**network_variables(), "NO_PROXY": exempt}
        proxies = {k.lower(): v for k, v in proxies.items() if v and k.endswith("_PROXY")}
        # Labels are inherited, and to set one again is a step that takes seconds.
        inherited = ((self.inspect(base) or {}).get("Config") or {}).get("Labels") or {}

        def open_stream() -> Iterable[Event]:
            return self.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                target=stage,
                buildargs={**proxies, "BASE": base, "PACKAGES": ""},
                labels=None if inherited.get(LABEL) == "image" else {LABEL: "image"},
                network_mode="host",  # so that apt has the host's proxy, VPN and names
                rm=True,
                forcerm=True,
                decode=True,
                timeout=BUILD_SILENCE_S,
            )

        for _ in events(open_stream, BUILD_SILENCE_S):
            pass
