"""Builds the reports of a plan, and of two runs against each other."""

from collections.abc import Iterator

from torchmatrix.analysis.across import Change, Changes
from torchmatrix.basics.text import listed, size
from torchmatrix.config.matrix import Workload
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import DEFAULT_INDEX, Plan, PlannedRow
from torchmatrix.report.figures import figure, interval
from torchmatrix.report.layout import Block, Heading, Item, Paragraph, Table

MAX_FINDINGS = 30


def _source(row: PlannedRow) -> str:
    if pinned := [line for line in row.locked if line.startswith("torch==")]:
        return f"{pinned[0].removeprefix('torch==')}, as pinned"
    builds = ["PyPI's" if build == DEFAULT_INDEX else f"+{build}" for build in row.builds]
    if not builds:
        return "as it is" if row.ready_made else "none"
    return f"{row.torch} {', else '.join(builds)}"


def of_plan(plan: Plan, host: Host, workloads: list[Workload], costs: list[str]) -> Iterator[Block]:
    gpus = listed(f"{gpu.name} (sm_{gpu.sm})" if gpu.sm else gpu.name for gpu in host.gpus)
    facts = [
        host.cpu,
        f"{host.cores} cores",
        size(host.memory_bytes) if host.memory_bytes else "",
        gpus or "no NVIDIA GPU",
        f"driver {host.driver}" if host.driver else "",
    ]
    yield Paragraph(f"Host: {', '.join(filter(None, facts))}. Engine: {plan.engine}.")
    rows = [
        [
            row.name,
            row.interpreter or row.conda or row.image or row.dockerfile or row.base or "this host",
            _source(row),
            row.python or "",
            row.device,
            "cannot run" if row.skip else "baseline" if row.name == plan.baseline else "will run",
        ]
        for row in plan.rows
    ]
    yield Table(["environment", "runs on", "torch", "Python", "device", "plan"], rows)
    yield from (Item(f"{row.name}: {row.skip}.") for row in plan.rows if row.skip)
    yield from map(Item, plan.notes)
    if not host.gpus:
        yield Item("CUDA will not be exercised: this host has no NVIDIA GPU.")
    yield Item(f"Workloads: {listed((workload.name for workload in workloads), 12)}.")
    yield from (Item(f"{cost.rstrip('.')}.") for cost in costs)


def _ratios(change: Change) -> str:
    return f"{change.ratio_before:.3f} -> {change.ratio_after:.3f}: {change.ratio_holds}"


def of_changes(changes: Changes) -> Iterator[Block]:
    yield Heading("The later run against the earlier")
    if any(verdicts := (changes.verdict_before, changes.verdict_after)):
        before, after = ((verdict or "none").upper() for verdict in verdicts)
        yield Item(f"{before} in both" if before == after else f"{before} -> {after}", "verdict")
    yield from (Item(text, "changed") for text in changes.gates)
    yield from (Item(text, "new") for text in changes.new_findings[:MAX_FINDINGS])
    yield from (Item(text, "gone") for text in changes.gone_findings[:MAX_FINDINGS])
    rows = [
        {
            "workload": change.workload,
            "environment": change.environment,
            "before s": figure(change.before_s),
            "after s": figure(change.after_s),
            "after / before": interval(change.time),
            "verdict": change.time.word,
            "ratio to baseline": _ratios(change) if change.ratio_holds else "",
        }
        for change in changes.changes
    ]
    if rows:
        yield Table.of(rows, numeric=(2, 3, 4))
    yield from (Item(text, "not compared") for text in changes.not_compared)
    yield from [Paragraph(changes.evidence)] if rows else []
    yield Heading("What differs between the runs")
    yield from map(Item, changes.differences or ["Nothing that was recorded."])
