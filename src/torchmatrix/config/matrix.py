"""Defines the matrix with its lists expanded, which the rest of the program works with."""

from pathlib import Path
from typing import Any

from torchmatrix.basics.model import Model
from torchmatrix.config.builtins import BUILTINS, Builtin
from torchmatrix.config.kinds import KINDS, PYTEST, Kind, program_of
from torchmatrix.config.settings import Settings


class Origin(Model):
    """Says which files a project's lock allows for one package."""

    version: str = ""
    source: str = ""
    """This is the URL of an index or a file. `pypi` is the machine's default, and "" is any."""
    hashes: list[str] = []


class Resolver(Model):
    """Holds a project's rules for finding packages, whichever tool it wrote them for."""

    settings: dict[str, Any] = {}
    """These are keys of uv's `[tool.uv]`."""
    explicit: dict[str, str] = {}
    """Every version of these packages has to come from this source. A name may be a glob."""
    origins: dict[str, Origin] = {}
    is_pip: bool = False
    """If so, pip's settings for further indexes apply as well."""


class Row(Model):
    name: str = ""
    given_name: str | None = None
    origin: str = ""
    """This is its `file:line`, for messages."""
    torch: str | None = None
    cuda: str | None = None
    wheel: str | None = None
    python: str | None = None
    base: str | None = None
    image: str | None = None
    interpreter: str | None = None
    dockerfile: str | None = None
    context: str | None = None
    target: str | None = None
    build_args: dict[str, str | None] = {}
    conda: str | None = None
    resolution: str | None = None
    packages: list[str] = []
    """These include the lines of its requirements files."""
    constraints: list[str] = []
    keep: list[str] = []
    """These are installed at the version in their `name==version`, where that is possible."""
    project: str | None = None
    ref: str | None = None
    like: str | None = None
    upgrade: list[str] = []
    extras: list[str] = []
    groups: list[str] = []
    commit: str | None = None
    """`ref` stood for this. workflow/sides.py fills in the fields from here to `usual_build`."""
    unresolved: str | None = None
    """This says why its end of the project's range has no set of packages."""
    redefined: dict[str, list[str]] = {}
    """These files define an environment, and differ from the baseline's. A list of packages has
    its new requirements."""
    locked: list[str] = []
    """These are installed at just that version. A ready-made row gets them over its own."""
    resolver: Resolver | None = None
    own: list[str] = []
    """These are the project's own packages. They are installed without their requirements."""
    sources: list[str] = []
    """Those are imported from these folders of the project."""
    companions: list[str] | None = None
    """These come with its `torch`, out of torchvision, NumPy and setuptools. None means all."""
    usual_build: str | None = None
    """This is the build of the project's own torch, such as `cpu`. "" is the default index's."""
    index: str | None = None
    env: dict[str, str | None] = {}
    device: str = "auto"
    threads: int | None = None
    params: dict[str, Any] = {}

    @property
    def ready_made(self) -> bool:
        return self.has_an_image or self.is_on_the_host

    @property
    def has_an_image(self) -> bool:
        return bool(self.image or self.dockerfile)

    @property
    def is_on_the_host(self) -> bool:
        return bool(self.interpreter or self.conda)


class Workload(Model):
    name: str
    kind: str
    """This is a key of KINDS."""
    target: str
    """This is a built-in's name, or a path within `project`."""
    project: str = "."
    cwd: str = "."
    """This is a folder within `project`."""
    args: list[str] = []
    serve: list[str] = []
    reader: list[str] = []
    params: dict[str, Any] = {}
    metrics: dict[str, str] = {}
    max_steps: int | None = None
    mounts: list[str] = []
    gpu_only: bool = False
    only: list[str] = []
    """A search runs only these of a suite's tests."""

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def builtin(self) -> Builtin | None:
        return None if self.traits.is_users else BUILTINS[self.target]

    def in_a_check(self) -> "Workload":
        """Makes a suite of a command that runs pytest, whose dots show no test's values."""
        is_a_program = self.kind != "command" or self.serve or self.reader or self.max_steps
        is_a_suite = not (is_a_program or self.metrics) and program_of(self.args) in PYTEST
        return self.but(kind="tests") if is_a_suite else self

    def params_for(self, row: Row) -> dict[str, Any]:
        params = {**self.params, **row.params}
        if not self.builtin:
            return params
        known = self.builtin.params
        return known(**{k: v for k, v in params.items() if k in known.model_fields}).model_dump()


class Matrix(Model):
    root: Path
    """Relative paths start here."""
    rows: list[Row]
    fallback: list[Row] = []
    workloads: list[Workload]
    baseline: str
    settings: Settings
    notes: list[str] = []
