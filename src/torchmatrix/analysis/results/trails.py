"""Where two pilots' random states part."""

import itertools

from torchmatrix.records.samples import Sample


def parting(baseline: Sample | None, candidate: Sample | None) -> int | None:
    """The line of the output, or the step, from which they draw differently on one seed."""
    if not (baseline and candidate and baseline.random_trail and candidate.random_trail):
        return None
    for base, own in itertools.zip_longest(baseline.random_trail, candidate.random_trail):
        if not base or not own or base[1] != own[1]:
            return min(mark[0] for mark in (base, own) if mark)
    return None
