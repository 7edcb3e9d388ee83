"""Taking the uncounted runs that the checks wish for, until they wish for none."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torchmatrix.analysis.checks import checks_for
from torchmatrix.analysis.pair import Pair, Wish
from torchmatrix.basics import progress
from torchmatrix.basics.model import content_key
from torchmatrix.measure.ledger import Ledger
from torchmatrix.measure.passes import Passes, Taken
from torchmatrix.measure.sampler import Contender


@dataclass
class Watches:
    passes: Passes
    ledger: Ledger
    rows: dict[str, Contender]
    at_once: int
    recorded: dict[str, Taken] = field(default_factory=dict)
    """The baseline's operator calls or files, by the options that recorded them."""

    def take_all(self, pairs: Callable[[], list[Pair]]) -> None:
        while wishes := self._wishes(pairs()):
            purposes = ", ".join(dict.fromkeys(wish.purpose for _, wish in wishes))
            with progress.task(f"{self.passes.workload.name}: results ({purposes})"):
                self._take(wishes)

    def _wishes(self, pairs: list[Pair]) -> list[tuple[str, Wish]]:
        """Each with its row. Several candidates may wish for the same run of the baseline."""
        found = {
            (row, wish.purpose): (row, wish)
            for pair in pairs
            for check in checks_for(pair)
            for wish in check.wishes(pair)
            for row in [pair.run.plan.baseline if wish.side == "baseline" else pair.row.name]
        }
        return list(found.values())

    def _take(self, wishes: list[tuple[str, Wish]]) -> None:
        baseline = self.rows[self.ledger.run.plan.baseline]
        recordings = {content_key(w.recording): w.recording for _, w in wishes if w.recording}
        self.recorded = {key: taken for key, taken in self.recorded.items() if key in recordings}
        runs = [(k, (baseline, own, 1)) for k, own in recordings.items() if k not in self.recorded]
        runs += [
            (wish.purpose, (self.rows[row], wish.instruments, wish.round))
            for row, wish in wishes
            if not wish.recording
        ]
        for start in range(0, len(runs), self.at_once):
            batch = runs[start : start + self.at_once]
            samples = self.passes.watch([run for _, run in batch])
            for (name, _), taken in zip(batch, samples, strict=True):
                if name in recordings:
                    self.recorded[name] = taken
                else:
                    self._store(name, taken)
        for row, wish in wishes:
            if wish.recording:
                calls = self.recorded[content_key(wish.recording)]
                self._store(
                    wish.purpose, self.passes.replay(self.rows[row], calls, wish.instruments)
                )

    def _store(self, purpose: str, taken: Taken) -> None:
        self.ledger.add(replace(taken, sample=taken.sample.but(purpose=purpose)))
