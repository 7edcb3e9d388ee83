"""Reads the HTTP in a relay's exchanges, and reduces the answers to what a sample stores."""

from __future__ import annotations

import contextlib
import gzip
import http.client
import io
import json
import mimetypes
import re
import tempfile
import types
from typing import Any, Iterator, NamedTuple

from . import files
from .contents import MAX_LINES, Content
from .places import in_scratch
from .protocol import ANSWERS
from .relay import Exchange

# The other headers are the framework's, and each release has its own.
_OWN_HEADER = re.compile(r"(?i)x-.*|location")
_SPELLS_A_VALUE = re.compile(r"[-+\d.eE]+|True|False|None|{}|nan|-?inf")
_AN_ID = re.compile(r"(?<=/)(\d+|[\da-f-]{16,})(?=/|$)")


class Call(NamedTuple):
    exchange: Exchange
    request: str
    """This is its method and its path."""
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def route(self) -> str:
        return _AN_ID.sub("{id}", self.request.partition("?")[0])


def call_of(exchange: Exchange) -> Call | None:
    """Returns None for another protocol. A request that got no whole answer has the status 0."""
    if not (line := re.match(rb"([A-Z]+) (\S+) HTTP/1", exchange.sent)):
        return None
    method, path = (part.decode(errors="replace") for part in line.groups())
    source: Any = types.SimpleNamespace(makefile=lambda _: io.BytesIO(exchange.received))
    response = http.client.HTTPResponse(source, method=method)
    try:
        response.begin()
        body = response.read()
        body = gzip.decompress(body) if response.headers["content-encoding"] == "gzip" else body
    except (http.client.HTTPException, OSError, EOFError):
        return Call(exchange, f"{method} {path}", 0, http.client.HTTPMessage(), b"")
    return Call(exchange, f"{method} {path}", response.status, response.headers, body)


def _of_json(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """A text keeps its spacing, and is told from the number or the constant that it spells."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _of_json(value[key], f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        yield f"{name} length".strip(), len(value)
        for item in value:
            yield from _of_json(item, name)
    elif isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False)[1:-1]
        kind = " as text" * bool(_SPELLS_A_VALUE.fullmatch(value))
        yield (name or "body") + kind, re.sub(r"^ | $|(?<= ) ", r"\\x20", text)
    else:
        yield name or "body", value


def _fields(call: Call, content: Content, name: str) -> Iterator[tuple[str, Any]]:
    """Adds to `content` what has no fields, such as a text or an image."""
    yield "status", call.status
    yield "content type", (kind := call.headers.get_content_type())
    yield from sorted((k.lower(), v) for k, v in call.headers.items() if _OWN_HEADER.fullmatch(k))
    with contextlib.suppress(ValueError, RecursionError):
        yield from _of_json(json.loads(call.body))
        return
    try:
        for line in call.body.decode().splitlines():
            content.add_line(f"{name} {line.expandtabs()}")
    except UnicodeDecodeError:
        with tempfile.NamedTemporaryFile(dir=in_scratch(), buffering=0) as file:
            file.write(call.body)
            files.add(content, f"answer{mimetypes.guess_extension(kind)}", file.name, name)


def described(calls: list[Call], is_concurrent: bool) -> dict[str, Any]:
    if is_concurrent:
        calls = sorted(calls, key=lambda c: (c.request, c.exchange.sent.partition(b"\r\n\r\n")[2]))
    content = Content()
    fields = [
        (f"{name} {field}", value)
        for number, call in enumerate(calls, 1)
        for name in [f"request {number}, {call.request} ->"]
        for field, value in _fields(call, content, name)
    ]
    # Past the limit on lines, fractions still go into a digest, and the rest only into a checksum.
    if len(fields) > MAX_LINES:
        fractions = {name.partition("->")[2] for name, value in fields if isinstance(value, float)}
        fields.sort(key=lambda field: field[0].partition("->")[2] in fractions)
    content.add_values(fields)
    return {"name": ANSWERS, "form": "values", **content.fields()}
