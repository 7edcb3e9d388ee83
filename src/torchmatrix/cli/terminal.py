"""Talks to the person at the terminal."""

import sys
from collections.abc import Iterable

from torchmatrix.basics.text import redact_urls
from torchmatrix.report.layout import Block, render


def show(blocks: Iterable[Block], markdown: bool = False) -> None:
    print(redact_urls(render(blocks, markdown)), end="", flush=True)


def has_a_person() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def answer_to(question: str) -> str:
    print(f"{question} ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def agrees(question: str) -> bool:
    """Asks a yes-or-no question. Without a terminal, the answer is no."""
    return has_a_person() and answer_to(f"{question} [y/N]").lower() in ("y", "yes")
