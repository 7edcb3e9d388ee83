"""The keys of a matrix file. `matrix.schema.json` is made from these classes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from torchmatrix.config import values as v
from torchmatrix.config.published import PublishedSpec
from torchmatrix.config.section import Count, Section
from torchmatrix.config.settings import Settings, Tolerance
from torchmatrix.config.slurm import SlurmSpec


class RowSpec(Section):
    name: v.Text | None = None
    torch: v.Many[v.Torch] | None = None
    """A release such as 2.6.0. 2.6 means its newest patch."""
    cuda: v.Many[v.Cuda] | None = None
    """The CUDA version of the base image, and of the wheel unless `wheel` names another."""
    wheel: v.Many[v.Wheel] | None = None
    """The build of torch, such as cu124 or cpu."""
    python: v.Many[v.Python] | None = None
    base: v.Text | None = None
    """The image to build on."""
    image: v.Text | None = None
    """A ready-made image, used as it is."""
    interpreter: v.Text | None = None
    """An existing Python, used as it is. `current` is the active environment's."""
    dockerfile: v.Text | None = None
    """The project's own Dockerfile. Its image is used as it is built."""
    context: v.Text | None = None
    """The folder to build it in. By default, that is the project's."""
    target: v.Text | None = None
    """The stage of the Dockerfile to build."""
    build_args: dict[v.Variable, v.Scalar | None] | None = None
    """Arguments of the Dockerfile. An empty value passes on the caller's variable."""
    conda: v.Text | None = None
    """A conda environment.yml, which micromamba installs."""
    resolution: v.Word[Literal["lowest", "newest"]] | None = None
    """An end of the ranges that the project declares, in place of its lock."""
    project: v.Text | None = None
    """A project's folder, for its code and its packages. A lock or like file gives only those."""
    ref: v.Text | None = None
    """A git branch, tag or commit, for its code and its packages."""
    like: v.Text | None = None
    """An existing Python whose packages it takes over."""
    extras: v.Many[v.Text] | None = None
    groups: v.Many[v.Text] | None = None
    """Dependency groups of the project, beside its default ones."""
    upgrade: v.Many[v.Package] | None = None
    """Packages under test. They override what the project pins."""
    packages: v.Many[v.Package] | None = None
    requirements: v.Many[v.Text] | None = None
    index: v.Text | None = None
    """A package index to take torch from, in place of PyTorch's."""
    env: dict[v.Variable, v.Scalar | None] | None = None
    """Variables for the workload. An empty value passes on the caller's."""
    device: v.Many[v.Device] | None = None
    """auto, cpu, cuda for all visible cards, or particular ones as in cuda:1 and "cuda:0,1"."""
    threads: v.Many[Count] | None = None
    params: v.Params | None = None
    """Overrides the workloads' parameters."""


class WorkloadSpec(Section):
    builtin: v.Word[v.Text] | None = None
    steps: v.Text | None = None
    """A Python file with a generator `steps(params, device)`."""
    script: v.Text | None = None
    notebook: v.Text | None = None
    command: v.Words | None = None
    tests: v.Words | None = None
    """A command that runs pytest. It is judged test by test."""
    requests: v.Text | None = None
    """A file of requests for `serve`, one on each line."""
    serve: v.Words = []
    """A server to start on {port}. The script, command or requests are then its client."""
    reader: v.Words = []
    """A command that loads the files which the workload saves, as production would."""
    cwd: v.Text = "."
    """The folder of the project to run it in."""
    name: v.Text | None = None
    args: v.Words = []
    params: v.Params = {}
    metrics: dict[v.Text, v.Pattern] = {}
    """A name and a regular expression for each number to compare. The last match counts."""
    max_steps: Count | None = None
    mounts: v.Many[v.Text] = []
    """Files and folders of the project to share with each sample instead of copying."""
    gpu_only: bool = False
    """Leave it out where no row runs on a GPU."""


def _named_workload(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"script" if value.endswith((".py", ".ipynb")) else "builtin": value}


class MetricSpec(Section):
    rtol: v.Share = 0
    atol: Tolerance = 0
    direction: v.Word[Literal["both", "higher", "lower"]] = "both"
    """Which way is better. A change that way never fails."""


