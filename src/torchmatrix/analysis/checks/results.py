"""Says whether a row computes what the baseline does, what was compared, and what was not."""

import math
from collections.abc import Iterator
from typing import Any

from torchmatrix.analysis.pair import Check, Pair, Remark, Statement, Untested
from torchmatrix.analysis.results import causes, findings, over_seeds, scope
from torchmatrix.analysis.results.comparison import Comparison
from torchmatrix.analysis.results.next_runs import comparison_of, first_change
from torchmatrix.analysis.results.over_seeds import OverSeeds
from torchmatrix.analysis.summary import Computed, Finding, ResultsOutcome, Size
from torchmatrix.basics.text import listed, suggestion
from torchmatrix.compare.trace import COUNT, METRICS, TENSORS, WORK

MAX_PLOTTED = 200
IDENTICAL = "All that was compared is identical."
_BY_A_TIE = ", because rounding changed which token was chosen, as it does in the baseline's reruns"


def other_work(pair: Pair) -> bool:
    if not (pair.run.is_gated and pair.baseline.pilot and pair.candidate.pilot):
        return False
    seen, _ = comparison_of(pair)
    return seen.is_observed and any(judgement.key.source == WORK for judgement in seen.changed)


def _not_finite(pair: Pair) -> Iterator[Finding]:
    """A number may only break on another seed than the first."""
    rounds = pair.candidate.paired_with(pair.baseline)
    for name in dict.fromkeys(name for _, own in rounds for name in own.metrics):
        old, new = (
            [s.metrics[name] for s in side if not math.isfinite(s.metrics.get(name, 0))]
            for side in zip(*rounds, strict=True)
        )
        if len(new) > 2 * len(old):
            times = f"{len(new)} of {len(rounds)} rounds, against {len(old) or 'none'}"
            message = f"{name} is {new[0]} in {times} in the baseline"
            sizes = {"share not finite": Size.of(len(new) / len(rounds))}
            yield findings.failing(name, message, sizes)


def _harmless_changes(seen: Comparison) -> Iterator[Statement]:
    """Shows the words that changed without failing the row."""
    evidence = [j for j in seen.judgements.values() if j.changed and not j.key.is_result]
    why = ", which one seed cannot decide"
    if seen.fork < math.inf and seen.controls("repeat")[0].computation == seen.baseline.computation:
        why = _BY_A_TIE
    for judgements, reason in ((evidence, ", in a line that is no result"), (seen.noisy, why)):
        for source in ("stdout", "stderr") if not seen.has_other_draws else ():
            own = (j for j in judgements if j.key.source == source and j.key.part == COUNT)
            if changes := [difference for j in own for difference in j.differences]:
                yield findings.of_text(source, changes, reason)


def _outcome(seen: Comparison, said: list[Statement]) -> tuple[ResultsOutcome, str]:
    if any(isinstance(s, Finding) and s.fails and s.kind != "random-stream" for s in said):
        return "changed", ""
    if seen.has_other_draws:
        return "other-draws", ""
    if not scope.is_anything_seen(seen):
        return "not-observed", ""
    differences = [d for j in seen.results for d in j.differences if d.relative < math.inf]
    if not differences:
        return "identical", IDENTICAL
    first = min(differences, key=lambda d: (d.key.source != TENSORS, d.before.time))
    largest = max(difference.relative for difference in differences)
    start = f"at {first.relative:.2g}, in {findings.described(seen, first)}"
    start += "" if first.key.source == TENSORS else f" ({findings.how_far(first)})"
    size = f"It starts {start}, and reaches {largest:.2g}."
    if any(judgement.is_noisy for judgement in seen.results):
        return "not-repeatable", f"The baseline does not repeat itself on one seed. {size}"
    if any(seen.tolerance(difference.key).is_the_users for difference in differences):
        return "within-tolerance", f"The results differ, within their tolerance. {size}"
    return "rounding", f"The results differ by rounding. {size}"


def _distances(seen: Comparison) -> tuple[str, list[tuple[int, float, float]]]:
    """Chooses the longest series of tensors that differs, and gradients before others."""
    differing = [j for j in seen.results if j.key.source == TENSORS and j.differences]
    if not differing:
        return "", []
    chosen = max(differing, key=lambda j: (j.count > 1, j.key.label == "gradients", j.count))
    place, points = seen.old.streams[chosen.key.name], chosen.differences
    shown = points[:: math.ceil(len(points) / MAX_PLOTTED)]
    plotted = [(d.before.number, min(d.relative, 1e6), min(d.relative_limit, 1e6)) for d in shown]
    return " of ".join(filter(None, [place.what, place.owner])), plotted


