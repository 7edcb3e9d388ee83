"""Constructed runs and summaries, for the tests of reports."""

import math

from torchmatrix.analysis.insight_records import (
    Breakdown,
    Diagnosis,
    Insights,
    PublishedRatio,
    Sweep,
)
from torchmatrix.analysis.summarise import summarise
from torchmatrix.config.matrix import Workload
from torchmatrix.config.settings import Settings
from torchmatrix.facts.host import Host
from torchmatrix.plan.rows import NO_GPU, Plan, PlannedRow
from torchmatrix.records.run import Probe, Request, RowRecord, Run
from torchmatrix.records.samples import Failure, Notice, Operator, Profile, Sample
from torchmatrix.records.store import Stored

MARKUP = "=1+1\"'></title></svg><script>x()</script><img src=x>&lt;]]>{{7*7}}|*a*[b](c)`d`"


def stored(ratios, rounds=8, command="run", workloads=("train",), noise=0.004, **fields):
    """A run whose rows take `ratios` seconds. Each of `fields` is a function of a row's name."""
    run = Run(
        version="1.0",
        started="2026-01-02T03:04:05+00:00",
        request=Request(command=command),
        reproduce=f"torchmatrix {command}",
        host=Host(cpu="Some CPU", memory_bytes=2**34),
        settings=Settings(),
        plan=Plan(
            engine="venv",
            rows=[PlannedRow(name=name, device="cpu", threads=1) for name in ratios],
            baseline=next(iter(ratios)),
        ),
        workloads=[Workload(name=name, kind="steps", target="train.py") for name in workloads],
        environments={
            name: RowRecord(probe=Probe(python="3.11", device="cpu", torch=f"2.{place}.0"))
            for place, name in enumerate(ratios)
        },
        finished=True,
    )
    samples = [
        Sample(
            workload=workload,
            environment=name,
            round=n,
            seconds=ratio * math.exp(noise * math.sin(n * (place + 1))),
            **{field: value(name) for field, value in fields.items()},
        )
        for workload in workloads
        for n in range(rounds + 1)
        for place, (name, ratio) in enumerate(ratios.items())
    ]
    return Stored(run, [s for s in samples if not s.round], [s for s in samples if s.round], [])


def with_everything(text=""):
    """A summary that fills every section, and its run. `text` starts all that users can write."""
    old, new, broken, absent = (text + name for name in ("old", "new", "broken", "absent"))
    workloads = [f"{text}narrow", f"{text}wide"]
    results = stored(
        {old: 1, new: 1.3, broken: 1, absent: 1},
        command="explain",
        workloads=workloads,
        curve=lambda row: [(n, 2 / n + 0.1 * (row == new)) for n in range(1, 40)],
        parts=lambda row: {f"{text}conv": 2 if row == new else 1, f"{text}relu": 1},
        metrics=lambda row: {f"{text}score": 0.5 if row == new else 0.9},
        warnings=lambda row: [Notice(category="UserWarning", message=text)] * (row == new),
    )
    crash = {"failure": Failure(status="crashed", message=f"{text}boom", log=f"{text}log")}
    pilots = [s.but(**crash) if s.environment == broken else s for s in results.pilots]
    samples = [s for s in results.samples if s.environment in (old, new)]
    profiles = [
        pilot.but(profile=Profile(seconds=s, operators=[operator.but(seconds=s / 2)]), trace="t")
        for operator in [Operator(name=f"{text}mm", shapes=text, kernel=False, calls=3, seconds=0)]
        for pilot, s in zip(pilots, (1, 1.3), strict=False)
    ]
    plan = results.run.plan
    run = results.run.but(
        plan=plan.but(
            rows=[*plan.rows[:3], plan.rows[3].but(skip=NO_GPU, excused=True)],
            notes=[f"{text}note"],
        ),
        host=Host(cpu=f"{text}CPU"),
        settings=Settings(quick=True),
        reproduce=f"torchmatrix explain -c {text}.yaml",
    )
    results = Stored(run, [s for s in pilots if s.environment != absent], samples, profiles)
    row = {"workload": workloads[0], "environment": new}
    insights = Insights(
        breakdowns=[
            Breakdown(
                **row,
                shares={"loading": 0.7, "transfer": 0.1, "compute": 0.2},
                diagnoses=[Diagnosis(kind="loader", message=f"{text}The loader binds it.")],
            ),
            Breakdown(workload=workloads[0], environment=old),
        ],
        sweeps=[
            Sweep(
                environment=new,
                parameter=f"{text}width",
                workloads=workloads,
                values=[f"{text}8", "64"],
                message=f"{text}The winner never changes.",
            )
        ],
        published=[
            PublishedRatio(
                **row,
                source=f"{text}a post",
                ratio=1.6,
                inside=False,
                against=old,
                ours=1.3,
                ours_low=1.25,
                ours_high=1.35,
            )
        ],
    )
    return summarise(results).but(insights=insights), results
