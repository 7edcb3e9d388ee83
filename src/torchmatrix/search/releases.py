"""Lists what lies between two ends: the releases of a package, or commits."""

from collections.abc import Callable
from pathlib import Path

from packaging.version import Version

from torchmatrix.basics import git
from torchmatrix.basics.errors import UsageError
from torchmatrix.config.matrix import Origin, Resolver, Row
from torchmatrix.facts import catalog
from torchmatrix.install import indexes
from torchmatrix.install.credentials import Credentials
from torchmatrix.search.sides import Side, release

IN_WORDS = {True: "shows it", False: "does not show it"}


def of_torch(first: str, last: str) -> list[str]:
    """Lists the releases. Those between the ends take an end's CUDA build, where they have it."""
    known = catalog.load()
    ends = [end.removesuffix("+cpu").partition("+") for end in (first, last)]
    low, high = sorted(Version(version) for version, *_ in ends)
    between = []
    for version in sorted((v for v in known.releases if low < Version(v) < high), key=Version):
        builds = [build for *_, build in ends if build and known.releases[version].has(build)]
        between.append("+".join([version, *builds[:1]]))
    return [
        "".join(ends[0]),
        *between[:: 1 if low == Version(ends[0][0]) else -1],
        "".join(ends[1]),
    ]


def other_build(good: str, bad: str, shows: Callable[[str], bool | None]) -> str | None:
    """Tries a wheel with one of each, where two neighbours differ in torch and CUDA build."""
    (old, old_build), (new, new_build) = _with_build(good), _with_build(bad)
    if old_build == new_build or old == new:
        return None
    for version, build in ((new, old_build), (old, new_build)):
        known = catalog.load().releases.get(version)
        if known and build in (known.builds or []):
            answer = shows(f"{version}+{build}")
            if answer is not None:
                culprit = "torch is" if answer == (version == new) else f"The {new_build} build is"
                return f"{culprit} to blame: {version}+{build} {IN_WORDS[answer]}."
    change = f"The CUDA build changes there too, from {old_build} to {new_build}"
    return f"{change}, and no wheel here separates the two."


def _with_build(text: str) -> tuple[str, str]:
    version, _, build = text.partition("+")
    known = catalog.load().releases.get(version)
    return version, build or (known.pypi if known else "")


def commits(root: Path, first: str, last: str) -> list[str]:
    between = git.ask(root, "rev-list", "--first-parent", "--reverse", f"{first}..{last}") or ""
    return [commit[:12] for commit in (first, *between.split())]


def _releases(name: str, row: Row, root: Path) -> list[Version]:
    """Lists a package's releases on the index that the project has it from, and the default one."""
    resolver = row.resolver or Resolver()
    sources = [resolver.origins.get(name, Origin()).source or indexes.PYPI]
    sources += [] if name in resolver.explicit else [indexes.PYPI]
    reveal = Credentials.of(row, root).reveal
    found, errors = set(), []
    for url in dict.fromkeys(map(indexes.located, sources)):
        try:
            found.update(indexes.releases_of(name, reveal(url)))
        except UsageError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    return sorted(found)


def of_package(name: str, old: Side, new: Side, root: Path) -> list[str | None]:
    """Lists them in order from the old side's to the new one's. None stands for no package."""
    first, last = old.version(name), new.version(name)
    if not (first and last and (start := release(first)) and (end := release(last))):
        return [first, last]
    if name == "torch":
        return [*of_torch(first, last)]
    low, high = sorted(Version(version.public) for version in (start, end))
    between = [str(version) for version in _releases(name, new.row, root) if low < version < high]
    return [first, *between[:: 1 if start < end else -1], last]
