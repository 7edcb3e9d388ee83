"""Reads TOML files."""

from pathlib import Path
from typing import Any

import tomli

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import decode


def read(file: Path, text: type[str] = str) -> dict[str, Any]:
    """Returns nothing if there is no such file. Floats stay `text`, so that 2.10 is not 2.1."""
    try:
        return tomli.loads(decode(file.read_bytes()), parse_float=text) if file.is_file() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{file}: this is not TOML: {error}. Correct it.") from None
