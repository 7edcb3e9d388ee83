"""Takes the secrets out of a run and its samples for storing, and gives a run them back."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

from torchmatrix.basics import hiding, secrets
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.hiding import REFERENCE, Hider
from torchmatrix.basics.model import M, Model
from torchmatrix.basics.secrets import HIDDEN, MIN_LONG
from torchmatrix.records.run import Run
from torchmatrix.records.samples import Sample

T = TypeVar("T")

# The fields that hold no text of the program's. A short secret may be one of their words.
_OUR_FIELDS = {
    *("workload", "environment", "node", "hardware", "schedule", "status", "purpose", "kind"),
    *("outcome", "form", "part", "what", "work", "events", "log", "trace", "reproducer"),
    *("action", "marks", "writer"),
}
_OUR_KEYS = {"printed", "streams"}
_ARGUMENTS = ("args", "command", "tests", "serve", "reader")


def _mapped(value: T, change: Callable[[str], str], keys: bool = False) -> T:
    """Changes every string within `value`, and with `keys` also the keys of its mappings."""
    found: Any = value
    if isinstance(value, str):
        found = change(value)
    elif isinstance(value, Model):
        own = {name: item for name, item in value if name not in _OUR_FIELDS}
        found = value.model_copy(
            update={n: _mapped(item, change, n not in _OUR_KEYS) for n, item in own.items()}
        )
    elif isinstance(value, dict):
        found = {
            _mapped(key, change) if keys else key: _mapped(item, change, keys)
            for key, item in value.items()
        }
    elif type(value) in (list, tuple):  # a named tuple is a digest of tensors
        found = type(found)(_mapped(item, change, keys) for item in found)
    return found  # type: ignore[no-any-return]


def marked(sample: Sample, hider: Hider, declared: dict[str, str]) -> Sample:
    """Puts a mark in place of each secret. The names of `declared` metrics are the user's own."""

    @cache
    def hide(text: str) -> str:
        return text if text in declared else hider.marked(text.encode(errors="replace").decode())

    return _mapped(sample, hide)


def _in_params(params: dict[str, Any]) -> Iterator[str]:
    for name, value in params.items():
        for one in value if isinstance(value, list) else [value]:
            if isinstance(one, dict):
                yield from _in_params(one)
            elif isinstance(one, str):
                yield from secrets.in_option(str(name), one)


def _in_arguments(run: Run) -> Iterator[str]:
    for workload, row in itertools.product(run.workloads, run.plan.rows):
        params, args = {**workload.params, **row.params}, workload.args
        for name, value in params.items():
            args = [arg.replace(f"{{{name}}}", str(value)) for arg in args]
        for words in (args, workload.serve, workload.reader):
            yield from secrets.in_arguments(words)
        for name, value in row.build_args.items():
            yield from secrets.in_variable(name, value or "")
        yield from itertools.chain(_in_params(workload.params), _in_params(row.params))


def secrets_of(run: Run) -> dict[str, str]:
    """Returns where each secret of its arguments and its rows' variables came from, by value."""
    found = dict.fromkeys(_in_arguments(run), "an argument")
    for row in run.plan.rows:
        for name, value in row.env.items():
            found.update(dict.fromkeys(secrets.in_variable(name, value or ""), name))
    return found


def with_arguments(run: Run, change: Callable[[str], str]) -> Run:
    """Changes every text that the run passes to its workloads."""

    def changed(model: M, *fields: str) -> M:
        return model.model_copy(update={f: _mapped(getattr(model, f), change) for f in fields})

    workloads = [changed(w, "args", "params", "serve", "reader") for w in run.workloads]
    rows = [changed(row, "params", "env", "build_args") for row in run.plan.rows]
    overrides = dict(run.request.overrides)
    if given := overrides.get("defaults", {}).get("build_args"):
        overrides["defaults"] = {**overrides["defaults"], "build_args": _mapped(given, change)}
    if isinstance(inline := overrides.get("workloads"), list):
        overrides["workloads"] = [
            {key: _mapped(v, change) if key in _ARGUMENTS else v for key, v in one.items()}
            if isinstance(one, dict)
            else one
            for one in inline
        ]
    return run.but(
        workloads=workloads,
        plan=run.plan.but(rows=rows),
        request=run.request.but(overrides=overrides),
    )


