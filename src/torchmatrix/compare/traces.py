"""Makes each run's trace, with the keys of the baseline's."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torchmatrix.compare import lines, tensors
from torchmatrix.compare.files import ContentReader, FilesReader
from torchmatrix.compare.lines import Line
from torchmatrix.compare.text import Author, TextReader
from torchmatrix.compare.trace import METRICS, VALUES, Key, Observation, Runs, Trace
from torchmatrix.compare.values import Number
from torchmatrix.records.computation import Computation
from torchmatrix.records.samples import Sample

PRINTED = ("yielded", "stdout", "stderr")


class Alias(NamedTuple):
    """Holds what each side calls one thing of its own, such as its release or its commit."""

    cue: str
    """This pattern matches the words of a line that gives it."""
    before: str
    after: str


def _text(sample: Sample, source: str) -> str:
    printed = sample.printed or {}
    if source != "yielded":
        return printed.get(source, "")
    return (sample.computation.yielded if sample.computation else "") + printed.get("metrics", "")


class Tracer:
    def __init__(
        self, runs: Runs[Sample], printed: Collection[str] = PRINTED, metrics: Collection[str] = ()
    ) -> None:
        self.metrics, self.baseline = metrics, runs.baseline.computation or Computation()
        candidate = runs.candidates[0].computation or Computation()
        self.candidate = tensors.aligned(self.baseline, candidate)
        noted = [entry for sample in (*runs.candidates, runs.baseline) for entry in sample.authors]
        # A library's line is noted again as the program prints it.
        noted.sort(key=lambda entry: entry[1] == "library")
        self.authors: dict[str, Author] = {lines.shown(line): author for line, author in noted}
        self.texts = [self._reader(source, runs) for source in printed]
        runs = replace(runs, clocks=())  # the lines that a fast clock adds excuse none in a file
        self.files = FilesReader(runs.map(lambda sample: sample.files), self._author)
        values = runs.map(lambda sample: {one.name: one for one in sample.values})
        self.values = {
            name: ContentReader(f"{VALUES}{name}", values.at(name), self._author)
            for name in values.baseline
        }

    def _author(self, line: Line, usual: Author = "program") -> Author:
        return self.authors.get(line.text, usual)

    def _reader(self, source: str, runs: Runs[Sample]) -> TextReader:
        author = partial(self._author, usual="unknown" if source == "stderr" else "program")
        return TextReader(source, runs.map(lambda sample: _text(sample, source)), author)

    def trace(self, sample: Sample) -> Trace:
        found = self.files.trace(sample.files)
        for reader in self.texts:
            found.update(reader.trace(_text(sample, reader.source)))
        for values in (values for values in sample.values if values.name in self.values):
            # Two sides need not have the same variables, so only those of both are compared.
            own = self.values[values.name].trace(values).items()
            found |= {k: v for k, v in own if k.name in values.tensors or isinstance(k.part, int)}
        if sample.computation:
            run = tensors.aligned(self.baseline, sample.computation)
            found.update(tensors.trace(run, (self.baseline, self.candidate)))
        for name in self.metrics:
            value = Number(repr(sample.metrics.get(name, float("nan"))))
            found[Key(METRICS, name, 0, name)] = [Observation(1, value)]
        return found


def respelled(baseline: Trace, candidate: Trace, aliases: Sequence[Alias]) -> Trace:
    """Takes the baseline's value wherever each side only names something of its own."""

    def is_alias(old: Observation, new: Observation) -> bool:
        before, after = old.value.text, new.value.text
        return before != after and any(
            alias.before.startswith(before)
            and alias.after.startswith(after)
            and min(len(before), len(after)) >= min(len(alias.before), 3 if alias.cue else 7)
            and re.search(alias.cue, old.line, re.IGNORECASE)
            for alias in aliases
        )

    found = dict(candidate)
    for key in baseline.keys() & candidate.keys() if aliases else ():
        pairs = zip(baseline[key], candidate[key], strict=False)
        own = [old if is_alias(old, new) else new for old, new in pairs]
        found[key] = own + candidate[key][len(own) :]
    return found
