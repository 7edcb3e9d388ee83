"""Handles passwords and tokens in package URLs.

Nothing that is stored holds one. They are read again from the user's files and variables whenever
uv is about to run, and uv gets them in a private folder outside the cache.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs
import tomli

from torchmatrix.basics import git, paths, project, toml
from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import HIDDEN, redact_urls
from torchmatrix.config.matrix import Row
from torchmatrix.install.indexes import INDEX_VARIABLE, VARIABLE, expanded, pip_settings

MAX_FILE_BYTES = 20e6
MIN_TOKEN_LENGTH = 12  # a shorter variable in a URL is a build or a version
_URL = re.compile(r"""(https?://|ssh://)(?:([^\s/"<>]*)@)?([^\s"'<>,;\\]+)""")
_PACKAGE_FILE = re.compile(
    r"(^|/)((pyproject|uv|pdm|poetry|pylock[^/]*)\.toml|[^/]*\.lock|setup\.(py|cfg)|pip\.conf)$"
    r"|(requirements|constraints).*\.(txt|in)$"
)
_PACKAGE_LINE = re.compile(r"(?i)[-_]index[-_]url|find-links|^-[if] |\w @ |git\+|\.whl|/simple")
_ROW_INDEX = re.compile(r"\bindex['\"]?\s*[:=]")
_PASSWORD_KEY = re.compile(r"""(\bpassword\s*=\s*)("(?:\\.|[^"\\])*"|'[^']*')""")
_SEARCHED = (".toml", ".lock", ".txt", ".in", ".cfg", ".conf", ".yaml", ".yml", "setup.py")


def _read(file: Path) -> str:
    """Decodes a file so that `_rewrite` gives back the very same bytes. A large one is skipped."""
    with contextlib.suppress(OSError, UnicodeError):
        if file.is_file() and file.stat().st_size < MAX_FILE_BYTES:
            return (data := file.read_bytes()).decode(_encoding(data), "surrogateescape")
    return ""


def _encoding(data: bytes) -> str:
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")


def _rewrite(file: Path, text: str) -> None:
    """Replaces the file, which may be a hard link or be read by another process."""
    new = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    new.write_bytes(text.encode(_encoding(file.read_bytes()), "surrogateescape"))
    new.chmod(file.stat().st_mode)
    new.replace(file)


def _names_packages(name: str, line: str) -> bool:
    """Tells a package's URL from one that the program uses, which has to stay as it is."""
    is_a_row = re.search(r"matrix[^/]*\.ya?ml$", name) and _ROW_INDEX.search(line)
    return "://" in line and bool(
        is_a_row or _PACKAGE_FILE.search(name) or _PACKAGE_LINE.search(line)
    )


def _hidden(url: re.Match[str]) -> str:
    """Hides a URL's secrets, unless variables stand for them."""
    return url[0] if re.search(r"[$%]\{|\{\w+\}", url[0]) else redact_urls(url[0])


def scrub(folder: Path) -> None:
    """Hides the credentials for packages in a copy of a project."""
    for file in (file for file in sorted(folder.rglob("*")) if not file.is_symlink()):
        name, text = str(file.relative_to(folder)), _read(file)
        if "\0" in text or not ("://" in text or "password" in text):
            continue
        new = "\n".join(
            _URL.sub(_hidden, line) if _names_packages(name, line) else line
            for line in text.split("\n")
        )
        if file.name in ("pyproject.toml", "pdm.toml", "poetry.toml"):
            new = _PASSWORD_KEY.sub(lambda m: m[0] if "${" in m[0] else f'{m[1]}"{HIDDEN}"', new)
        if new != text:
            _rewrite(file, new)


def _texts(folder: Path) -> Iterator[str]:
    """Yields the files that may name an index. git may ignore one for its password."""
    files = {*folder.glob("*"), *folder.glob("requirements*/*")}
    with contextlib.suppress(UsageError):
        # Deeper down, text files are mostly data.
        near = (
            f for f in project.files(folder) if len(f.parts) < 3 or _PACKAGE_FILE.search(str(f))
        )
        files |= {folder / file for file in near}
    yield from (_read(file) for file in sorted(files) if file.name.endswith(_SEARCHED))


def _with_login(url: str, login: dict[str, Any]) -> str:
    parts = [
        quote(expanded(str(login.get(key) or "")), safe="") for key in ("username", "password")
    ]
    is_usable = any(parts) and "@" not in url and login.get("password") != HIDDEN
    return url.replace("://", f"://{':'.join(parts)}@", 1) if is_usable else url


def tool_settings(folder: Path, tool: str) -> list[dict[str, Any]]:
    """Reads the configuration of `poetry` or `pdm`, the user's first and the project's last."""
    if tool == "pdm":
        usual = platformdirs.user_config_path("pdm") / "config.toml"
        files = [Path(os.environ.get("PDM_CONFIG_FILE") or usual)]
    else:
        home = os.environ.get("POETRY_CONFIG_DIR") or os.environ.get("POETRY_HOME")
        own = Path(home or platformdirs.user_config_path("pypoetry"))
        files = [own / "config.toml", own / "auth.toml"]
    return [toml.read(file) for file in (*files, folder / f"{tool}.toml")]


def pdm_sources(folder: Path, pyproject: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Merges PDM's sources with what its configuration adds to them, by name."""
    declared = pyproject.get("tool", {}).get("pdm", {}).get("source", [])
    sources = {source["name"]: source for source in declared}
    variables = {k[9:].lower(): v for k, v in os.environ.items() if k.startswith("PDM_PYPI_")}
    stored = [settings.get("pypi", {}) for settings in reversed(tool_settings(folder, "pdm"))]
    for table in (variables, *stored):
        named = {name: keys for name, keys in table.items() if isinstance(keys, dict)}
        named["pypi"] = {key: value for key, value in table.items() if key not in named}
        for name, keys in named.items():
            sources[name] = {**keys, **sources.get(name, {})}
    return sources


def _login_in(prefix: str, name: str) -> dict[str, Any]:
    prefix += "_" + re.sub(r"\W", "_", name).upper()
    return {key: os.environ.get(f"{prefix}_{key.upper()}") for key in ("username", "password")}


def _tool_logins(folder: Path, pyproject: dict[str, Any]) -> Iterator[str]:
    """Yields the URLs of a project's indexes, with the logins that its tool keeps by name."""
    tools = pyproject.get("tool", {})
    of_uv = (tools.get("uv", {}), toml.read(folder / "uv.toml"))
    for index in (index for settings in of_uv for index in settings.get("index", [])):
        yield _with_login(index["url"], _login_in("UV_INDEX", index.get("name", "")))
    for source in tools.get("poetry", {}).get("source", []):
        login: dict[str, Any] = {}
        for settings in tool_settings(folder, "poetry"):
            login |= settings.get("http-basic", {}).get(source["name"], {})
        given = _login_in("POETRY_HTTP_BASIC", source["name"])
        yield _with_login(source.get("url", ""), given if any(given.values()) else login)
    if "pdm" in tools or (folder / "pdm.lock").exists():
        for source in pdm_sources(folder, pyproject).values():
            yield _with_login(source.get("url", ""), source)


def _sources_of(row: Row, root: Path) -> Iterator[str]:
    yield from [row.index or "", *row.packages, *row.upgrade, *row.constraints, *row.keep]
    named = root / os.path.expanduser(row.project or "")
    yield _read(named)
    folder = named if named.is_dir() else named.parent
    settings = [_read(folder / "pyproject.toml")]
    if row.commit:
        patterns = [f"*{ending}" for ending in _SEARCHED]
        yield git.ask(root, "grep", "-hI", "://", row.commit, "--", *patterns) or ""
        file = os.path.join(os.curdir, os.path.relpath(folder / "pyproject.toml", root))
        settings.append(git.ask(root, "show", f"{row.commit}:{file}") or "")
    for place in dict.fromkeys([folder, root]):
        yield from _texts(place)
    for text in settings:
        with contextlib.suppress(ValueError, UsageError, KeyError, TypeError, AttributeError):
            yield from _tool_logins(folder, tomli.loads(text))
    yield from [*os.environ.values(), *pip_settings().values()]


def _bare(url: str) -> str:
    return _URL.sub(r"\1\3", url)


@dataclass(frozen=True, repr=False)
class Credentials:
    urls: tuple[str, ...]
    """These are the known URLs that hold a secret, with their variables filled in."""
    tokens: dict[str, str]
    """These are the long values of variables in those URLs, by name."""

    @classmethod
    def of(cls, row: Row, root: Path) -> "Credentials":
        written = [url[0] for text in _sources_of(row, root) for url in _URL.finditer(text)]
        names = (name for url in written for name in VARIABLE.findall(_bare(url)))
        values = {name: os.environ.get(name, "") for name in names}
        urls = (expanded(url) for url in written if HIDDEN not in url)
        return cls(
            tuple(dict.fromkeys(u for u in urls if redact_urls(u) != u and "${" not in u)),
            {k: v for k, v in values.items() if re.fullmatch(rf"[\w=-]{{{MIN_TOKEN_LENGTH},}}", v)},
        )

    def hide(self, text: str) -> str:
        for name, value in self.tokens.items():
            text = text.replace(value, f"${{{name}}}")
        return redact_urls(text)

    def _revealed(self, url: re.Match[str]) -> str:
        scheme, login, rest = url.groups()
        if login not in (None, HIDDEN):
            return url[0]
        bare = scheme + rest
        if same := [known for known in self.urls if redact_urls(_bare(known)) == bare]:
            return same[0]
        # A login goes to its own server only, and unasked only to what lies under its own URL.
        fitting = [
            match
            for match in filter(None, map(_URL.match, self.urls))
            if match[2]
            and (match[1], match[3].split("/")[0]) == (scheme, rest.split("/")[0])
            and (
                login
                or re.match(re.escape(match[3].split("@")[0].rstrip("/")) + "[/@]", rest + "/")
            )
        ]
        best = max(fitting, key=lambda m: len(os.path.commonpath([m[3], rest])), default=None)
        return f"{scheme}{best[2]}@{rest}" if best else bare

    def reveal(self, text: str) -> str:
        """Gives each URL its credentials. Without any, uv still has .netrc and the keyring."""
        filled = VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), text)
        return _URL.sub(self._revealed, filled)

    def revealed_in(self, variables: dict[str, str]) -> dict[str, str]:
        return {k: self.reveal(v) if INDEX_VARIABLE.search(k) else v for k, v in variables.items()}

    def restored(self, text: str) -> str:
        return _URL.sub(lambda url: self._revealed(url) if HIDDEN in url[0] else url[0], text)

    def restore(self, folder: Path) -> None:
        """Undoes `scrub` in a private copy."""
        for file in [file for file in folder.rglob("*") if file.name.endswith(_SEARCHED)]:
            if HIDDEN in (text := _read(file)):
                _rewrite(file, self.restored(text))

    def options(self, texts: Iterable[str]) -> list[str]:
        """uv keeps logins out of its cache, but stores a token in a URL's path or query."""
        urls = (_bare(url[0]) for text in texts for url in _URL.finditer(text))
        return ["--no-cache"] if any(self.hide(url) != url for url in urls) else []

    def scrub_environment(self, folder: Path) -> None:
        for file in folder.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
            text = file.read_text()
            if (hidden := _URL.sub(lambda url: self.hide(url[0]), text)) != text:
                paths.write_whole(file, hidden)
