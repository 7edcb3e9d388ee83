"""Matching the modules and optimizers of two rows whose code differs."""

from torchmatrix.records.computation import Computation, Place


def _with_weights(run: Computation) -> list[str]:
    """The classes of its models and optimizers, in the order of their first use."""
    places = (run.streams[e.stream] for e in run.events if e.stream in run.streams)
    return list(dict.fromkeys(p.owner for p in places if p.what in ("weights", "parameters")))


def renamed_like(baseline: Computation, candidate: Computation) -> Computation:
    """If as many classes came as went, they are taken to be the same ones under new names."""
    old, new = _with_weights(baseline), _with_weights(candidate)
    gone, come = [name for name in old if name not in new], [n for n in new if n not in old]
    if not gone or len(gone) != len(come):
        return candidate
    names = dict(zip(come, gone, strict=True))
    keys = {
        key: key.replace(f" {place.owner} ", f" {names.get(place.owner, place.owner)} ", 1)
        for key, place in candidate.streams.items()
    }
    return candidate.but(
        streams={keys[key]: place for key, place in candidate.streams.items()},
        events=[e._replace(stream=keys.get(e.stream, e.stream)) for e in candidate.events],
    )


def only_in(run: Computation, other: Computation) -> list[Place]:
    """The module calls and optimizer steps that have no counterpart to be compared with."""
    lone = (place for key, place in run.streams.items() if key not in other.streams)
    return [place for place in lone if place.what in ("outputs", "parameters")]


def helper_calls(run: Computation, other: Computation) -> int:
    """Of modules without weights, such as a loss, which the other row may call as a function."""
    models = _with_weights(run)
    return sum(place.count for place in only_in(run, other) if place.owner not in models)
