"""Prints what an existing Python has installed, without importing any of it."""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
from urllib.parse import unquote, urlsplit


def _requirement(package: importlib.metadata.Distribution) -> str:
    """Names a package by its source if it has one, since an index may hold a stranger's."""
    name = package.metadata["Name"]
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    url, repository = origin.get("url", ""), origin.get("vcs_info")
    if repository:
        return f"{name} @ {repository['vcs']}+{url}@{repository['commit_id']}"
    if url.startswith("http") or (url and os.path.exists(unquote(urlsplit(url).path))):
        return f"{name} @ {url}"
    return f"{name}=={package.version}"


def main() -> None:
    packages = [p for p in importlib.metadata.distributions() if p.metadata and p.metadata["Name"]]
    found = {package.metadata["Name"].lower(): package for package in reversed(packages)}
    inventory = {
        "python": platform.python_version(),
        "torch": found["torch"].version if "torch" in found else None,
        "packages": [_requirement(found[name]) for name in sorted(found)],
    }
    print("\n" + json.dumps(inventory))
