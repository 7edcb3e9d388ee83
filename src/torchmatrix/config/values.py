"""Defines the kinds of value in a matrix file, each with the spellings that people use."""

import math
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from torchmatrix.basics.data import map_leaves
from torchmatrix.basics.text import printable
from torchmatrix.config.reader import Unquoted
from torchmatrix.facts import catalog

T = TypeVar("T")
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MODES = ["fail", "report", "off"]
_SCALAR = WithJsonSchema({"type": ["string", "number"]})


def _spelled(read: Callable[[str], Any], expected: str) -> BeforeValidator:
    def validate(value: object) -> Any:
        is_scalar = isinstance(value, str | int | float)
        result = read(str(value).strip().lower()) if is_scalar else None
        if result is None:
            raise ValueError(f"expected {expected}, not {value!r:.60}")
        return result

    return BeforeValidator(validate)


def _torch(text: str) -> str | None:
    if text in ("nightly", "latest"):
        return text
    try:
        version = Version(re.sub(r"^((py)?torch)?\s*(==)?", "", text))
    except InvalidVersion:
        return None
    known_build = not version.local or _wheel(version.local) == version.local
    return str(version) if len(version.release) in (2, 3) and known_build else None


def _cuda(text: str) -> str | None:
    if match := re.fullmatch(r"(?:cuda)?[ -]?v?(\d\d\.\d)(\.\d+)?", text):
        version, toolkit = match[1] + (match[2] or ""), catalog.load().toolkits.get(match[1])
        # 11.8.0 is the image that 11.8 means, so it is the same row.
        return match[1] if toolkit and f":{version}-" in toolkit.base else version
    return catalog.cuda_of("cu" + text[-3:]) if re.fullmatch(r"\+?(cu|cuda)?\d{3}", text) else None


def _wheel(text: str) -> str | None:
    cuda = _cuda(text)
    return "cpu" if text in ("cpu", "+cpu") else cuda and catalog.wheel_of(cuda)


def _python(text: str) -> str | None:
    match = re.fullmatch(r"(?:python|py)? ?(3\.(\d\d?)(\.\d+)?)", text)
    return match[1] if match and int(match[2]) >= 8 else None


def _device(text: str) -> str | None:
    text = re.sub(r", +", ",", text.replace("gpu", "cuda"))
    index, indices = r"(0|[1-9]\d{0,2})", text.partition(":")[2].split(",")
    is_valid = re.fullmatch(rf"auto|cpu|cuda(:{index}(,{index})*)?", text, re.ASCII)
    return text if is_valid and len(set(indices)) == len(indices) else None


def _share(text: str) -> float | None:
    match = re.fullmatch(rf"({NUMBER})\s*([%％]?)", text)
    if not match or not 0 <= float(match[1]) <= 1000:
        return None
    if not match[2] and float(match[1]) >= 1:
        raise ValueError(f"`{text}` could be a percentage or a factor; write `{text}%`")
    return float(match[1]) / (100 if match[2] else 1)


def _mode(text: str) -> str | None:
    return text if text in _MODES else "off" if TRUTH.get(text) is False else None


def _words(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    unquoted = re.sub(r"""\\\W|'[^']*'|"(?:\\.|[^"\\])*\"""", "", value)
    if lost := re.search(r"\S*\\\S*", unquoted):
        raise ValueError(
            f"this is split as a shell would, which drops the backslashes of `{lost[0]:.60}`. "
            "Write the words as a list, or use forward slashes"
        )
    return shlex.split(value)


def _seconds(text: str) -> float | None:
    match = re.fullmatch(rf"({NUMBER})\s*(|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)", text)
    seconds = float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1) if match else 0
    return seconds if 0 < seconds < 1e7 else None


def _repeats(text: str) -> int | str | None:
    if re.fullmatch(r"\+?\d{1,4}(\.0*)?", text):
        return int(float(text)) or None
    return text if text == "auto" else None


def _package(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        if not re.match(r"[./]|[a-z+]+://", text) or "\n" in text:
            raise ValueError(
                f"`{text}` is not a requirement such as `numpy==1.26.4`; quote one that has a comma"
            ) from None
    return text.strip()


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _plain(text: str) -> str:
    if not text.strip() or "\n" in text or printable(text) != text:
        raise ValueError("expected one line of text")
    return text


def _variable(text: str) -> str:
    if text == "CUDA_VISIBLE_DEVICES":  # the row would run on another GPU than its label says
        raise ValueError("torchmatrix sets this itself. Choose GPUs with `device: cuda:N`")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError(f"`{text}` is not a variable's name; write `NAME: value`")
    return text


def _typed(value: Any) -> Any:
    """Makes an unquoted number or truth value of a parameter what it looks like."""
    if not isinstance(value, Unquoted):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})(_\d{3})*", value):
        return int(value)
    if re.fullmatch(NUMBER, value) and not value.isdigit() and math.isfinite(float(value)):
        return float(value)
    return TRUTH.get(value.lower(), str(value))


def _parameter(name: str) -> str:
    """`{lr: 0,001}` and `{lr:1}` are valid YAML, with a key that nobody meant."""
    if not re.fullmatch(r"-{0,2}[^\W\d][\w./-]*", name):
        raise ValueError(
            f"`{name}` is not a parameter's name; write `name: value`, and decimals with a point"
        )
    return name


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class _OrOne:
    """Tells editors that one value may stand for a list."""

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        schema = handler(core)
        return {"anyOf": [schema, schema["items"]]}


Many = Annotated[list[T], BeforeValidator(_as_list), _OrOne()]
Word = Annotated[T, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]
Text = Annotated[str, AfterValidator(_plain), _SCALAR]
Paragraph = Annotated[str, AfterValidator(lambda text: _plain(" ".join(text.split())))]
Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Torch = Annotated[str, _spelled(_torch, "a version such as 2.6.0, 2.6 or 2.6.0+cu124"), _SCALAR]
Cuda = Annotated[str, _spelled(_cuda, "a CUDA version such as 12.4"), _SCALAR]
Wheel = Annotated[str, _spelled(_wheel, "a build such as cu124 or cpu"), _SCALAR]
Python = Annotated[str, _spelled(_python, "a Python version from 3.8 on, such as 3.11"), _SCALAR]
Device = Annotated[
    str, _spelled(_device, 'auto, cpu, cuda, cuda:N or several cards, as in "cuda:0,1"')
]
Share = Annotated[float, _spelled(_share, "a share such as 5%"), _SCALAR]
Mode = Annotated[
    str, _spelled(_mode, "fail, report or off"), WithJsonSchema({"enum": [*_MODES, False]})
]
ShareOrMode = Annotated[
    float | str,
    _spelled(lambda text: _mode(text) or _share(text), "a share such as 10%, report or off"),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Seconds = Annotated[float, _spelled(_seconds, "a time such as 90s, 10m or 2h"), _SCALAR]
Repeats = Annotated[int | str, _spelled(_repeats, "a whole number from 1 to 9999, or auto")]
Package = Annotated[str, AfterValidator(_package)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Variable = Annotated[str, AfterValidator(_variable)]
Parameter = Annotated[str, AfterValidator(_parameter)]
Params = Annotated[dict[Parameter, Any], BeforeValidator(lambda params: map_leaves(_typed, params))]
Words = Annotated[Many[Scalar], BeforeValidator(_words)]