def _lone_tolerance(value: Any) -> Any:
    return value if isinstance(value, dict) else {"rtol": value}


class GateSpec(Section):
    crash: v.Mode | None = None
    numbers: v.Mode | None = None
    random_stream: v.Mode | None = None
    metric: v.Mode | None = None
    not_learning: v.Mode | None = None
    speed: v.Mode | None = None
    """With `off`, no timed round is run."""
    checkpoint: v.Mode | None = None
    rollback: v.Mode | None = None
    """With `fail`, the baseline has to be able to use what the candidate saves."""
    test: v.Mode | None = None
    lost_test: v.Mode | None = None
    unseen: v.Mode | None = None
    """With `report`, results that no run showed do not leave the check inconclusive."""
    memory: v.ShareOrMode = 0.1
    rtol: Tolerance = 1e-3
    atol: Tolerance = 1e-8
    warnings: v.Word[Literal["report", "fail", "ignore", "off"]] = "report"
    metrics: dict[
        v.Text,
        Annotated[
            MetricSpec,
            BeforeValidator(_lone_tolerance, json_schema_input_type=str | float | MetricSpec),
        ],
    ] = {}
    """A tolerance of its own for each of these numbers."""

    def overridden_by(self, other: "GateSpec") -> "GateSpec":
        rules, spellings = dict(self.metrics), {name.casefold(): name for name in self.metrics}
        for name, rule in other.metrics.items():
            name = spellings.get(name.casefold(), name)
            rules[name] = rules.get(name, rule).but(**rule.model_dump(exclude_unset=True))
        given = {key: getattr(other, key) for key in other.model_fields_set}
        return self.but(**{**given, "metrics": rules})

    def stored(self) -> dict[str, Any]:
        values = self.model_dump()
        warnings = values.pop("warnings").replace("off", "ignore")
        modes = {key: mode for key, mode in values.items() if isinstance(mode, str)}
        return {
            **{key: value for key, value in values.items() if key not in modes},
            "warnings": warnings,
            "modes": {key.replace("_", "-"): mode for key, mode in modes.items()},
            "sets_rtol": "rtol" in self.model_fields_set,
        }


class SettingsSpec(Section):
    repeats: v.Repeats | None = None
    """Rounds. By default 10 for `run`, and auto for `check`."""
    max_time: v.Seconds | None = None
    """How long a check may take after installing, or `run` with `repeats: auto` for a workload."""
    engine: v.Word[Literal["auto", "docker", "venv", "apptainer"]] = "auto"
    install: v.Word[Literal["auto", "bake", "mount"]] = "auto"
    schedule: v.Word[Literal["auto", "turns", "whole"]] = "auto"
    margin: Annotated[v.Share, Field(gt=0, lt=1)] = 0.05
    """The largest difference in speed that counts as the same."""
    gate: GateSpec = GateSpec()
    timeout: v.Seconds = 3600
    """For one sample."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: v.Text | None = None
    """A folder that holds MNIST."""
    quick: bool = False
    """Shorten the built-in workloads and the rounds, for a first look."""
    published: v.Many[PublishedSpec] = []
    """An author's figures, to show beside this run's."""
    slurm: SlurmSpec | None = None
    """Take the rounds in Slurm jobs."""

    def settings(self) -> Settings:
        values = self.model_dump(include=set(Settings.model_fields))
        return Settings.model_validate({**values, "gate": self.gate.stored()})


class MatrixSpec(SettingsSpec):
    environments: Annotated[v.Many[RowSpec], Field(min_length=1)]
    fallback: v.Many[RowSpec] = []
    """Rows that step in where the GPU can run fewer than two of `environments`."""
    defaults: RowSpec = RowSpec()
    exclude: v.Many[RowSpec] = []
    baseline: v.Text | None = None
    workloads: v.Many[
        Annotated[
            WorkloadSpec,
            BeforeValidator(_named_workload, json_schema_input_type=str | WorkloadSpec),
        ]
    ] = [WorkloadSpec(builtin="mnist-mlp")]
