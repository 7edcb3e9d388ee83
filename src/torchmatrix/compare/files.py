"""Makes a trace from the files that a run wrote, and from the values that its tests had."""

import os
import re
from collections.abc import Sequence

from torchmatrix.basics.data import grouped
from torchmatrix.compare import lines
from torchmatrix.compare.lines import Line
from torchmatrix.compare.text import NEW_LINES, AuthorOf, TextReader
from torchmatrix.compare.trace import (
    COUNT,
    FILE_NAMES,
    VALUES,
    Key,
    Observation,
    Runs,
    Trace,
    tally,
)
from torchmatrix.compare.values import Number, Sketch, Token
from torchmatrix.records.computation import WrittenFile

ARRAY, BYTES = "array", "bytes"
Files = Sequence[WrittenFile]


class ContentReader:
    """Reads one file's content from any run. Its keys have the name that the baseline gave it."""

    def __init__(self, source: str, files: Runs[WrittenFile], author: AuthorOf) -> None:
        self.source, self.file = source, (file := files.baseline)
        # Libraries add entries to what they save, and also drop those of their own objects.
        if file.form in ("objects", "pickled"):
            own = lines.read_values(file.text, False)[0] if file.form == "pickled" else ()
            needed = {line.words for line in own}
            author = lambda line: "program" if line.words in needed else "unknown"  # noqa: E731
        is_for_people = source.startswith(VALUES) or file.name.endswith(".log")
        texts = files.map(lambda own: own.text)
        self.text = TextReader(source, texts, author, file.form != "text", is_for_people)

    def trace(self, file: WrittenFile) -> Trace:
        found = self.text.trace(file.text) if self.file.text or file.text else {}
        for name in self.file.tensors:
            value = Sketch(file.tensors[name]) if name in file.tensors else Token("nothing")
            found[Key(self.source, name, ARRAY, name)] = [Observation(1, value)]
        # Reading a file only serves to excuse rounding, and to say what moved.
        is_result = self.file.form not in ("opaque", "plot")
        checksum = Token(f"{file.unread_checksum:x}")
        found[Key(self.source, "", BYTES, is_result=is_result)] = [Observation(1, checksum)]
        return found


def _name(file: WrittenFile) -> Line:
    """Numbers in a name, such as a date or a loss, do not keep a file from its counterpart."""
    spaced = re.sub(r"_|(?<=[^\W\d])(?=\d+(?![a-f\d]))|(?<=\d)(?=\.[^\W\d])", " ", file.name)
    whole = re.search(r"(?<![A-Za-z\d])[\da-f]{7,}(?![A-Za-z\d])", file.name)
    text = lines.masked(file.name.replace("_", " ") if whole else spaced)
    return lines.split(0, file.name, text + " deleted" * (file.form == "deleted"))


def _shape(name: str) -> str:
    return f"{name.count('/')} folders deep, {os.path.splitext(name)[1]}"


class FilesReader:
    def __init__(self, files: Runs[Files], author: AuthorOf) -> None:
        names = [_name(file) for file in files.baseline]
        others = [{_name(file).words for file in run} for run in files.controls]
        self.fixed = {n.words for n in names if not others or any(n.words in run for run in others)}
        self.random = {_shape(name.text) for name in names if name.words not in self.fixed}
        """No rerun writes these names again, so such files are matched by their order."""
        self.baseline = self._series(files.baseline)
        runs = files.map(self._places)
        self.readers = {
            place: ContentReader(file.name, runs.at(place), author)
            for place, file in runs.baseline.items()
        }

    def _pattern(self, file: WrittenFile) -> Line:
        name, shape = _name(file), _shape(file.name)
        is_random = name.words not in self.fixed and shape in self.random
        return name._replace(words=shape, fields=()) if is_random else name

    def _series(self, files: Files) -> dict[str, list[tuple[Line, WrittenFile]]]:
        found = grouped(((name := self._pattern(file)).words, (name, file)) for file in files)
        for series in found.values():
            series.sort(key=lambda one: [_rank(field.value) for field in one[0].fields])
        return found

    def _places(self, files: Files) -> dict[tuple[str, int], WrittenFile]:
        series = self._series(files).items()
        return {(words, n): file for words, own in series for n, (_, file) in enumerate(own)}

    def trace(self, files: Files) -> Trace:
        run, found = self._series(files), Trace()
        for words, usual in self.baseline.items():
            own = run.get(words, [])
            last = max(own, usual, key=len)[-1][1]
            found[Key(FILE_NAMES, words, COUNT, last.form)] = tally(len(own), line=last.name)
            for slot, _ in enumerate(usual[0][0].fields):
                found[Key(FILE_NAMES, words, slot)] = [
                    Observation(number, name.fields[slot].value, line=name.text)
                    for number, (name, _) in enumerate(own, 1)
                ]
            for place, (_, file) in enumerate(own[: len(usual)]):
                found.update(self.readers[words, place].trace(file))
        new = [file for words in run if words not in self.baseline for _, file in run[words]]
        names = "\n".join(file.name + "\tdeleted" * (file.form == "deleted") for file in new)
        found[Key(FILE_NAMES, NEW_LINES, COUNT)] = tally(len(new), line=names)
        return found


def _rank(value: Number | Token) -> float:
    """Orders numbered files. The others stay in the order in which they were written."""
    return value.value if isinstance(value, Number) and value.is_discrete else 0
