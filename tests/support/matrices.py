"""Loading matrix files in the tests' own process."""

import textwrap

import pytest

from torchmatrix.basics.errors import UsageError
from torchmatrix.config.load import load


class Files:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        file.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if is_text else content)
        return file

    def load(self, content, **overrides):
        return load(self.write("matrix.yaml", content), self.folder, overrides)

    def names(self, content):
        return [row.name for row in self.load(content).rows]

    def meaning(self, content):
        """All but the lines that things came from."""
        matrix = self.load(content)
        return matrix.but(rows=[row.but(origin="") for row in matrix.rows], notes=[])

    def refusal(self, content, **overrides):
        with pytest.raises(UsageError) as refused:
            self.load(content, **overrides)
        return str(refused.value).replace(f"{self.folder}/", "")
