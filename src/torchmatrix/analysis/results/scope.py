"""Says what a comparison covered, how finely, and what it did not see."""

import math
from collections.abc import Iterator

from torchmatrix.analysis.pair import Untested
from torchmatrix.analysis.results import findings, over_seeds
from torchmatrix.analysis.results.comparison import OBSERVED, Comparison
from torchmatrix.basics.protocol import ANSWERS
from torchmatrix.basics.text import counted, listed, one_line
from torchmatrix.compare import tensors
from torchmatrix.compare.files import BYTES
from torchmatrix.compare.judge import Difference
from torchmatrix.compare.lines import NUMPY_SCALAR
from torchmatrix.compare.text import NEW_LINES, ORDER
from torchmatrix.compare.trace import COUNT, METRICS, TENSORS, VALUES
from torchmatrix.compare.traces import PRINTED

_TO_SETTLE = "Have it print or save what it computes, or set `unseen: report` in the gate"


def _lines(seen: Comparison) -> int:
    counts = (j.key for j in seen.results if j.key.part == COUNT and j.is_compared)
    keys = {(key.source, key.name) for key in counts if key.name != NEW_LINES}
    series = ((r.source, *entry) for r in seen.tracer.texts for entry in r.baseline.items())
    return sum(len(own) for source, words, own in series if (source, words) in keys)


def is_anything_seen(seen: Comparison) -> bool:
    """Words will not do if there may be tensors, nor values if the tensors are all too noisy."""
    if any(j.key.source == TENSORS for j in seen.noisy):
        sources = {j.key.source for j in seen.results if j.key.is_result}
        return seen.sees(*sources)
    has_words = _lines(seen) > 0 and not seen.baseline.imported_torch
    return seen.is_operators or seen.sees() or has_words


def _horizon(seen: Comparison) -> Difference | None:
    """Finds the first tensor from which a series stays too noisy for one seed."""
    found = (j for j in seen.noisy if j.key.source == TENSORS and j.is_open_at_its_end)
    return min((j.open[0] for j in found), key=lambda first: first.before.time, default=None)


def compared(seen: Comparison) -> list[str]:
    work, found = seen.old.work if seen.sees(TENSORS) else {}, []
    adds_passes = tensors.adds_passes(seen.old, seen.candidates[0].computation or seen.old)
    if work and (end := _horizon(seen)):
        work = {}
        found.append(f"the tensors before {findings.described(seen, end)}")
    if steps := work.get("steps"):
        loss = "" if adds_passes else "loss, "
        found.append(f"the {loss}gradients and parameters of {counted(steps, 'step')}")
    elif passes := work.get("backward passes"):
        found.append(f"the loss and gradients of {counted(passes, 'backward pass', 'es')}")
    if work and (calls := [j for j in seen.results if j.key.label == "outputs" and j.is_compared]):
        count = sum(seen.old.streams[j.key.name].count for j in calls if j.key.source == TENSORS)
        found.append(f"the outputs of {counted(count, 'module call')}")
    done = [j for j in seen.results if j.is_compared and j.key.name != ORDER]
    if printed := _lines(seen):
        numbers = (j for j in done if j.key.source in PRINTED and j.key.part != COUNT)
        count = sum(judgement.count - len(judgement.open) for judgement in numbers)
        found.append(f"{counted(printed, 'line')} of output with {counted(count, 'number')}")
    found += filter(None, [listed(j.key.name for j in done if j.key.source == METRICS)])
    noisy = {*(judgement.key.source for judgement in seen.noisy), *seen.unread_files}
    read = {judgement.key.source for judgement in done if judgement.key.part == BYTES} - noisy
    if any(judgement.key.source == ANSWERS for judgement in done):
        found.append(f"the answers to {counted(seen.baseline.requests, 'request')}, field by field")
    read -= {ANSWERS}
    if files := [f.name for f in seen.baseline.files if f.name in read and f.form != "deleted"]:
        found.append(f"the content of {listed(files, 3)}")
    if owners := {j.key.source for j in done if j.key.source.startswith(VALUES)}:
        whose = "its own functions" if owners == {VALUES} else counted(len(owners), "test")
        found.append(f"the values of {whose}")
    if replayed := max((s.replay.calls for s in seen.replays if s.replay), default=0):
        found.append(counted(replayed, "replayed operator call"))
    return found


