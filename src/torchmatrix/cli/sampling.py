"""Implements the commands that take samples: run, check, explain, bisect and fix."""

import os
import sys
from pathlib import Path

from torchmatrix import api
from torchmatrix.analysis.across import compare_runs
from torchmatrix.analysis.summary import Summary
from torchmatrix.basics import progress
from torchmatrix.basics.errors import Exit, UsageError
from torchmatrix.basics.text import printable, redact
from torchmatrix.cli.arguments import asked, typed_command
from torchmatrix.cli.options import (
    MatrixOptions,
    OutputOptions,
    Overrides,
    SearchOptions,
    UpgradeOptions,
)
from torchmatrix.cli.terminal import agrees, show
from torchmatrix.records.store import RunFolder
from torchmatrix.report.files import in_format
from torchmatrix.report.layout import render
from torchmatrix.report.other_blocks import of_changes
from torchmatrix.report.remedy_blocks import of_remedy
from torchmatrix.search.bisection import Bisection
from torchmatrix.search.probes import Prober
from torchmatrix.workflow.preview import what_will_run
from torchmatrix.workflow.replay import replay_setup
from torchmatrix.workflow.requests import request_for
from torchmatrix.workflow.run import Outcome, execute


def _publish(outcome: Outcome, output: OutputOptions) -> Exit:
    """Prints and writes the reports, then raises the error that stopped the run, if any."""

    def text(name: str) -> str:
        return in_format(name, outcome.summary, outcome.results, outcome.folder.path)

    if outcome.results.samples or not outcome.stopped_by:
        print(text(output.format.value), end="", flush=True)
    step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    for file, name, mode in (
        (output.junit, "junit", "w"),
        (output.markdown, "markdown", "w"),
        (step_summary, "markdown", "a"),
    ):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            with open(file, mode, encoding="utf-8") as opened:
                opened.write(text(name))
    progress.say(f"\nResults: {outcome.folder.path}")
    if outcome.stopped_by:
        raise outcome.stopped_by
    return outcome.summary.exit_status


def measure(
    command: str,
    upgrade: UpgradeOptions,
    matrix: MatrixOptions,
    overrides: Overrides,
    output: OutputOptions,
) -> Exit:
    wanted = asked(command, overrides, upgrade, matrix)
    return _publish(api.measure(wanted, typed_command(), output.out, output.resume), output)


def replay(
    earlier: Path, matrix: MatrixOptions, overrides: Overrides, output: OutputOptions, yes: bool
) -> Exit:
    if matrix != MatrixOptions() or output.resume:
        raise UsageError(
            "--from takes the rows from the earlier run. Leave out the options that choose them."
        )
    source = RunFolder(earlier)
    before = source.load()
    setup = replay_setup(source, before.run, request_for(asked("run", overrides, matrix)))
    print(*what_will_run(setup, before.run), sep="\n", file=sys.stderr, flush=True)
    if not yes and not agrees("Install and run this?"):
        raise UsageError("nothing was run. If you trust what is listed above, pass --yes.")
    outcome = execute(
        setup, RunFolder(output.out) if output.out else RunFolder.new(Path()), typed_command()
    )
    status = _publish(outcome, output)
    changes = of_changes(compare_runs(before, outcome.results))
    if output.format.value in ("table", "markdown"):
        print()
        show(changes, output.format.value == "markdown")
    else:
        progress.say(render(changes))
    return status


def _tell(line: str) -> None:
    print(printable(redact(line)), flush=True)


def _concluded(summary: Summary, prober: Prober) -> Exit:
    blocks = of_remedy(summary, prober.ends.folder.path, shows_patch=summary.command == "fix")
    print(f"\n{render(blocks)}", end="")
    return summary.exit_status


def bisect(
    upgrade: UpgradeOptions, overrides: Overrides, kind: str | None, where: SearchOptions
) -> Exit:
    wanted = asked("check", overrides, upgrade)
    prober = api.search(wanted, typed_command(), where.out, where.resume, kind)
    return _concluded(Bisection(prober, kind, _tell).run(), prober)


def fix(
    upgrade: UpgradeOptions, overrides: Overrides, where: SearchOptions, applies: bool, trusts: bool
) -> Exit:
    from torchmatrix.search.mending import Mending  # late, since LibCST is slow to import

    wanted = asked("check", overrides, upgrade)
    prober = api.search(wanted, typed_command(), where.out, where.resume)
    return _concluded(Mending(prober, _tell, trusts, applies).run(), prober)
