"""Makes a trace from a text. Lines with the same words are a series, and each slot is a key.

What the reruns show is learnt first, and then applies to every run alike: which parts of a line
they word otherwise, and which lines come in no fixed order.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

from torchmatrix.basics.data import grouped
from torchmatrix.compare import lines, templates
from torchmatrix.compare.lines import Line
from torchmatrix.compare.trace import COUNT, Key, Observation, Runs, Trace, tally
from torchmatrix.compare.values import Number, Token

NEW_LINES, ORDER, TRACEBACK = "<new lines>", "<order>", "Traceback(most recent call last):"
ERROR = re.compile(r"[\w.]*(Error|Exception)(:|$)")

Author = Literal["program", "unknown", "library"]
"""Only the program's own lines are results whole. Of the unknown, only the values are."""
AuthorOf = Callable[[Line], Author]
ByWords = dict[str, list[Line]]


def _texts(run: Iterable[Line], slots: Sequence[int]) -> list[tuple[str, ...]]:
    return [tuple(line.fields[slot].value.text for slot in slots) for line in run]


def _shuffled(first: ByWords, *reruns: ByWords) -> Iterator[tuple[str, list[int]]]:
    """Yields each series that a rerun has in another order, with the slots to match it by."""
    for words, new in (series for run in reruns for series in run.items() if series[0] in first):
        old, usual = first[words], first[words][0].fields
        slots = sorted(range(len(usual)), key=lambda n: not usual[n].value.is_discrete)
        same = [n for n in slots if sorted(_texts(old, [n])) == sorted(_texts(new, [n]))]
        for own in ([n for n in same if usual[n].value.is_discrete], same):
            before, after = _texts(old, own), _texts(new, own)
            if before != after and Counter(before) == Counter(after):
                yield words, [*same, *(n for n in slots if isinstance(usual[n].value, Number))]


class TextReader:
    def __init__(
        self,
        source: str,
        texts: Runs[str],
        author_of: AuthorOf,
        is_structure: bool = False,
        is_for_people: bool = True,
    ) -> None:
        self.source, self.author_of = source, author_of
        read = lines.read_values if is_structure else lines.read
        self.parse = partial(read, is_for_people=is_for_people)
        cuts = map(self.parse, (texts.baseline, *texts.controls, *texts.candidates))
        ends = [(gap - 1, len(found) - gap - 1) for found, gap in cuts if gap is not None]
        self.kept = [max(0, min(side)) for side in zip(*ends, strict=True)]
        """Where any output is too long to keep whole, all keep this many first and last lines."""
        self.templates: list[templates.Template] = []
        plain = texts.map(self._lines)
        self.templates = templates.learn(plain.baseline, plain.controls)
        runs = texts.map(lambda text: grouped((line.words, line) for line in self._lines(text)))
        self.baseline, others = runs.baseline, [*runs.controls, *runs.candidates]
        self.timed = {words for run in runs.clocks for words in run}
        own = {words for words, run in self.baseline.items() if self._is_the_programs(run)}
        self.in_order = own.intersection(*runs.candidates)
        """The order of these lines is compared. One that comes or goes is a change of its own."""
        self.steady = {
            w for w in own if all(len(run.get(w, ())) == len(self.baseline[w]) for run in others)
        }
        """These come equally often in every run. Of the others, only the first has a place."""
        sides = filter(None, [[self.baseline, *runs.controls], runs.candidates])
        self.unordered = grouped(found for side in sides for found in _shuffled(*side))

    def _lines(self, text: str) -> Sequence[Line]:
        found = self.parse(text)[0]
        if self.kept:
            found = found[: self.kept[0]] + found[len(found) - self.kept[1] :]
        return templates.applied(found, *self.templates) if self.templates else found

    def fractions(self) -> int:
        """Counts the values that are not whole, such as 0.5 and 0.5s, in each series' last line."""
        last = (field.value for run in self.baseline.values() for field in run[-1].fields)
        return sum(not v.is_discrete or bool(re.match(r"\d+\.\d*[1-9]", v.text)) for v in last)

    def _is_the_programs(self, run: Iterable[Line]) -> bool:
        return any(self.author_of(line) == "program" for line in run)

    def _is_news(self, line: Line) -> bool:
        """A log gains lines that say nothing of the results, unless they are a traceback."""
        is_a_result = self.source != "stderr" or line.words == TRACEBACK or ERROR.match(line.text)
        is_new = line.words not in self.baseline and line.words not in self.timed
        return bool(is_new and is_a_result and self.author_of(line) == "program")

    def trace(self, text: str) -> Trace:
        run = self._lines(text)
        by_words, found = grouped((line.words, line) for line in run), Trace()
        for words, usual in self.baseline.items():
            own = by_words.get(words, [])
            if orders := self.unordered.get(words):
                own = sorted(own, key=lambda line: _texts([line], orders[0]))
            shown = own[-1] if own else usual[0]._replace(text="")
            key = Key(self.source, words, COUNT, usual[0].text, self._is_the_programs(usual))
            found[key] = tally(len(own), shown.number, shown.text)
            is_result = any(self.author_of(line) != "library" for line in usual)
            for slot, field in enumerate(usual[0].fields):
                found[Key(self.source, words, slot, field.label, is_result)] = [
                    Observation(number, line.fields[slot].value, line.number, line.text)
                    for number, line in enumerate(own, 1)
                ]
        new = [line for line in run if self._is_news(line)]
        texts, place = "\n".join(line.text for line in new), new[0].number if new else 0
        found[Key(self.source, NEW_LINES, COUNT)] = tally(len(new), place, texts)
        ordered = (line for line in run if line.words in self.in_order)
        placed = (n for n in ordered if n.words in self.steady or n is by_words[n.words][0])
        found[Key(self.source, ORDER)] = [
            Observation(number, Token(line.words), line.number, line.text)
            for number, line in enumerate(placed, 1)
        ]
        return found
