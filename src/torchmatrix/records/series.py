"""The samples of one workload in one row."""

from collections import defaultdict
from dataclasses import dataclass, field

from torchmatrix.records.samples import Failure, Sample
from torchmatrix.records.store import Stored


@dataclass
class Series:
    pilot: Sample | None = None
    profile: Sample | None = None
    watches: dict[str, Sample] = field(default_factory=dict)
    """By their purpose."""
    rounds: dict[int, Sample] = field(default_factory=dict)
    """The samples that have a time."""
    failure: Failure | None = None

    @property
    def times(self) -> list[float]:
        return [sample.seconds for sample in self.rounds.values() if sample.seconds]

    def times_by_hardware(self) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {}
        for sample in self.rounds.values():
            found.setdefault(sample.hardware or "", []).append(sample.seconds or 0)
        return found

    def paired_with(self, baseline: "Series") -> list[tuple[Sample, Sample]]:
        """The baseline's sample and this row's, for each round that has both."""
        return [(baseline.rounds[n], s) for n, s in self.rounds.items() if n in baseline.rounds]


def series_of(results: Stored) -> defaultdict[tuple[str, str], Series]:
    """By workload and row."""
    found: defaultdict[tuple[str, str], Series] = defaultdict(Series)
    for sample in results.pilots:
        found[sample.workload, sample.environment] = Series(pilot=sample, failure=sample.failure)
    for sample in sorted(results.samples, key=lambda sample: sample.round):
        series = found[sample.workload, sample.environment]
        series.failure = series.failure or sample.failure
        if sample.seconds:
            series.rounds[sample.round] = sample
    for sample in results.watches:
        found[sample.workload, sample.environment].watches[sample.purpose] = sample
    for sample in results.profiles:
        found[sample.workload, sample.environment].profile = sample
    return found
