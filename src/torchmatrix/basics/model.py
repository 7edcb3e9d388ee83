"""Defines the base class of everything that is stored."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

M = TypeVar("M", bound="Model")


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", defer_build=True)

    def but(self: M, **changes: Any) -> M:
        """Returns a copy with these fields changed. A mypy plugin checks their names and types."""
        return self.model_copy(update=changes)


def content_key(*parts: object) -> str:
    """Returns a short name that changes when any part does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
