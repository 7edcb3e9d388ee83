"""Runs uv as a project that has a row's indexes and settings.

Only a project's `sources` can tie one package to one index, so uv gets a pyproject.toml.
"""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit

from torchmatrix.basics.errors import RowError
from torchmatrix.basics.model import content_key
from torchmatrix.basics.progress import Update
from torchmatrix.config.matrix import Row
from torchmatrix.install import indexes
from torchmatrix.install.credentials import Credentials
from torchmatrix.install.uv import uv

INDEX_SETTINGS = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("keyring-provider", "allow-insecure-host", "native-tls", "system-certs"),
)
BUILD_SETTINGS = (
    *("build-constraint-dependencies", "config-settings", "config-settings-package"),
    *("extra-build-dependencies", "extra-build-variables", "dependency-metadata"),
    *("no-build-isolation-package", "no-binary", "no-binary-package", "no-build-package"),
)
RESOLUTION_SETTINGS = (
    *("override-dependencies", "constraint-dependencies", "exclude-dependencies"),
    *("exclude-newer", "exclude-newer-package", "prerelease", "prerelease-package", "resolution"),
)
SETTINGS = (*INDEX_SETTINGS, *BUILD_SETTINGS, *RESOLUTION_SETTINGS)
_NAME = "torchmatrix-row"
_FILE = re.compile(r"\.(whl|tar\.gz|zip)($|[?#])")


def _is_flat(url: str, links: list[str]) -> bool:
    if url.startswith("file://"):
        return any(_FILE.search(file.name) for file in Path(unquote(urlsplit(url).path)).glob("*"))
    return any(indexes.is_same(url, link) for link in links)


@dataclass(frozen=True)
class Invocation:
    row: Row
    root: Path
    sources: Mapping[str, str] = field(default_factory=dict)
    """These are the only places to take these packages from: an index, or one file."""
    torch_index: str | None = None
    """This index is searched ahead of the others, for what a build of torch depends on."""

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials.of(self.row, self.root)

    def _settings(self, resolves: bool, variables: dict[str, str]) -> dict[str, Any]:
        given = self.row.resolver.settings if self.row.resolver else {}
        allowed = SETTINGS if resolves else INDEX_SETTINGS + BUILD_SETTINGS
        settings = {key: value for key, value in given.items() if key in allowed}
        known = [dict(index) for index in settings.get("index", [])]
        links = [*settings.get("find-links", []), *variables.get("UV_FIND_LINKS", "").split(",")]
        for index in known:
            index["url"] = indexes.located(index["url"])
            index.setdefault("name", f"index-{content_key(index['url'])}")
        if self.torch_index and self.row.resolver:
            # PyTorch's index has old copies of NumPy and others, and gives no upload times.
            first = {"name": "torch-build", "url": self.torch_index, "exclude-newer": False}
            known.insert(0, first)
            if settings.get("index-strategy", "first-index") == "first-index":
                settings["index-strategy"] = "unsafe-first-match"
        sources = {}
        is_offline = "--no-index" in self.row.packages or settings.get("no-index")
        for name, source in () if is_offline else self.sources.items():
            if _FILE.search(url := indexes.located(source)):
                is_local = url.startswith("file://")
                sources[name] = {"path": unquote(urlsplit(url).path)} if is_local else {"url": url}
                continue
            if not (index := next((i for i in known if indexes.is_same(i["url"], url)), {})):
                index = {"name": f"index-{content_key(url)}", "url": url, "explicit": True}
                known.append(index | ({"format": "flat"} if _is_flat(url, links) else {}))
            sources[name] = {"index": index["name"]}
        return {**settings, "index": known, "sources": sources}

    def run(
        self, *args: str | Path, files: dict[str, str], update: Update | None = None
    ) -> dict[str, str]:
        """Runs `uv pip` among `files` and pyproject.toml, and returns what the files then hold."""
        variables = indexes.uv_variables(self.row, self.root, self.torch_index)
        settings = self._settings("compile" in args, variables)
        about = {"name": _NAME, "version": "0", "dependencies": [*settings["sources"]]}
        document = {"project": about, "tool": {"uv": settings}}
        texts = {**files, "pyproject.toml": tomlkit.dumps(document)}
        texts = {name: self.credentials.reveal(text) for name, text in texts.items()}
        variables = self.credentials.revealed_in(variables)
        options = self.credentials.options([*texts.values(), *variables.values()])
        options += ["--no-index"] if "--no-index" in self.row.packages else []
        with tempfile.TemporaryDirectory(prefix="torchmatrix-") as private:
            for name, text in texts.items():
                Path(private, name).write_text(text)
            command = ["pip", *args, *options, "--directory", private]
            try:
                uv(*command, variables=variables, update=update)
            except RowError as error:
                said = (self.credentials.hide(text) for text in (str(error), error.output))
                message, output = (s.replace(f"{_NAME} depends on", "you require") for s in said)
                raise RowError(message, output) from None
            return {name: self.credentials.hide(Path(private, name).read_text()) for name in files}
