"""Defines the messages between the host and a supervisor. Both sides load this file.

The host writes JSON lines: a Job, then a Turn until the workload has ended, then null. Each gets
one line in return, behind MARK: a Progress, and at last an Answer. Another Job may follow if that
says so.
"""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass, field
from typing import Any, List, NamedTuple

MARK = "\x1etorchmatrix "
# Its place in a sample's scratch folder. Two levels down, so that `../data` has one beside it.
PROJECT = "above/above/project"
MODELS = "/models"
"""In a container, this folder holds the caches of models."""
ABSOLUTE_PATH = r"(?<![\w./}])~?(?:/[\w.+@-]+)+"
ISOLATION_VARIABLE = "TORCHMATRIX_ISOLATION"
CHECKPOINT = (
    r"\.(pt[h2]?|ch?kpt|bin|tar|safetensors|pkl|pickle|joblib|distcp|onnx|torchscript|jit|ts)$"
)
ANSWERS = "<answers>"
"""A server's answers stand among the written files under this name."""
NETWORK = "the network"
"""It stands among the paths that a run has read."""


class Protection(NamedTuple):
    """Says how the user's files are kept safe outside a container. ISOLATION_VARIABLE holds it."""

    mode: str
    """This is a module of isolation/."""
    writable: List[str]  # noqa: UP006
    """Writes last in these folders: torchmatrix's own, and those that the user has opened."""
    caches: List[str]  # noqa: UP006
    """These are the user's folders of downloads and kernels, to which new files are added."""


@dataclass(frozen=True)
class Job:
    runner: str | None
    """This is a module of runners/. Without one, `args` is a command for subprocess_hook.py."""
    seed: int
    timeout: float
    target: str = ""
    args: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    max_steps: int | None = None
    max_calls: int | None = None
    """A script without an optimizer ends after this many calls of its model."""
    ends_loops: bool = False
    """At either limit its loops end and it goes on. Otherwise it is killed there."""
    longest_s: float | None = None
    """A script ends at its first step after this long, so that the host can choose its length."""
    turn_s: float | None = None
    """On a GPU, the workload ends each turn itself, at its first step after this long."""
    instruments: dict[str, Any] = field(default_factory=dict)
    """These are modules of instruments/, each with its options."""
    watched: bool = False
    """The supervisor looks at the process tree now and then."""
    room_bytes: float | None = None
    """Other runs go on beside it. It gives way if it needs more memory than this, or a port."""
    seat: int | None = None
    """It is this one of several runs that change cores in step, so that their times compare."""
    preload: list[str] = field(default_factory=list)
    """The supervisor imports these modules once, and forks the workload of each job."""
    keeps_supervisor: bool = False
    """The supervisor may take another job, although it starts a new Python for each."""
    reads_files: bool = False
    """Afterwards, the supervisor describes the files that the workload wrote."""
    handed_over: str | None = None
    """This is a folder with what earlier runs handed over: `0` from the first, and so on."""
    wait_for_torch: bool = True
    """A script's clock starts after it has imported torch."""
    device: str = "cpu"
    env: dict[str, str] = field(default_factory=dict)
    project: str | None = None
    origin: str | None = None
    """This is the user's own folder. Paths to the code in it are redirected to the copy."""
    cwd: str = "."
    sources: list[str] = field(default_factory=list)
    """The project's installed packages are imported from these folders of it."""
    ignored: str | None = None
    """This holds the files that git ignores or that lie beside the project, laid out as scratch."""
    linked: list[str] = field(default_factory=list)
    """These entries of `ignored` are too large to copy for each sample."""
    mounts: dict[str, str] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)
    """These are the absolute paths in the project's code, which it may write to."""
    scratch: str | None = None
    serve: list[str] = field(default_factory=list)
    """service.py starts this server. Its client is `args`, or the requests in the file `target`."""


@dataclass(frozen=True)
class Turn:
    seconds: float | None
    """None lets the workload run until it ends, has warmed up, or ends the turn itself."""
    core: int | None = None


@dataclass(frozen=True)
class Progress:
    ended: bool = True
    core: int | None = None
    at_steps: bool = False
    """It has warmed up, and waits for the other rows to do so."""


