"""Reports warnings that are new in a row, and deprecations that the baseline already raises."""

import re
from collections.abc import Iterator

from torchmatrix.analysis.pair import Check, Pair
from torchmatrix.analysis.summary import Finding
from torchmatrix.basics.text import one_line, opening_words
from torchmatrix.records.samples import Failure, Notice
from torchmatrix.records.series import Series


def _notices(series: Series) -> dict[str, Notice]:
    """Returns the first run's warnings, by category and opening words."""
    found: dict[str, Notice] = {}
    for notice in series.pilot.warnings if series.pilot else []:
        words = opening_words(notice.message.partition("(Triggered internally")[0])
        found.setdefault(f"{notice.category}: {words}", notice)
    return found


def _is_deprecation(notice: Notice) -> bool:
    return bool(
        re.search(r"(?i)deprecat|FutureWarning|will be removed", notice.category + notice.message)
    )


def _described(notice: Notice) -> str:
    where = f" at {notice.where}" if notice.where else ""
    hidden = " (hidden by default)" if notice.hidden else ""
    message = notice.message.partition("(Triggered internally")[0]
    return f"{notice.category}{where}{hidden}: {one_line(message, 240)}"


def _names(text: str) -> set[str]:
    """Finds identifiers such as `weights_only` or `load`, without the packages that hold them."""
    dotted = re.findall(
        r"\w+(?:\.\w+)+|\w+_\w+|\w+(?=\(\))|(?<=`)\w+", re.sub(r"\S*/\S*", "", text)
    )
    return {name.rpartition(".")[2] for name in dotted if not name[0].isdigit()} - {"torch"}


def announcement(failure: Failure, baseline: Series) -> list[str]:
    """Returns the baseline's warning of a coming change, if the crash is about that change."""
    found = []
    for notice in filter(_is_deprecation, _notices(baseline).values()):
        shared = _names(failure.message) & _names(notice.message)
        is_at_the_line = failure.where and notice.where == failure.where
        if len(shared) > 1 or (shared and (is_at_the_line or "AttributeError" in failure.message)):
            found.append(f"The baseline announced it. {_described(notice)}")
    return found[:1]


def at(pair: Pair, where: str) -> list[str]:
    """Lists either side's warnings about this line."""
    old, new = (_notices(series) for series in (pair.baseline, pair.candidate))
    return [
        f"{'Both warn' if key in old and key in new else who}: {_described(notice)}"
        for who, own in (("The baseline warns", old), ("It warns", new))
        for key, notice in own.items()
        if notice.where == where and (own is old or key not in old)
    ]


def _new(pair: Pair) -> Iterator[Finding]:
    known, wish = _notices(pair.baseline), pair.run.settings.gate.warnings
    for key, notice in _notices(pair.candidate).items():
        if key not in known and wish != "ignore":
            message = f"new {_described(notice)}"
            yield Finding(kind="warning", key=key, message=message, fails=wish == "fail")


def _deprecations(pair: Pair) -> Iterator[Finding]:
    is_wanted = pair.run.is_gated and pair.run.settings.gate.warnings != "ignore"
    for key, notice in _notices(pair.baseline).items():
        if is_wanted and pair.candidate is pair.baseline and _is_deprecation(notice):
            yield Finding(
                kind="warning", key=key, message=f"already deprecated: {_described(notice)}"
            )


CHECK = Check(
    {"warning": "raises new warnings"},
    _new,
    ("notices",),
    judges=("programs", "suites"),
    alone=_deprecations,
)
