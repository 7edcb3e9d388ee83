"""Implements the commands that read stored runs: report, accept and history."""

from pathlib import Path

from torchmatrix.analysis.across import compare_runs
from torchmatrix.analysis.history import history_in
from torchmatrix.analysis.summarise import summary_of
from torchmatrix.basics import paths, progress
from torchmatrix.basics.errors import UsageError
from torchmatrix.cli.terminal import answer_to, has_a_person, show
from torchmatrix.records.store import RunFolder
from torchmatrix.report import formats, other_blocks
from torchmatrix.report import history as history_report
from torchmatrix.report.files import in_format
from torchmatrix.report.layout import Item
from torchmatrix.workflow import accepting
from torchmatrix.workflow.accepting import Failing


def report(runs: list[Path], format: str) -> None:
    if len(runs) > 2:
        raise UsageError("name one run's folder, or two.")
    folders = [RunFolder.named(run) for run in runs] or [RunFolder.named(None)]
    *earlier, results = (folder.load() for folder in folders)
    if not runs:
        progress.say(f"Results: {folders[0].path}")
    if not earlier:
        print(in_format(format, summary_of(results), results, folders[0].path), end="")
        return
    changes = compare_runs(earlier[0], results)
    if not (changes.changes or (changes.verdict_before and changes.verdict_after)):
        raise UsageError(
            "the two runs have no timed row and workload in common: "
            f"{'; '.join(changes.not_compared[:6])}."
        )
    if format == "json":
        print(formats.as_json(changes), end="")
    elif format in ("table", "markdown"):
        show(other_blocks.of_changes(changes), format == "markdown")
    else:
        raise UsageError("two runs are compared as a table, markdown or json. Choose one of those.")


def _item(one: Failing) -> Item:
    return Item(f"{one.workload}: {one.finding.message}", f"{one.finding.id} {one.finding.kind}")


def _chosen(failing: list[Failing], wanted: list[str]) -> list[Failing]:
    for word in wanted:
        if not any(word in (one.finding.id, one.finding.kind) for one in failing):
            show(map(_item, failing))
            raise UsageError(f"no failing finding is `{word}`. Name an id or a kind from above.")
    return [one for one in failing if not wanted or {one.finding.id, one.finding.kind} & {*wanted}]


def accept(run: Path | None, wanted: list[str], every: bool, reason: str | None) -> None:
    stored = (folder := RunFolder.named(run)).load()
    if not (failing := list(accepting.failing(summary_of(stored)).values())):
        raise UsageError(f"no finding fails in {folder.path}. Name the folder of a failed check.")
    chosen, entries = _chosen(failing, wanted), []
    if reason is not None and (wanted or every or len(failing) == 1):
        show(map(_item, chosen))
        entries = [one.entry(reason) for one in chosen]
    elif reason is None and has_a_person():
        for one in chosen:
            show([_item(one)])
            if given := answer_to("Why may it pass? (Enter leaves it failing)"):
                entries.append(one.entry(given))
    else:
        show(map(_item, chosen))
        raise UsageError('nothing was accepted. Pass --finding ID or --all, and --reason "why".')
    if entries:
        file = accepting.record(folder, stored.run, entries)
        print(f"Accepted {len(entries)} of {len(failing)} in {file}. Commit that file.")


def history(results: Path, format: str) -> None:
    if format in ("csv", "junit"):
        raise UsageError("a history is a table, markdown, json or html. Choose one of those.")
    found = history_in(results)
    if format == "json":
        print(formats.as_json(found), end="")
    elif format == "html":
        print(history_report.as_html(found), end="")
    else:
        show(history_report.blocks_of(found), format == "markdown")
        paths.write_whole(page := results / "history.html", history_report.as_html(found))
        progress.say(f"\nPage: {page}")