def _statements(seen: Comparison) -> list[Statement]:
    explained = list(causes.of(seen, first_change(seen)))
    said: list[Statement] = [*explained, *findings.of(seen, bool(explained))]
    seeds = OverSeeds(seen)
    said += [s for s in seeds.of_metrics() if isinstance(s, Finding)]
    said += seeds.of_other_draws() if seen.has_other_draws else seeds.of_noise()
    is_red = any(isinstance(statement, Finding) and statement.fails for statement in said)
    return said if is_red else [*said, *_not_finite(seen.pair)]


def _is_a_metric(statement: Statement) -> bool:
    return isinstance(statement, Finding) and statement.kind == "metric"


def _compare(pair: Pair) -> Iterator[Statement]:
    if not (pair.does_same_work and pair.baseline.pilot and pair.candidate.pilot):
        return
    seen, missing = comparison_of(pair)
    if missing:
        yield Untested("its results: the runs that observe them did not finish", blocks=True)
        return
    said = _statements(seen)
    if not pair.run.is_gated:
        yield from (s for s in said if not isinstance(s, Remark))
        return
    yield from (statement for statement in said if not _is_a_metric(statement))
    if unseen := [name for name in pair.workload.metrics if name not in seen.baseline.metrics]:
        yield Untested(f"{listed(unseen)}: the baseline printed no match", True, False, (*unseen,))
    if seen.baseline.printed is None and not seen.is_observed and not pair.baseline.watches:
        return  # the first release stored only the last value of each number
    yield from _harmless_changes(seen)
    yield from scope.gaps(seen)
    outcome, remark = _outcome(seen, said)
    smallest, limit = scope.smallest_change(seen) if outcome != "changed" else (None, "")
    yield from map(Remark, filter(None, [f"{remark} {limit}".strip(), *scope.remarks(seen)]))
    title, distances = _distances(seen)
    yield Computed(
        outcome=outcome,
        compared=scope.compared(seen),
        smallest_change=smallest,
        stream=title,
        distances=distances,
    )


def _compare_metrics(pair: Pair) -> Iterator[Statement]:
    """Judges the numbers that `gate.metrics` names, which hold even with `numbers: off`."""
    gate = pair.run.settings.gate
    if not (pair.run.is_gated and gate.metrics and pair.baseline.pilot and pair.candidate.pilot):
        return
    seen, missing = comparison_of(pair)
    if missing:
        yield Untested(blocks=True)
        return
    yield from filter(_is_a_metric, findings.of(seen, True))
    yield from OverSeeds(seen).of_metrics()
    for key, old, new, *_ in (d for j in seen.results for d in j.within):
        if key.source == METRICS and gate.rule_for(key.name):
            change = f"from {old.value.text} to {new.value.text}"
            yield Remark(f"Changed within its tolerance: {key.name} went {change} on one seed.")
    for wanted in gate.metrics:
        if wanted.casefold() not in map(str.casefold, pair.all_metrics):
            given = pair.baseline.pilot.metrics
            hint = suggestion(wanted, pair.all_metrics) if given else "Print it as `name: value`."
            text = f"{wanted} of `gate.metrics`, which the baseline does not give. {hint}"
            yield Untested(text.rstrip("."), blocks=True)


def _in_rounds(pair: Pair, number: int) -> dict[str, Any]:
    return {"seeds": number - 1} if over_seeds.wanted(comparison_of(pair)[0]) else {}


CHECK = Check(
    {"numbers": "changes the results", "random-stream": "produces different random numbers"},
    _compare,
    severity=4,
    judges=("programs", "suites"),
    requests=lambda pair: comparison_of(pair)[1],
    in_rounds=_in_rounds,
)
METRICS_CHECK = Check(
    {"metric": "moves a metric too far"},
    _compare_metrics,
    severity=4,
    requests=lambda pair: CHECK.requests(pair) if pair.run.settings.gate.metrics else [],
    in_rounds=lambda pair, n: _in_rounds(pair, n) if pair.run.settings.gate.metrics else {},
)