def smallest_change(seen: Comparison) -> tuple[float | None, str]:
    """Returns the limit of the least sensitive result. A series counts by its best point."""
    whole = (j for j in seen.results if j.within and len(j.within) + len(j.open) == j.count)
    best = (min(j.within, key=lambda difference: difference.relative_limit) for j in whole)
    limits = [d for d in best if 0 < d.relative_limit < math.inf]
    if not limits:
        return None, ""
    worst = max(reversed(limits), key=lambda d: (d.relative_limit, d.key.source))
    limit, name = worst.relative_limit, findings.described(seen, worst.key)
    return limit, f"A relative change of over {limit:.2g} would have shown, even in {name}."


def remarks(seen: Comparison) -> Iterator[str]:
    if mode := seen.extra.get("deterministic"):
        yield f"The baseline does not repeat itself, so its results were compared with {mode}."
    timers = (j.key for j in seen.results if j.is_timer and isinstance(j.key.part, int))
    if names := dict.fromkeys(findings.described(seen, key) for key in timers):
        yield f"Left out, as readings of the clock or the machine: {listed(names)}."
    old, new = (
        NUMPY_SCALAR.search((run.printed or {}).get("stdout", ""))
        for run in (seen.baseline, seen.candidates[0])
    )
    if new and not old and not any(j.changed for j in seen.results if j.key.source == "stdout"):
        yield (
            f"It now prints {one_line(new[0], 60)} for {one_line(new[1], 40)}. That is the same "
            "value, but a program that reads this output may break."
        )


def _lesser_gaps(seen: Comparison) -> Iterator[str]:
    yield from dict.fromkeys(seen.old.unseen + seen.new.unseen)
    for run, other, name in ((seen.old, seen.new, "the baseline"), (seen.new, seen.old, "it")):
        places = [place for key, place in run.streams.items() if key not in other.streams]
        if other.streams and (places := [p for p in places if p.what in ("outputs", "parameters")]):
            lone = dict.fromkeys(" at ".join(filter(None, [p.owner, p.where])) for p in places)
            yield f"the calls of {listed(lone, 3)}, which only {name} makes"
    if tensors.adds_passes(seen.old, own := seen.candidates[0].computation or seen.old):
        before, after = (run.work.get("backward passes", 0) for run in (seen.old, own))
        yield f"losses and module calls: its steps take {after:,} backward passes, not {before:,}"
    if (clock := seen.pair.baseline.watches.get(f"clock{seen.suffix}")) and clock.failure:
        cause = one_line(clock.failure.message, 80)
        yield f"which numbers are timers, since it fails under a fast clock ({cause})"
    if end := _horizon(seen):
        why = "follow other random numbers" if seen.has_other_draws else "are too noisy"
        yield f"tensors from {findings.described(seen, end)} on, which {why}"
    if plots := [file.name for file in seen.baseline.files if file.form == "plot"]:
        yield f"plots, which each release draws in its own way: {listed(plots, 3)}"
    asked = {judgement.key for judgement in over_seeds.wanted(seen)}
    noisy = (j.key for j in seen.noisy if j.key not in asked and j.key.source != TENSORS)
    if names := dict.fromkeys(findings.described(seen, k) for k in noisy if k.part != BYTES):
        yield f"what changes from run to run: {listed(names)}"
    if count := max((sample.calls_left_out for sample in seen.replays), default=0):
        yield f"the replay of {counted(count, 'operator call')}, which could not be run again"


def gaps(seen: Comparison) -> Iterator[Untested]:
    """A result that was not seen keeps the row from passing, unless tensors stand behind it."""
    hidden = []
    for series in (seen.pair.baseline, seen.pair.candidate):
        if (run := series.watches.get(OBSERVED + seen.suffix)) and run.failure:
            cause = one_line(run.failure.message, 120)
            yield Untested(f"its values: an observed run failed ({cause})", True, is_unseen=True)
    if seen.unread_files:
        files = listed(seen.unread_files)
        hidden.append(f"files that differ, and neither repeat nor can be read: {files}")
    if seen.is_output_cut:
        hidden.append("the middle of an output that passes 1 MB")
    if count := seen.baseline.files_left_out:
        hidden.append(f"{count} more written files")
    for text in hidden:
        blocks = seen.lacks_results
        yield Untested(f"{text}. {_TO_SETTLE}" if blocks else text, blocks, is_unseen=True)
    if not (is_anything_seen(seen) or seen.changed or hidden or seen.is_suite):
        text = f"its results: no printed number, file, tensor or value was seen. {_TO_SETTLE}"
        yield Untested(text, blocks=True, is_unseen=True)
    yield from map(Untested, _lesser_gaps(seen))