@dataclass
class Answer:
    exit: int = 0
    timed_out: bool = False
    oom: bool = False
    left_running: bool = False
    gave_way: bool = False
    """It was ended, because it has to run alone."""
    takes_more: bool = False
    """The supervisor waits for another job."""
    free_bytes: int = 0
    seconds: float | None = None
    solo_cpu_s: float | None = None
    stdout: str = ""
    stderr: str = ""
    record: dict[str, Any] = field(default_factory=dict)
    """This is what the runner and the instruments found, by the names of the sample's fields."""
    lost: str | None = None
    """This says why the supervisor has no other answer."""
    unstarted: str | None = None
    """This says why the engine could not start the supervisor."""


class Digest(NamedTuple):
    """Stands for some tensors. Two digests are about as far apart as their tensors."""

    layout: str
    """This names their dtypes and shapes."""
    checksum: int
    whole_checksum: int
    """This covers those with whole numbers, which would drown the floats in a projection."""
    epsilon: float
    """This is the epsilon of the coarsest dtype, and 0 for whole numbers."""
    not_finite: int
    """This count includes the values that mask a logit, such as -1e9."""
    norm: float
    marks: List[float]  # noqa: UP006
    """These are random projections of the values, or the values themselves if they are few."""


class Event(NamedTuple):
    """Holds one of a stream's values, such as the gradients of step 3."""

    stream: str
    number: int
    """This counts from 1 within the stream. It also stands for those left out since the last."""
    at: int
    """This counts from 1 among the events of all streams."""
    random_state: int
    digest: Digest


class Reading(NamedTuple):
    """Stands for the value of one of the project's expressions."""

    layout: str
    checksum: int
    """This covers all but its fractions."""
    marks: List[float]  # noqa: UP006
    epsilon: float
    shown: str
    """This is the value, if that is one number."""
    is_torch: bool


def mark_of(function: str, line: str, code: str) -> str:
    """Names an expression by its code, its line's and its function, so that lines may move."""
    return f"{zlib.crc32(' '.join(f'{function} | {line} | {code}'.split()).encode()):x}"


class Request(NamedTuple):
    method: str
    path: str
    body: str
    headers: dict[str, str]


def _request(line: str) -> Request:
    if line.startswith("{"):
        given = json.loads(line)
        if unknown := sorted(given.keys() - {"method", "path", "json", "body", "headers"}):
            raise ValueError(f"`{unknown[0]}` is none of method, path, json, body and headers")
        body = json.dumps(given["json"]) if "json" in given else given.get("body", "")
        method, path, headers = given.get("method", ""), given.get("path"), given.get("headers", {})
    else:
        match = re.fullmatch(r"(?:([A-Za-z]+)\s+)?(\S+)(?:\s+HTTP/1\.[01])?\s*(.*)", line)
        assert match
        method, path, body, headers = match[1] or "", match[2], match[3], {}
    texts = [method, path, body, *(headers.values() if isinstance(headers, dict) else [None])]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("it needs a `path`, and all its values but `json` have to be text")
    lines = [f"{name}: {text}" for name, text in headers.items()]
    if not (
        re.fullmatch("[A-Za-z]*", method)
        and all(re.fullmatch(r"[\w-]+: [ -~]*", h, re.A) for h in lines)
    ):
        raise ValueError("a method is one word, and a header is plain ASCII on one line")
    if not (path := re.sub(r"^https?://[^/]*", "", path)).startswith("/"):
        raise ValueError("a path starts with a slash")
    kind = (
        "json"
        if body[:1] in "{[" or (line[0] == "{" and "json" in given)
        else "x-www-form-urlencoded"
    )
    usual = {"content-type": f"application/{kind}"} if body else {}
    usual.update({name.lower(): text for name, text in headers.items()})
    return Request(method.upper() or ("POST" if body else "GET"), path, body, usual)


def requests_in(text: str) -> list[Request]:
    """Reads a file of requests. A ValueError starts with the number of the line."""
    found = []
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        try:
            found += [_request(line)] if line and not line.startswith("#") else []
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            example = 'Write it as `GET /path` or `POST /path {"x": 1}`.'
            raise ValueError(f"{number}: this is no request ({cause}). {example}") from None
    if not found:
        raise ValueError("1: there is no request in this file. Add one, such as `GET /path`.")
    return found
