"""Does several things side by side."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def side_by_side(jobs: Sequence[Callable[[], T]], at_once: int) -> Iterator[T]:
    """Yields the results in order. An executor would make Ctrl-C wait for the jobs."""
    futures = [Future[T]() for _ in jobs]
    waiting = queue.SimpleQueue[int]()

    def work() -> None:
        while (place := waiting.get()) >= 0:
            try:
                futures[place].set_result(jobs[place]())
            except Exception as error:
                futures[place].set_exception(error)

    for place in [*range(len(jobs)), *[-1] * at_once]:
        waiting.put(place)
    for _ in range(min(at_once, len(jobs))):
        threading.Thread(target=work, daemon=True).start()
    return (future.result() for future in futures)
