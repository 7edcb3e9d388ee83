"""TOML files."""

import sys
from pathlib import Path
from typing import Any

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read(file: Path, text: type[str] = str) -> dict[str, Any]:
    """Empty if there is no such file. Floats stay `text`, so that 2.10 is not 2.1."""
    try:
        return tomllib.loads(decode(file.read_bytes()), parse_float=text) if file.is_file() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{file}: this is not TOML: {error}. Correct it.") from None
