"""One row against the baseline, on one workload."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, median

from torchmatrix.analysis import findings, gpu_use, operators, probes, stats
from torchmatrix.analysis.numbers import Numbers
from torchmatrix.analysis.speed import Judge, in_words
from torchmatrix.analysis.summary import Finding, Result, Verdict, worst_first
from torchmatrix.basics.text import listed
from torchmatrix.config.matrix import Workload
from torchmatrix.config.requirements import name_of
from torchmatrix.plan.rows import PlannedRow
from torchmatrix.records.run import Probe, Run
from torchmatrix.records.samples import Failure
from torchmatrix.records.series import Series

# Below this, one more warning or one lazy import decides the ratio.
SHORTEST_GATED_S = 0.05


def _mean(values: list[float]) -> float:
    return sum(value / len(values) for value in values)


def describe(workload: Workload, row: PlannedRow, series: Series, run: Run) -> Result:
    """What can be said of a row by itself."""
    record = run.environments.get(row.name)
    skipped = Failure(status="skipped", message=row.skip) if row.skip else None
    failure = skipped or (record and record.failure) or series.failure
    samples = list(series.rounds.values())
    by_hardware = series.times_by_hardware()
    mixed = len(by_hardware) > 1
    times = [] if mixed else series.times
    spread = stats.variance(times) if len(times) > 1 else None
    memory = [sample.memory_bytes for sample in samples if sample.memory_bytes is not None]
    names = dict.fromkeys(name for sample in samples for name in sample.metrics)
    return Result(
        workload=workload.name,
        environment=row.name,
        status=failure.status if failure else "ok",
        reason=failure and ": ".join(filter(None, [failure.where, failure.message])),
        log=failure and failure.log,
        n=len(samples),
        mean_s_by_hardware={name: fmean(own) for name, own in by_hardware.items() if mixed},
        mean_s=fmean(times) if times else None,
        median_s=median(times) if times else None,
        variance_s2=spread,
        stdev_s=spread and math.sqrt(spread),
        startup_s=series.pilot and series.pilot.startup_s,
        memory_bytes=median(memory) if memory else None,
        metrics={n: _mean([s.metrics[n] for s in samples if n in s.metrics]) for n in names},
    )


@dataclass(frozen=True)
class Comparison:
    run: Run
    judge: Judge
    workload: Workload
    baseline: Series
    baseline_result: Result
    baseline_row: PlannedRow
    probes: dict[str, Probe]

    @property
    def gated(self) -> bool:
        return self.run.request.command != "run"

    def of(self, row: PlannedRow, series: Series) -> Result:
        result = describe(self.workload, row, series, self.run)
        if self.baseline_result.status != "ok" or not self.baseline.pilot:
            return result.but(gate="inconclusive")
        if lost := self._lost_packages(row, result):
            reason = f"{listed(lost)} could not be installed beside its torch: {result.reason}"
            return result.but(status="build-failed", reason=reason, gate="inconclusive")
        if result.status != "ok":
            failure = series.failure if result.status != "build-failed" else None
            crashed = [findings.crash(failure, self.baseline)] if failure else []
            return result.but(findings=crashed, gate="fail" if crashed else "inconclusive")
        result = self._with_speed(result.but(gate="inconclusive"), series)
        result = self._with_behaviour(result, row, series)
        ordered = worst_first(result.findings)
        return result.but(
            findings=ordered,
            gate="fail" if any(finding.fails for finding in ordered) else result.gate,
            explanation=operators.explain(self.baseline.profile, series.profile),
        )

    def _lost_packages(self, row: PlannedRow, result: Result) -> list[str]:
        """A missing module is not torch's fault, where a package could not be carried over."""
        probe = self.probes.get(row.name)
        if not probe or "ModuleNotFoundError" not in (result.reason or ""):
            return []
        of_torch = "No module named 'torch." in (result.reason or "")
        return [n for n in map(name_of, row.keep) if n not in probe.packages and not of_torch]

    def _not_reached(self, row: PlannedRow, series: Series) -> Iterator[str]:
        if not (pilot := series.pilot):
            return
        if self.workload.kind == "script" and pilot.steps == self.workload.max_steps:
            yield f"all that the script does after optimizer step {pilot.steps}"
        if self.workload.kind == "command":
            yield "memory, which is not read from a command"
        if doubt := gpu_use.doubt(row.device, pilot):
            yield gpu_use.IN_WORDS[doubt]

    def _with_speed(self, result: Result, series: Series) -> Result:
        pairs = series.paired_with(self.baseline)
        if not pairs:
            return result
        times = [(base.seconds or 1, own.seconds or 1) for base, own in pairs]
        estimate = self.judge.estimate(times)
        ratio = self.judge.ratio(estimate)
        result = self._with_parts(result.but(**dict(ratio)), series)
        if self.gated and max(map(fmean, zip(*times, strict=True))) < SHORTEST_GATED_S:
            short = f"speed: the timed work takes under {SHORTEST_GATED_S * 1000:.0f} ms"
            gate: Verdict = "pass" if estimate.n >= stats.LEAST_ROUNDS else "inconclusive"
            return result.but(gate=gate, speed="unclear", not_tested=[short])
        gate = self.judge.gate(estimate)
        if gate == "fail" or (ratio.ratio_high or 1) < 1 - self.judge.margin:
            finding = Finding(kind="speed", message=in_words(ratio), fails=gate == "fail")
            result = result.but(findings=[finding, *result.findings])
        if not self.judge.is_settled(estimate, self.gated):
            needed = estimate.rounds_until(lambda later: self.judge.is_settled(later, self.gated))
            round_s = median(max(base.round_s, own.round_s) for base, own in pairs)
            result = result.but(
                rounds_needed=needed, more_s=needed and (needed - estimate.n) * round_s
            )
        odd = stats.outliers([math.log(own / base) for base, own in times], self.judge.margin)
        rounds = listed(str(pairs[place][0].round) for place in odd)
        note = f"Round {rounds} lies far from the others. It counts, but trust the interval less."
        return result.but(gate=gate, notes=[note] if odd else [])

    def _with_parts(self, result: Result, series: Series) -> Result:
        times: dict[str, list[tuple[float, float]]] = {}
        for base, own in series.paired_with(self.baseline):
            for name in (name for name in base.parts if name in own.parts):
                times.setdefault(name, []).append((base.parts[name], own.parts[name]))
        estimates = {name: self.judge.estimate(pairs) for name, pairs in times.items()}
        parts = {name: self.judge.ratio(estimate) for name, estimate in estimates.items()}
        gates = {name: self.judge.gate(estimate) for name, estimate in estimates.items()}
        changed = [
            Finding(
                kind="speed",
                key=name,
                message=f"{name}: {in_words(ratio)}",
                fails=gates[name] == "fail",
            )
            for name, ratio in sorted(parts.items(), key=lambda item: -(item[1].ratio or 1))
            if gates[name] == "fail" or (ratio.ratio_high or 1) < 1 - self.judge.margin
        ]
        unsure = [name for name, gate in gates.items() if gate == "inconclusive"]
        untested = [
            f"small changes in {len(unsure)} of its {len(parts)} parts, which need more rounds"
        ]
        return result.but(parts=parts, findings=changed, not_tested=untested if unsure else [])

    def _with_behaviour(self, result: Result, row: PlannedRow, series: Series) -> Result:
        gate = self.run.settings.gate
        found = list(result.findings)
        if gate.warnings != "ignore":
            found += findings.new_warnings(self.baseline, series, gate.warnings == "fail")
        if row.params != self.baseline_row.params and not self.gated:
            return result.but(findings=found)  # they do different work on purpose
        draws = probes.changed_draws(
            self.probes.get(self.baseline_row.name), self.probes.get(row.name)
        )
        numbers = Numbers(gate, self.workload.metrics, draws)
        numbers.compare(self.baseline, series, self.judge.sequential)
        untested = [*result.not_tested, *numbers.not_tested, *self._not_reached(row, series)]
        is_open = numbers.undecided or (
            gpu_use.doubt(row.device, series.pilot) == "unused"
            and row.name in self.run.plan.wants_cuda
        )
        return result.but(
            findings=found + numbers.findings + findings.memory(self.baseline, series, gate.memory),
            notes=result.notes + (numbers.notes if self.gated else []),
            not_tested=untested,
            undecided=numbers.undecided,
            gate="inconclusive" if is_open else result.gate,
        )
