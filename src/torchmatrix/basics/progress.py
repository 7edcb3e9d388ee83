"""Shows progress on stderr, as bars on a terminal and as plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from torchmatrix.basics.text import duration, printable, redact

if TYPE_CHECKING:
    from rich.progress import Progress

Update = Callable[[float, float], None]
PLAIN_INTERVAL_S = 10


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    # No refresh thread: it would compete with the workloads for a core.
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[state]}"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
    )


def say(message: str) -> None:
    sys.stderr.write(printable(redact(message)) + "\n")
    sys.stderr.flush()


@contextlib.contextmanager
def task(label: str, amount: Callable[[float], str] = "{:.0f}".format) -> Iterator[Update]:
    """Yields `update(done, total)`. The estimate comes from the pace since the first update."""
    bars = _bars() if sys.stderr.isatty() else None
    label = printable(redact(label))
    if bars:
        bar = bars.add_task(label, total=None, state="")
        bars.start()
    else:
        say(label)
    shown = time.monotonic()
    first: list[float] = []

    def update(done: float, total: float) -> None:
        nonlocal shown
        now = time.monotonic()
        first[:] = first or [now, done]
        if now - shown < (0.1 if bars else PLAIN_INTERVAL_S):
            return
        shown = now
        state = f"{amount(done)} of {amount(total)}"
        if first[1] < done < total:
            state += (
                f", about {duration((now - first[0]) * (total - done) / (done - first[1]))} left"
            )
        if bars:
            bars.update(bar, completed=done, total=total, state=state, refresh=True)
        else:
            say(f"{label}: {state}")

    try:
        yield update
    finally:
        if bars:
            bars.remove_task(bar)
            bars.refresh() if bars.tasks else bars.stop()
