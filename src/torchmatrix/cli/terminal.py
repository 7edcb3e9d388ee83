"""Talking to the person at the terminal."""

import sys
from collections.abc import Iterable

from torchmatrix.basics.text import redact_urls
from torchmatrix.report.layout import Block, render


def show(blocks: Iterable[Block], markdown: bool = False) -> None:
    print(redact_urls(render(blocks, markdown)), end="", flush=True)


def agrees(question: str) -> bool:
    """Asks a yes-or-no question. Without a terminal, the answer is no."""
    if not sys.stdin or not sys.stdin.isatty():
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
