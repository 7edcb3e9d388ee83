"""Defines a report's blocks, which the terminal and Markdown each draw in their own way."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tabulate import tabulate

from torchmatrix.basics.text import one_line, printable

WIDTH = 120


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Item:
    text: str
    label: str = ""
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Command:
    label: str
    text: str


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...] = ()

    @classmethod
    def of(cls, rows: list[dict[str, str]], numeric: Iterable[int] = ()) -> "Table":
        """Each row has the same headers as its keys."""
        headers = [*rows[0]] if rows else []
        return cls(headers, [[*row.values()] for row in rows], tuple(numeric))

    def draw(self, style: str, rows: list[list[str]], headers: list[str]) -> str:
        align = ["right" if column in self.numeric else "left" for column in range(len(headers))]
        return tabulate(
            rows, headers, style, disable_numparse=True, colalign=align if rows else None
        )


Block = Heading | Paragraph | Item | Command | Table


def _filled(text: str, first: str = "", rest: str = "") -> str:
    """A path stays whole, so that it can be pasted."""
    wrapper = textwrap.TextWrapper(WIDTH, first, rest, break_on_hyphens=False)
    wrapper.break_long_words = "/" not in text
    return wrapper.fill(one_line(text, 2000))


def _fitted(table: Table) -> str:
    """Wraps the widest columns until the table fits."""
    rows = [[one_line(cell) for cell in row] for row in table.rows]
    headers = [one_line(header, 24) for header in table.headers]
    least = [len(header) + 2 for header in headers]
    widths = [max([room, *(len(row[n]) for row in rows)]) for n, room in enumerate(least)]
    while sum(widths) + 2 * (len(widths) - 1) > WIDTH:
        spare = [n for n in range(len(widths)) if widths[n] > least[n] and n not in table.numeric]
        if not spare:
            break
        widths[max(spare, key=widths.__getitem__)] -= 1
    wrapped = [
        [textwrap.fill(cell, width) for cell, width in zip(row, widths, strict=True)]
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in table.draw("simple", wrapped, headers).splitlines())


def _as_text(block: Block) -> str:
    if isinstance(block, Table):
        return _fitted(block)
    if isinstance(block, Command):
        gap = "\n" if "\n" in block.text else " "
        return f"{block.label}:{gap}{printable(block.text)}"  # unwrapped, so that it can be pasted
    if isinstance(block, Item):
        first = f"  {block.label + ' ':<19}" if block.label else "  - "
        rest = " " * len(first)
        details = (_filled(detail, rest, rest) for detail in block.details)
        return "\n".join([_filled(block.text, first, rest), *details])
    return _filled(block.text)


def escaped(text: str) -> str:
    """Escapes text for Markdown. On GitHub, `@` would notify people and `#` link to threads."""
    text = re.sub(
        r"[\\`*\[\]|~$!#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=:)/(?=/)",
        r"\\\g<0>",
        one_line(text, 2000),
    )
    return html.escape(text, quote=False).replace("@", "@&#8203;")


def _as_markdown(block: Block) -> str:
    if isinstance(block, Table):
        rows = [[escaped(cell) for cell in row] for row in block.rows]
        return block.draw("pipe", rows, [escaped(header) for header in block.headers])
    if isinstance(block, Command):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        return f"\n{block.label}:\n\n{fence}\n{printable(block.text)}\n{fence}"
    if isinstance(block, Item):
        label = f"**{block.label.strip()}**: " if block.label else ""
        return f"- {label}" + "\n  - ".join(map(escaped, [block.text, *block.details]))
    return ("### " if isinstance(block, Heading) else "") + escaped(block.text)


def within(sections: Iterable[Iterable[Block]], most_bytes: int) -> Iterator[Block]:
    """Shortens the longest sections until their Markdown fits, so that each keeps its start."""
    kept = [[(block, len(_as_markdown(block).encode()) + 2) for block in own] for own in sections]
    counts, sizes = list(map(len, kept)), [sum(size for _, size in own) for own in kept]
    while sum(sizes) > most_bytes:
        longest = sizes.index(max(sizes))
        sizes[longest] -= kept[longest].pop()[1]
    for own, count in zip(kept, counts, strict=True):
        yield from (block for block, _ in own)
        if len(own) < count:
            yield Item(f"{count - len(own)} more are in report.html and summary.json.", "cut")


def render(blocks: Iterable[Block], markdown: bool = False) -> str:
    pieces: list[str] = []
    previous: Block | None = None
    for block in blocks:
        follows_on = isinstance(block, Item) or type(block) is type(previous) is Command
        tight = (follows_on and not isinstance(previous, Table)) or isinstance(previous, Heading)
        if previous and (not tight or (markdown and not isinstance(previous, Item))):
            pieces.append("")
        pieces.append(_as_markdown(block) if markdown else _as_text(block))
        previous = block
    return "\n".join(pieces) + "\n"
