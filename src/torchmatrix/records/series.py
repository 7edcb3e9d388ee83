"""Groups the samples of one workload in one row."""

from collections import defaultdict
from dataclasses import dataclass, field

from torchmatrix.basics.stats import MIN_AUTO_ROUNDS
from torchmatrix.records.samples import Failure, Sample
from torchmatrix.records.store import Stored


@dataclass
class Series:
    pilot: Sample | None = None
    profile: Sample | None = None
    watches: dict[str, Sample] = field(default_factory=dict)
    """These are by their purpose."""
    rounds: dict[int, Sample] = field(default_factory=dict)
    """These samples have a time, and ran the program to its end."""
    windows: dict[int, Sample] = field(default_factory=dict)
    """These rounds timed only a stretch of steady steps."""
    failure: Failure | None = None

    @property
    def timed(self) -> dict[int, Sample]:
        """The windows decide the speed, until there are enough whole rounds to do so."""
        return self.windows if self.windows and len(self.rounds) < MIN_AUTO_ROUNDS else self.rounds

    @property
    def plain(self) -> dict[int, Sample]:
        """Returns the rounds that ran the whole program in a new Python."""
        return {number: sample for number, sample in self.rounds.items() if not sample.is_warm}

    @property
    def times(self) -> list[float]:
        return [sample.seconds for sample in self.rounds.values() if sample.seconds]

    def times_by_hardware(self) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {}
        for sample in self.rounds.values():
            found.setdefault(sample.hardware or "", []).append(sample.seconds or 0)
        return found

    def paired_with(self, baseline: "Series") -> list[tuple[Sample, Sample]]:
        """Returns the baseline's sample and this row's, for each round that has both."""
        return [(baseline.rounds[n], s) for n, s in self.rounds.items() if n in baseline.rounds]


def series_of(results: Stored) -> defaultdict[tuple[str, str], Series]:
    """Groups the samples by workload and row."""
    found: defaultdict[tuple[str, str], Series] = defaultdict(Series)
    for sample in results.pilots:
        series = Series(pilot=sample, failure=sample.failure)
        series.watches.update({sample.purpose: sample} if sample.purpose else {})
        found[sample.workload, sample.environment] = series
    for sample in sorted(results.samples, key=lambda sample: sample.round):
        series = found[sample.workload, sample.environment]
        series.failure = series.failure or sample.failure
        if sample.seconds:
            (series.windows if sample.is_window else series.rounds)[sample.round] = sample
    for sample in results.watches:
        found[sample.workload, sample.environment].watches[sample.purpose] = sample
    for sample in results.profiles:
        found[sample.workload, sample.environment].profile = sample
    return found
