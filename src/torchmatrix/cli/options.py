"""Defines the options that several commands share."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from torchmatrix.basics.errors import UsageError


class Format(str, Enum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"
    junit = "junit"
    html = "html"


Text = str | None
Texts = list[str] | None
FormatOption = Annotated[Format, Option("--format", help="What to print.")]


@dataclass
class MatrixOptions:
    config: Annotated[
        Path | None,
        Option(
            "-c", "--config", help="The matrix file. [default: matrix.yaml, or the packaged one]"
        ),
    ] = None
    only: Annotated[Texts, Option(metavar="GLOB", help="Only these rows, and the baseline.")] = None
    as_declared: Annotated[
        bool, Option("--as-declared", help="Keep rows that differ only in CUDA apart on the CPU.")
    ] = False
    control: Annotated[
        bool, Option("--control", help="Add a twin of the baseline, to show the noise.")
    ] = False


@dataclass
class Overrides:
    """Each stands for the matrix key of its name."""

    engine: Annotated[Text, Option(help="auto, docker, venv or apptainer.")] = None
    install: Annotated[Text, Option(help="auto, bake (the wheels into images) or mount.")] = None
    device: Annotated[Text, Option(help="auto, cpu, cuda, cuda:N or cuda:N,M, for all rows.")] = (
        None
    )
    repeats: Annotated[Text, Option(help="A number of rounds, or auto.")] = None
    max_time: Annotated[
        Text, Option(help="The limit for a check, or for --repeats auto, such as 10m.")
    ] = None
    schedule: Annotated[Text, Option(help="auto, turns or whole.")] = None
    margin: Annotated[Text, Option(help="What still counts as the same speed, such as 5%.")] = None
    timeout: Annotated[Text, Option(help="The limit for one sample, such as 90s.")] = None
    seed: Annotated[Text, Option(help="Round N is seeded with this plus N.")] = None
    data: Annotated[Path | None, Option(help="A folder that holds MNIST.")] = None
    quick: Annotated[bool, Option("--quick", help="Shorten it, for a first look.")] = False

    gate: Annotated[
        Texts, Option(metavar="KEY=VALUE", help="Such as speed=off or metrics.accuracy.atol=0.01.")
    ] = None

    def given(self) -> dict[str, Any]:
        values = {**vars(self), "data": self.data and str(self.data.absolute())}
        values["gate"] = _gate(self.gate or []) or None
        return {key: value for key, value in values.items() if value not in (None, False)}


def _gate(assignments: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for text in assignments:
        key, _, value = text.partition("=")
        if not value or key == "metrics":
            raise UsageError(f"--gate {text}: expected a key and a value, such as speed=off.")
        if match := re.fullmatch(r"metrics\.(.+?)(?:\.(rtol|atol|direction))?", key):
            keys.setdefault("metrics", {}).setdefault(match[1], {})[match[2] or "rtol"] = value
        else:
            keys[key] = value
    return keys


@dataclass
class SearchOptions:
    out: Annotated[
        Path | None, Option(help="The run's folder. [default: a new one in results/]")
    ] = None
    resume: Annotated[
        bool, Option("--resume", help="Go on with the run in --out, or the latest.")
    ] = False


@dataclass
class OutputOptions(SearchOptions):
    format: FormatOption = Format.table
    junit: Annotated[Path | None, Option(help="Also write JUnit XML here.")] = None
    markdown: Annotated[Path | None, Option(help="Also write Markdown here.")] = None


@dataclass
class UpgradeOptions:
    """Describes a comparison without a matrix file."""

    workload: Annotated[
        Text,
        Argument(metavar="[SCRIPT]", help="A Python script, a notebook, or a built-in's name."),
    ] = None
    args: Annotated[
        Texts,
        Argument(metavar="[-- ARGS]", help="The script's arguments, or without one a command."),
    ] = None
    baseline: Annotated[
        Text,
        Option(
            "--from",
            help="The baseline, named as for --to. [default: your environment, or the lock]",
        ),
    ] = None
    candidates: Annotated[
        Texts,
        Option(
            "--to",
            help="A torch version, packages such as numpy==2.2.6, lowest or newest, a git ref, a "
            "project, a lock file, a Python, a Dockerfile or environment.yml (at a commit: "
            "main:Dockerfile), or an image. May be repeated.",
        ),
    ] = None
    packages: Annotated[Texts, Option("--with", help="Another package to install.")] = None
    requirements: Annotated[
        Texts, Option("-r", "--requirements", help="A requirements file to install.")
    ] = None
    extras: Annotated[Texts, Option("--extra", help="An extra of the project to install.")] = None
    groups: Annotated[Texts, Option("--group", help="A dependency group to install.")] = None
    index: Annotated[Text, Option(help="The index that has the candidates' torch.")] = None
    python: Annotated[Text, Option(help="The Python versions to install for, as 3.10,3.12.")] = None
    target: Annotated[Text, Option(help="The stage of the Dockerfile to build.")] = None
    build_args: Annotated[
        Texts, Option("--build-arg", metavar="NAME[=VALUE]", help="An argument of the Dockerfile.")
    ] = None
    context: Annotated[
        Text, Option(help="The folder to build the Dockerfile in. [default: its project's]")
    ] = None
    serve: Annotated[
        Text,
        Option(
            metavar="COMMAND",
            help="Start this server on {port}. SCRIPT is then its client, or a file of requests.",
        ),
    ] = None
    reader: Annotated[
        Text, Option(metavar="COMMAND", help="Your own loader for the files that SCRIPT saves.")
    ] = None
    threads: Annotated[
        Text, Option(help="CPU threads. [default: all cores but one, at most 8]")
    ] = None
    max_steps: Annotated[Text, Option(help="Stop the program after this many optimizer steps.")] = (
        None
    )
    mount: Annotated[Texts, Option(help="A data file or folder to share instead of copying.")] = (
        None
    )


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take the dataclasses above, while typer sees their fields."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)
    }
    flat = [
        f
        for p in parameters
        for f in (inspect.signature(p.annotation).parameters.values() if p.name in groups else [p])
    ]

    @functools.wraps(command)
    def with_groups(**values: Any) -> None:
        made = {
            name: kind(**{f.name: values.pop(f.name) for f in dataclasses.fields(kind)})
            for name, kind in groups.items()
        }
        command(**made, **values)

    vars(with_groups)["__signature__"] = inspect.Signature(flat)
    with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return with_groups
