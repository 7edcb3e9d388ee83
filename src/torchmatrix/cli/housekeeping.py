"""Implements the commands that take no samples: plan, doctor, build, init and clean."""

import contextlib
import json
from pathlib import Path

from torchmatrix.basics import locking, paths
from torchmatrix.basics.errors import Exit, TorchmatrixError, UsageError
from torchmatrix.basics.locking import cache_in_use
from torchmatrix.basics.text import size
from torchmatrix.cli.arguments import asked
from torchmatrix.cli.options import MatrixOptions, Overrides
from torchmatrix.cli.terminal import agrees, show
from torchmatrix.config.schema import MatrixSpec
from torchmatrix.records.store import RunFolder
from torchmatrix.report import other_blocks
from torchmatrix.report.layout import Item, Paragraph, Table
from torchmatrix.workflow import doctor
from torchmatrix.workflow.prepare import prepare_rows
from torchmatrix.workflow.requests import request_for
from torchmatrix.workflow.setup import set_up

SCHEMA_FILE = "matrix.schema.json"


def plan(matrix: MatrixOptions, overrides: Overrides) -> None:
    setup = set_up(request_for(asked("run", overrides, matrix)))
    costs = [f"{c.subject.title()}: {c.text}" for c in doctor.costs(setup, setup.plan.runnable)]
    show(other_blocks.of_plan(setup.plan, setup.engines.host, setup.workloads, costs))


def examine(matrix: MatrixOptions, overrides: Overrides) -> Exit:
    failed = False
    for found in doctor.examine(request_for(asked("run", overrides, matrix))):
        failed |= found.outcome == "failed"
        show([Item(found.text, f"{found.outcome:<7}{found.subject}")])
    return Exit.NOT_RUN if failed else Exit.OK


def build(matrix: MatrixOptions, overrides: Overrides) -> Exit:
    matrix.as_declared = True
    setup = set_up(request_for(asked("run", overrides, matrix)), for_keeps=True)
    # Another host may run them, so a row that this one has no GPU for is built all the same.
    rows = [
        row for row in setup.plan.rows if not (row.has_an_image and setup.plan.engine == "venv")
    ]
    with cache_in_use(), locking.device("CPU", shared=True), contextlib.closing(setup.engines.main):
        prepared = prepare_rows(setup, rows, probed=False)
    table = []
    problems = [Item(f"{row.name}: {row.skip}.") for row in setup.plan.rows if row not in rows]
    for name, row in prepared.items():
        if row.contender:
            product = (row.record.image or "")[:19] or row.contender.environment.python or ""
            table.append([name, "ready", product])
        elif row.record.failure:
            logs = RunFolder(paths.cache("scratch"))
            log = logs.path / logs.write_log(row.log, name, "build")
            table.append([name, "build-failed", ""])
            problems.append(Item(f"{name}: {row.record.failure.message}", details=(f"Log: {log}",)))
    heads = ["environment", "state", "image or Python"]
    show([Table(heads, table), *problems, *map(Item, setup.plan.notes)])
    return Exit.NOT_RUN if problems else Exit.OK


def schema_text() -> str:
    return json.dumps(MatrixSpec.model_json_schema(), indent=2) + "\n"


def init(file: Path) -> None:
    if file.exists():
        raise UsageError(f"{file} exists already. Remove it, or name another file with -c.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(paths.shipped("matrix.yaml").read_text())
    file.with_name(SCHEMA_FILE).write_text(schema_text())
    print(f"Wrote {file} and {SCHEMA_FILE}. `torchmatrix plan` shows what it would run.")


def clean(yes: bool) -> None:
    from torchmatrix.workflow.clean import free, leftovers

    if not (found := leftovers()):
        show([Paragraph("There is nothing to free.")])
        return
    rows = [[one.what, one.where, "" if one.bytes is None else size(one.bytes)] for one in found]
    show([Table(["what", "where", "size"], rows, numeric=(2,))])
    if not yes and not agrees("Free all this?"):
        print("Nothing was removed. `torchmatrix clean --yes` frees all this; results always stay.")
        return
    # Images are shared with every user's runs, and each of those holds the CPU's lock.
    with cache_in_use(shared=False), locking.device("CPU", wait=False):
        problems = list(free(found))
    if problems:
        raise TorchmatrixError("\n  ".join(["all is freed but this:", *problems]))
    print("Freed.")
