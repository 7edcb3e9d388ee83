"""Reads the user's index, proxy and CA settings. uv reads its own, and is told of pip's."""

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.version import InvalidVersion, Version

from torchmatrix.basics import toml
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import HIDDEN, redact_urls
from torchmatrix.config.matrix import Row

if TYPE_CHECKING:
    import requests
    from pypi_simple import DistributionPackage

TORCH_INDEX = "https://download.pytorch.org/whl"
PYPI = "pypi"
"""This source stands for PyPI, or the mirror that this machine has in its place."""
VARIABLE = re.compile(r"\$\{(\w+)\}")
INDEX_VARIABLE = re.compile("INDEX|LINKS")


def _config_folders() -> list[Path]:
    """Lists the XDG configuration folders, the system's first."""
    system = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    return [*map(Path, system), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def pip_settings() -> dict[str, str]:
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf"]
    files += [folder / "pip/pip.conf" for folder in _config_folders()]
    files += [Path(sys.prefix, "pip.conf"), Path(os.environ.get("PIP_CONFIG_FILE", ""))]
    parser = configparser.RawConfigParser(strict=False)
    if os.environ.get("PIP_CONFIG_FILE") != os.devnull:
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(files)
    sections = filter(parser.has_section, ("global", "install"))
    items = [item for section in sections for item in parser.items(section)]
    items += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in items if value}


def _uv_default_indexes() -> Iterator[str]:
    yield from filter(None, map(os.environ.get, ("UV_DEFAULT_INDEX", "UV_INDEX_URL")))
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in _config_folders())]
    for file in [Path(os.environ.get("UV_CONFIG_FILE", "")), *reversed(files)]:
        with contextlib.suppress(OSError, UsageError, KeyError):
            settings = toml.read(file)
            yield from (index["url"] for index in settings.get("index", []) if index.get("default"))
            yield settings.get("index-url") or settings["pip"]["index-url"]


def default_index() -> str | None:
    """Returns the default index that uv's or pip's settings name, or None for PyPI."""
    return next(_uv_default_indexes(), pip_settings().get("index-url"))


def public_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def is_same(url: str, other: str) -> bool:
    """Compares two URLs without their credentials."""
    bare = {re.sub(r"(?<=://)[^/]*@", "", expanded(u)).rstrip("/") for u in (url, other)}
    return len(bare) == 1


def source_of(url: str) -> str:
    return PYPI if is_same(url, public_index()) else url


def located(source: str) -> str:
    if source_of(source) != PYPI:
        return source
    url = re.sub(r"^[\w.-]+=", "", default_index() or public_index())  # uv takes `name=URL`
    return url if "://" in url else Path(url).absolute().as_uri()


def pip_strategy() -> str:
    """pip searches all indexes. uv would hold NumPy to the old copies on PyTorch's."""
    return os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")


def _exists(location: str) -> bool:
    """pip passes over a missing folder, where uv would stop."""
    parts = urlsplit(location)
    return parts.scheme not in ("", "file") or os.path.exists(parts.path)


def expanded(text: str) -> str:
    """Fills in each `${NAME}` from the environment, and drops a redacted credential."""
    text = text.replace(f"://{HIDDEN}@", "://")
    return VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), text)


def network_variables() -> dict[str, str]:
    pip = pip_settings()
    variables = {}
    for names, value in (
        (("SSL_CERT_FILE",), pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")),
        (("HTTPS_PROXY", "HTTP_PROXY"), pip.get("proxy")),
    ):
        for name in names:
            if found := os.environ.get(name.lower()) or os.environ.get(name) or value:
                variables[name] = found
    return variables


def uv_variables(row: Row, root: Path, torch_index: str | None) -> dict[str, str]:
    """Gives a row's index settings as variables, as other users can read a command line."""
    pip = pip_settings()
    settings = row.resolver.settings if row.resolver else {}
    if row.resolver and not row.resolver.is_pip:
        pip.pop("extra-index-url", None)

    def values(option: str, variable: str = "", separator: str = " ") -> list[str]:
        own = [line.partition(" ")[2] for line in row.packages if line.startswith(f"--{option} ")]
        own = [str(root / value) if value.startswith(".") else expanded(value) for value in own]
        return [*own, *os.environ.get(variable, "").split(separator), *pip.get(option, "").split()]

    def joined(locations: list[str], separator: str) -> str:
        return separator.join(dict.fromkeys(filter(_exists, filter(None, locations))))

    own_default = [url for url in values("index-url") if url and url != pip.get("index-url")]
    has_default = any(index.get("default") for index in settings.get("index", []))
    has_default |= "index-url" in settings
    first = "" if row.resolver else torch_index or ""  # a project's settings take it in
    variables = {
        **network_variables(),
        "UV_DEFAULT_INDEX": next(iter(own_default), "" if has_default else default_index() or ""),
        "UV_INDEX": joined([first, *values("extra-index-url", "UV_INDEX")], " "),
        "UV_FIND_LINKS": joined(values("find-links", "UV_FIND_LINKS", ","), ","),
        "UV_INSECURE_HOST": " ".join(values("trusted-host", "UV_INSECURE_HOST")).strip(),
        "UV_INDEX_STRATEGY": "" if row.resolver else pip_strategy(),
    }
    cleared = dict.fromkeys(("UV_DEFAULT_INDEX", "UV_INDEX_URL") if has_default else (), "")
    return cleared | {name: value for name, value in variables.items() if value}


def torch_index(row: Row, build: str) -> str:
    """Returns the index on which that build of the row's torch is published."""
    if row.index:
        return expanded(row.index)
    root = os.environ.get("TORCHMATRIX_TORCH_INDEX", TORCH_INDEX).rstrip("/")
    origin = row.resolver.origins.get("torch") if row.resolver else None
    if origin and (mirror := re.fullmatch(r"(.*?)(/nightly|/test)?/(cpu|cu\d+)/?", origin.source)):
        root = mirror[1]  # the project's own index has the other builds beside it
    channel = "nightly/" if re.search("nightly|dev", row.torch or "") else ""
    return f"{root}/{channel}{build}"


def http_session() -> "requests.Session":
    """Opens a session with the same proxy and CA settings."""
    import requests

    session = requests.Session()
    session.verify = network_variables().get("SSL_CERT_FILE", True)
    if proxy := pip_settings().get("proxy"):
        session.proxies = {"http": proxy, "https": proxy}
    return session


@cache
def reachable(url: str) -> bool:
    if not url.startswith("http"):
        return _exists(url)
    with http_session() as session, contextlib.suppress(OSError):
        return session.head(f"{url.rstrip('/')}/torch/", timeout=10).status_code not in (403, 404)
    return False


def files_of(package: str, url: str) -> "list[DistributionPackage]":
    """Lists a package's files on an index. Raises OSError if that fails."""
    from pypi_simple import NoSuchProjectError, PyPISimple, UnsupportedRepoVersionError

    try:
        with PyPISimple(url, session=http_session()) as index:
            return index.get_project_page(package, timeout=30).packages
    except (NoSuchProjectError, UnsupportedRepoVersionError) as error:
        raise OSError(str(error)) from None


def releases_of(package: str, url: str) -> list[Version]:
    """Lists those on an index that are neither early nor withdrawn, the oldest first."""
    try:
        files = files_of(package, url)
    except OSError as error:
        cause = redact_urls(str(error))
        raise UsageError(f"the releases of {package} cannot be listed: {cause}") from None
    found = set()
    for file in (file for file in files if not file.is_yanked):
        with contextlib.suppress(InvalidVersion):
            found.add(Version(file.version or ""))
    return sorted(version for version in found if not version.is_prerelease)
