"""Reads YAML with its line numbers, and leaves every scalar as text: `2.10` is not `2.1`."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import UNREADABLE, decode

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 20
NOT_UTF8 = "this is neither UTF-8 nor UTF-16. Save the file as UTF-8."
_TOO_MUCH = (
    f"with its aliases written out, the file passes 1 MB, {MAX_VALUES:,} values or "
    f"{MAX_DEPTH} levels. Shorten it."
)

Place = tuple[str | int, ...]


class Unquoted(str):
    """Marks a scalar that may stand for a number or a truth value."""


def normal_key(key: object) -> str:
    return re.sub(r"[- ]", "_", str(key).strip().lower())


def _normal(place: Place) -> tuple[str, ...]:
    return tuple(map(normal_key, place))


@dataclass
class Document:
    name: str
    data: Any = None
    lines: dict[tuple[str, ...], int] = field(default_factory=dict)
    values: int = 0
    characters: int = 0
    notes: list[str] = field(default_factory=list)

    def where(self, *place: str | int) -> str:
        """Returns the `file:line` of the deepest part of `place` that was written."""
        found: tuple[str, ...] = ()
        for part in _normal(place):  # one value may stand for a list, so some parts are absent
            found = (*found, part) if (*found, part) in self.lines else found
        return f"{self.name}:{self.lines[found]}" if found in self.lines else self.name

    def error(self, node: yaml.Node, message: str) -> UsageError:
        return UsageError(f"{self.name}:{node.start_mark.line + 1}: {message}")

    def convert(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise self.error(node, _TOO_MUCH)
        self.lines.setdefault(_normal(place), node.start_mark.line + 1)
        if not re.fullmatch(r"tag:yaml.org,2002:\w+", node.tag):
            raise self.error(node, f"the tag {node.tag} means nothing here. Remove it.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, yaml.SequenceNode):
            self._refuse_split_numbers(node)
            return [self.convert(v, (*place, i), depth + 1) for i, v in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        if getattr(node, "style", None):
            return self._text(node)
        if "params" in _normal(place) and re.fullmatch(r"[-+]?\d+(,\d+)+(\.\d+)?", node.value):
            self._question_comma(node)
        return Unquoted(self._text(node))

    def _question_comma(self, node: yaml.Node) -> None:
        problem = (
            f"`{node.value:.40}` has a comma, so it is text. Write a number with a decimal point "
            "and no separators, or put text in quotes."
        )
        if re.search(r"^[-+]?0,\d{3}|,0\d", node.value):
            raise self.error(node, problem)
        self.notes.append(str(self.error(node, problem)))  # it may be a list, such as 0,1

    def _refuse_split_numbers(self, node: yaml.SequenceNode) -> None:
        """YAML reads `[1,000, 2,000]` as four values."""
        groups: list[str] = []
        end = None
        for item in node.value:
            text = item.value if getattr(item, "style", "a collection") is None else "?"
            groups.append(f"{groups.pop()},{text}" if item.start_mark.index - 1 == end else text)
            end = item.end_mark.index
        joined = [group for group in groups if re.fullmatch(r"[-+]?\d+(,\d+)+", group)]
        for group in joined:
            is_one = len(joined) == len(groups) or re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+", group)
            if re.search(r",0\d", group) or (len(groups) > 1 and is_one):
                raise self.error(
                    node,
                    f"the comma in `{group:.40}` splits it into several values. Write a number "
                    "with a decimal point and no separators, and a space after each other comma.",
                )

    def _text(self, node: yaml.Node) -> str:
        self.characters += len(node.value)
        if self.characters > MAX_BYTES:
            raise self.error(node, _TOO_MUCH)
        if UNREADABLE in node.value:
            raise self.error(node, NOT_UTF8)
        if "\0" in node.value:
            raise self.error(node, "`\\0` is no character. Use single quotes around a backslash.")
        if re.fullmatch("[“”‘’].*[“”‘’]", node.value) and not getattr(node, "style", None):
            raise self.error(node, f'{node.value} is in curly quotes. Use straight ones: ".')
        try:  # JSON escapes a rare character as two halves
            return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        except UnicodeDecodeError:
            raise self.error(node, "an escape stands for half a character. Remove it.") from None

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag.endswith(":merge")):
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be one word. Is there a brace too many?")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self.error(key, "`<<` takes the alias of a mapping.")
                    merged = {**self.convert(source, place, depth + 1), **merged}
            elif (name := self._text(key)) in own:
                first = self.lines[_normal((*place, name))]
                raise self.error(key, f"`{name}` is already set on line {first}. Keep one.")
            else:
                self.lines.setdefault(_normal((*place, name)), key.start_mark.line + 1)
                own[name] = self.convert(value, (*place, name), depth + 1)
        return {**merged, **own}


class _Loader(yaml.SafeLoader):
    """Reads tabs and no-break spaces around values as spaces, and gives up on a huge file early."""

    def __init__(self, text: str, document: Document) -> None:
        super().__init__(text)
        self.document = document
        self.nodes = 0
        self.blanks = {"\t", "\xa0"}
        self.margin = ""  # the blanks that the current line starts with
        self.indentation: set[str] = set()  # the characters in the margins so far
        self.has_line_of_spaces = False

    def peek(self, index: int = 0) -> str:
        # PyYAML only finds its way with `peek`. It copies values from the text itself.
        character: str = self.buffer[self.pointer + index]
        return " " if character in self.blanks else character

    def forward(self, length: int = 1) -> None:
        character, in_margin = self.buffer[self.pointer], self.column == len(self.margin)
        super().forward(length)
        if not self.column:
            self.margin = ""
        elif in_margin and length == 1 and character in " \t\xa0":
            self.margin += character.replace("\t", "\t\t")  # as wide as `- `
            self.column = len(self.margin)

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        if self.margin and self.peek() != "\0":
            self.indentation.update(self.margin)
            self.has_line_of_spaces |= not self.margin.strip(" ")
        if self.has_line_of_spaces and "\t" in self.indentation:
            cause = "indented with a tab, and other lines with spaces. Use spaces."
            raise UsageError(f"{self.document.name}:{self.line + 1}: {cause}")

    def scan_block_scalar_indentation(self) -> Any:
        """Leaves a block its first character, unless the file is indented with that."""
        while self.column <= self.indent and self.peek() == " ":  # too far left to be content
            self.forward()
        everywhere, self.blanks = self.blanks, self.indentation or self.blanks
        breaks, deepest, end = super().scan_block_scalar_indentation()
        self.blanks = everywhere
        return breaks, max(deepest, self.column), end

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        node = super().compose_node(parent, index)
        self.nodes += 1
        if self.nodes > MAX_VALUES:  # PyYAML is slow
            raise self.document.error(node, _TOO_MUCH)
        return node


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path}: larger than the limit of 1 MB. Is it the right file?")
        return decode(data)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"{path}: cannot be read ({cause}). Check the path.") from None


def parse(text: str, name: str, may_be_empty: bool = False) -> Document:
    document = Document(name)
    loader: Any = partial(_Loader, document=document)
    try:
        nodes = [node for node in yaml.compose_all(text, loader) if node.value]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f" (begun on line {error.context_mark.line + 1})" if error.context_mark else ""
        cause = ", ".join(filter(None, [error.context and error.context + start, error.problem]))
        hint = "Check indentation, brackets and quotes."
        if error.context == "while scanning a double-quoted scalar":
            hint = "Use single quotes around a backslash."
        raise UsageError(f"{name}:{line}: {cause}. {hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{name}:{line}: there is a control character. Remove it.") from None
    except (RecursionError, ValueError, OverflowError):
        raise UsageError(f"{name}:1: nested too deeply, or has an impossible escape.") from None
    if len(nodes) > 1:
        raise document.error(nodes[1], "a second document starts here. Remove the `---` above.")
    if not (nodes or may_be_empty):
        raise UsageError(
            f"{name}:1: the file is empty. `torchmatrix init` writes one to start from."
        )
    document.data = document.convert(nodes[0], ()) if nodes else None
    return document