def _holder(secret: str) -> str | None:
    """Names the variable that holds it. A short text may be in any variable by chance."""
    names = sorted(n for n, text in os.environ.items() if text == secret and n.isidentifier())
    sure = [name for name in names if secrets.is_secret(name, secret)]
    return next(iter(sure or names * (len(secret) >= MIN_LONG)), None)


class _References:
    """Replaces each secret by the name of a variable: the one that holds it, or else a new one."""

    def __init__(self, run: Run) -> None:
        # With API_KEY=test, `--split test` is still no secret.
        known = {s for s in hiding.known() if not re.fullmatch(r"[a-z]{1,7}|[\d.]{1,7}", s)}
        patterns = [
            re.escape(s) if len(s) >= MIN_LONG else rf"(?<![\w.]){re.escape(s)}(?!\w|\.\w)"
            for s in sorted({*known, *_in_arguments(run)}, key=len, reverse=True)
        ]
        in_url = r"(?<=://)(?!git@[^@/\s]*/)[^/\s]+(?=@)"
        self.pattern = re.compile("|".join([REFERENCE.pattern, in_url, *patterns]))
        self.names: dict[str, str] = {}

    def _name(self, secret: str) -> str:
        taken = {*os.environ, *self.names.values()}
        new = (n for k in itertools.count(1) if (n := f"TORCHMATRIX_SECRET_{k}") not in taken)
        if secret not in self.names:
            self.names[secret] = _holder(secret) or next(new)
        return self.names[secret]

    def _refer(self, match: re.Match[str]) -> str:
        is_hidden = HIDDEN in match[0] or match[0].startswith("$")
        return match[0] if is_hidden else f"{HIDDEN}({self._name(match[0])})"

    def in_text(self, text: str) -> str:
        if self.pattern.search(text) and HIDDEN not in text and _holder(text):
            return f"{HIDDEN}({self._name(text)})"
        return self.pattern.sub(self._refer, text)

    def in_command(self, command: str) -> str:
        """Leaves a command that a shell can run, once the variables are set."""
        try:
            words = shlex.split(command)
        except ValueError:  # it was stored with a part hidden
            return hiding.redact(command)
        if (hidden := list(map(self.in_text, words))) == words:
            return command
        return " ".join(
            "".join(
                f'"${piece}"' if place % 2 else piece and shlex.quote(piece)
                for place, piece in enumerate(REFERENCE.split(word))
            )
            or "''"
            for word in hidden
        )


def without_credentials(text: str) -> str:
    """Hides what is secret in URLs alone. `${NAME}` is filled in again when one is used."""

    def in_path(url: re.Match[str]) -> str:
        steps = (
            f"${{{name}}}" if len(step) >= MIN_LONG and (name := holders.get(step)) else step
            for step in url[1].split("/")
        )
        return url[0].removesuffix(url[1]) + "/".join(steps)

    if "://" not in text:
        return hiding.redact_urls(text)
    holders = {s: name for s, name in hiding.known().items() if os.environ.get(name) == s}
    return hiding.redact_urls(secrets.URL.sub(in_path, text))


def without_secrets(run: Run) -> Run:
    """Returns the run as it is stored."""
    references = _References(run)
    rows = [
        row.but(env={k: HIDDEN if secrets.is_secret(k, v or "") else v for k, v in row.env.items()})
        for row in run.plan.rows
    ]
    run = with_arguments(run.but(plan=run.plan.but(rows=rows)), references.in_text)
    stored = _mapped(
        run.but(reproduce=references.in_command(run.reproduce)).model_dump(),
        # A file's name need not be UTF-8.
        lambda text: without_credentials(text.encode(errors="backslashreplace").decode()),
        keys=True,
    )
    return Run.model_validate(stored)


def filled_in(text: str) -> str:
    """Gives a stored argument its secrets back, from the variables that it names."""

    def value(reference: re.Match[str]) -> str:
        if not (secret := os.environ.get(name := reference[1])):
            raise UsageError(
                f"the argument `{text}` held a secret, which is not stored. Set {name} to it, or "
                "give the command that made the run again."
            )
        hiding.MEMORY.secrets[secret] = name
        return secret

    return REFERENCE.sub(value, text)
