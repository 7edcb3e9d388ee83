"""Finds the operators that account for the difference between two profiled runs."""

from torchmatrix.analysis.summary import Explanation, OperatorGap
from torchmatrix.records.samples import Profile, Sample

OUTSIDE = "(outside any operator)"
MAX_OPERATORS = 50

Key = tuple[str, str, bool]


def _totals(profile: Profile) -> dict[Key, tuple[int, float]]:
    totals = {(op.name, op.shapes, op.kernel): (op.calls, op.seconds) for op in profile.operators}
    inside = sum(op.seconds for op in profile.operators if not op.kernel)
    return {**totals, (OUTSIDE, "", False): (0, max(0, profile.seconds - inside))}


def explain(baseline: Sample | None, row: Sample | None) -> Explanation | None:
    if not (baseline and baseline.profile and row and row.profile):
        return None
    before, after = _totals(baseline.profile), _totals(row.profile)
    gap = row.profile.seconds - baseline.profile.seconds
    operators = []
    for key in {**before, **after}:
        (base_calls, base_s), (calls, seconds) = before.get(key, (0, 0)), after.get(key, (0, 0))
        operators.append(
            OperatorGap(
                name=key[0],
                shapes=key[1],
                kernel=key[2],
                baseline_calls=base_calls,
                calls=calls,
                baseline_s=base_s,
                seconds=seconds,
                share=(seconds - base_s) / gap if abs(gap) > 1e-6 else None,
            )
        )
    operators.sort(key=lambda op: -abs(op.seconds - op.baseline_s))
    old, new = ({name for name, *_ in totals} for totals in (before, after))
    return Explanation(
        baseline_s=baseline.profile.seconds,
        seconds=row.profile.seconds,
        operators=[op for n, op in enumerate(operators) if n < MAX_OPERATORS or op.name == OUTSIDE],
        appeared=sorted(new - old),
        vanished=sorted(old - new),
        traces=[trace for trace in (baseline.trace, row.trace) if trace],
    )
