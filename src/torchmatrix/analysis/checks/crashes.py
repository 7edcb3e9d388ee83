"""Judges a crash that did not happen again at once, as that of a race does not."""

from collections.abc import Iterator

from torchmatrix.analysis.pair import Check, Pair, RunRequest, Statement, Untested
from torchmatrix.analysis.summary import Finding, Size
from torchmatrix.basics.text import one_line, opening_words
from torchmatrix.records.samples import Failure

FIRST = "first run"
_AGAIN = [f"after a crash {number}" for number in range(1, 5)]


def finding(failure: Failure) -> Finding:
    return Finding(
        kind="crash",
        key=f"{failure.status} {failure.message.partition(':')[0]} {failure.where}",
        message=f"{failure.where}: {failure.message}" if failure.where else failure.message,
        fails=True,
        where=failure.where,
        sizes={opening_words(failure.message): Size()},
    )


def _first_crash(pair: Pair) -> Failure | None:
    first = pair.candidate.watches.get(FIRST)
    return first.failure if first and FIRST not in pair.baseline.watches else None


def _requests(pair: Pair) -> list[RunRequest]:
    missing = [purpose for purpose in _AGAIN if purpose not in pair.candidate.watches]
    runs = [RunRequest("candidate", purpose, {}, may_fork=False) for purpose in missing]
    return runs if _first_crash(pair) else []


def _compare(pair: Pair) -> Iterator[Statement]:
    if not (first := _first_crash(pair)):
        return
    later = (pair.candidate.watches.get(purpose) for purpose in _AGAIN)
    if again := next((sample.failure for sample in later if sample and sample.failure), None):
        yield finding(again).but(details=["It crashes only in some runs."])
        return
    cause, is_open = one_line(finding(first).message, 200), bool(_requests(pair))
    runs = f"{1 if is_open else len(_AGAIN) + 1} without observation did not"
    yield Untested(f"a rare crash: its first run crashed ({cause}), and {runs}", blocks=is_open)


CHECK = Check({"crash": "crashes"}, _compare, severity=7, requests=_requests)
