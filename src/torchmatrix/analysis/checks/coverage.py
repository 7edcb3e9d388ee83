"""Says what the samples did not reach."""

import os
from collections.abc import Iterator

from packaging.requirements import Requirement

from torchmatrix.analysis import gpu_use, probes
from torchmatrix.analysis.pair import Check, Pair, Untested
from torchmatrix.basics.data import grouped
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import listed
from torchmatrix.config.requirements import name_of
from torchmatrix.records.computation import REFUSED_WRITE
from torchmatrix.records.run import Cut

MAX_CALLS = 8
_TO_SEE_THE_END = (
    "Give it arguments that make it short, raise `max_time`, or accept that with --max-steps or "
    "`unseen: report` in the gate"
)


class EndedLoops(Model):
    unreached: list[str] | None = None
    """These are the project's calls within those loops that the run never got to."""


def _of_a_cut(pair: Pair, cut: Cut) -> Iterator[Untested]:
    step = f"optimizer step {cut.count}" if cut.kind == "steps" else f"its model's call {cut.count}"
    if not cut.ends_loops:
        text = f"all that the script does after {step}, such as evaluation and saving"
        text += f". With its loops ended there, {cut.obstacle}" if cut.obstacle else ""
        blocks = bool(cut.obstacle) and not pair.workload.max_steps
        text += f". {_TO_SEE_THE_END}" if blocks else ""
        yield Untested(text, blocks=blocks, is_unseen=blocks)
        return
    yield Untested(f"the steps after {step}, where its loops were ended")
    runs = filter(None, [pair.candidate.pilot, *pair.candidate.watches.values()])
    lists = [own for run in runs if (own := run.reading(EndedLoops).unreached) is not None]
    if lists and (calls := [call for call in lists[0] if all(call in own for own in lists)]):
        yield Untested(f"calls in those loops that no run reached: {listed(calls, MAX_CALLS)}")
    if pair.is_timed and not cut.times_end:
        yield Untested(f"the speed and memory of what follows {step}, which takes long")


def _unmet(requirements: list[str], installed: dict[str, str]) -> list[str]:
    """A lock may name a package twice. One that is not installed cannot matter to the run."""
    wanted = grouped((name_of(line), Requirement(line)) for line in requirements)
    return [
        str(own[0])
        for name, own in wanted.items()
        if name in installed
        if not any(one.specifier.contains(installed[name], prereleases=True) for one in own)
    ]


def _of_unused_files(pair: Pair, installed: dict[str, str]) -> Iterator[Untested]:
    rows = (row for row in pair.run.plan.runnable if row.commit == pair.row.commit)
    used = {os.path.normpath(row.dockerfile or row.conda or "") for row in rows}
    for name, requirements in pair.row.redefined.items():
        if (unmet := _unmet(requirements, installed)) or not (requirements or name in used):
            base, own = pair.run.plan.baseline_row.ref, pair.row.ref
            sides = f"--from {base}:{name} --to {f'{own}:' if own else ''}{name}"
            asks = f" to {listed(unmet, 3)}" if unmet else ""
            is_foreign = name.endswith(("Pipfile.lock", "pixi.lock", "conda-lock.yml"))
            how = "Name its two environments as the sides" if is_foreign else f"`{sides}` does"
            text = f"the change of {name}{asks}, which this check does not use. {how}"
            yield Untested(text, blocks=True, is_unseen=True)


def _compare(pair: Pair) -> Iterator[Untested]:
    if not (pair.does_same_work and (pilot := pair.candidate.pilot)):
        return
    if cut := pair.run.cuts.get(pair.workload.name):
        yield from _of_a_cut(pair, cut)
    elif pair.workload.traits.prints and pilot.steps == pair.workload.max_steps:
        yield Untested(f"all that the script does after optimizer step {pilot.steps}")
    if pilot.memory_bytes is None and not pair.workload.traits.is_suite:
        yield Untested("memory, which is not read from a command")
        if pilot.printed is not None:
            yield Untested("its tensors and steps: it starts no Python that can be watched")
    known = probes.probes_of(pair.run)
    old, new = (known.get(row) for row in (pair.run.plan.baseline, pair.row.name))
    yield from _of_unused_files(pair, new.packages if new else {})
    own = [line for line in pair.row.upgrade if line not in pair.run.plan.baseline_row.upgrade]
    for name in map(name_of, own or pair.row.upgrade):
        if old and new and (version := old.packages.get(name)) == new.packages.get(name):
            yield Untested(f"an upgrade of {name}: the baseline has {version} too")
    pilots = filter(None, [pair.baseline.pilot, pilot])
    if refused := list(dict.fromkeys(path for one in pilots for path in one.refused)):
        yield Untested(f"what it writes to {listed(refused, 3)}. {REFUSED_WRITE}".rstrip("."), True)
    for route, status in pilot.refused_routes.items():
        if pair.baseline.pilot and route in pair.baseline.pilot.refused_routes:
            text = (
                f"what {route} computes: every request got {status or 'no answer'}, on both sides"
            )
            yield Untested(text, blocks=not 400 <= status < 500, is_unseen=True)
    if pilot.passed_over:
        yield Untested(
            f"the notebook's {listed(dict.fromkeys(pilot.passed_over))}, which did not run"
        )
    if doubt := gpu_use.doubt(pair.row.device, pilot):
        blocks = doubt == "unused" and pair.row.name in pair.run.plan.wants_cuda
        yield Untested(gpu_use.IN_WORDS[doubt], blocks)


CHECK = Check({}, _compare, judges=("programs", "suites"))
