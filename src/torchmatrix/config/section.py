"""Validates one mapping of a matrix file, with messages that name its line."""

from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import suggestion
from torchmatrix.config.reader import Document, Place, normal_key

Count = Annotated[int, Field(ge=1, le=10**9)]


class Section(Model):
    """Takes keys in any case. An empty value is the same as none. `x-` keys only hold anchors."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        json_schema_extra={"patternProperties": {"^x-": {}}},
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known: dict[str, Any] = {}
        for written, value in data.items():
            key = normal_key(written)
            if key in known:
                problem = f"`{key}` is set twice. Keep one."
            elif key not in cls.model_fields and not key.startswith("x_"):
                hint = "Put a space after the colon." if ":" in key else ""
                problem = f"unknown key `{written}`. {hint or suggestion(key, cls.model_fields)}"
            else:
                known[key] = value
                continue
            raise PydanticCustomError("key", "{problem}", {"problem": problem, "key": key})
        return {k: value for k, value in known.items() if value is not None and k[:2] != "x_"}


S = TypeVar("S", bound=Section)
_EXPECTED = {
    "model_type": "expected keys with values, such as `{torch: 2.6.0}`",
    "dict_type": "expected keys with values, such as `{name: value}`",
    "string_type": "expected one value",
    "int_parsing": "expected a whole number",
    "int_from_float": "expected a whole number",
    "float_parsing": "expected a number, such as 0.001 or 1e-3",
    "bool_parsing": "expected true or false",
    "missing": "is missing",
    "too_short": "is empty",
}


def validate(kind: type[S], data: Any, document: Document, at: Place = ()) -> S:
    try:
        return kind.model_validate(data)
    except ValidationError as failure:
        lines = []
        for error in failure.errors()[:5]:
            where = document.where(*at, *error["loc"], error.get("ctx", {}).get("key", ""))
            keys = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
            cause = _EXPECTED.get(error["type"], error["msg"].removeprefix("Value error, "))
            if error["type"] == "missing":
                cause += ". Add it" if at else ". `torchmatrix init` writes a file to start from"
            names_its_key = error["type"] == "key" or "[key]" in error["loc"]
            subject = f"`{keys[-1]}`: " if keys and not names_its_key else ""
            lines.append(f"{where}: {subject}{cause}")
        raise UsageError("\n".join(lines)) from None
