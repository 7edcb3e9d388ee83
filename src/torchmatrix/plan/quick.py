"""Implements `--quick`, which makes the same comparison with less work."""

from torchmatrix.basics.data import grouped
from torchmatrix.basics.text import listed
from torchmatrix.config.builtins import BUILTINS
from torchmatrix.config.matrix import Matrix, Workload

QUICK_STEPS = 20
QUICK_ROUNDS = 3


def _limits(workload: Workload, matrix: Matrix) -> dict[str, int]:
    """Returns the parameters to lower, except those that the rows or workloads compare."""
    alike = [w for w in matrix.workloads if (w.kind, w.target) == (workload.kind, workload.target)]
    cells = [other.params_for(row) for other in alike for row in matrix.rows]
    return {
        name: most
        for name, most in BUILTINS[workload.target].quick.items()
        if len({cell[name] for cell in cells}) == 1 and cells[0][name] > most
    }


def _shortened(workload: Workload, matrix: Matrix) -> tuple[Workload, str]:
    if workload.builtin:
        if any(workload.builtin.quick.keys() & row.params for row in matrix.rows):
            return workload, "in full, because the rows set the length"
        limits = _limits(workload, matrix)
        how = listed(f"{name}={most}" for name, most in limits.items())
        return workload.but(params=workload.params | limits), f"with {how}" if how else "in full"
    if workload.traits.is_suite:
        return workload, "in full, because a test suite cannot be cut short"
    if not workload.max_steps and any(row.params != matrix.rows[0].params for row in matrix.rows):
        return workload, "in full, because a step may be different work in each row"
    most = min(workload.max_steps or QUICK_STEPS, QUICK_STEPS)
    return workload.but(max_steps=most), f"with max_steps={most}"


def shortened(matrix: Matrix, keep_repeats: bool = False) -> Matrix:
    short = [_shortened(workload, matrix) for workload in matrix.workloads]
    workloads, ways = [w for w, _ in short], grouped((how, w.name) for w, how in short)
    repeats = matrix.settings.repeats
    if not keep_repeats:
        repeats = min(repeats, QUICK_ROUNDS) if isinstance(repeats, int) else QUICK_ROUNDS
    notes = [f"--quick runs {listed(names, 3)} {how}." for how, names in ways.items()]
    settings = matrix.settings.but(repeats=repeats)
    return matrix.but(workloads=workloads, settings=settings, notes=matrix.notes + notes)
