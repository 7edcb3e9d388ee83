"""Builds a search's report: the culprits, the patch, and the rules that make a bot wait."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.analysis.summary import Culprit, Summary
from torchmatrix.basics.text import listed
from torchmatrix.report.layout import Block, Command, Heading, Item, Paragraph

MAX_DIFF_LINES = 120


def _culprit(culprit: Culprit) -> Item:
    where = f", at {culprit.file}:{culprit.line}" if culprit.file else ""
    good, bad = culprit.good or "none", culprit.bad or "none"
    text = f"{culprit.package}: {good} is good, {bad} is bad{where}"
    others = [f"It moves or fails only together with {listed(culprit.together_with)}."]
    return Item(text, "culprit", (culprit.finding, *others * bool(culprit.together_with)))


def _rules(culprits: list[Culprit]) -> Iterator[Block]:
    held = (culprit for culprit in culprits if culprit.good and "/" not in culprit.good)
    if not (last := {c.package: (c.bound, (c.good or "").partition("+")[0]) for c in held}):
        return
    rules = [{"matchPackageNames": [n], "allowedVersions": "".join(v)} for n, v in last.items()]
    yield Command("For Renovate", json.dumps({"packageRules": rules}))
    beyond = {name: {"<=": ">", ">=": "<"}[bound] + good for name, (bound, good) in last.items()}
    ignored = [{"dependency-name": name, "versions": [text]} for name, text in beyond.items()]
    yield Command("For Dependabot", f"ignore: {json.dumps(ignored)}")


def of_remedy(summary: Summary, folder: Path, shows_patch: bool = True) -> Iterator[Block]:
    if not (remedy := summary.remedy):
        return
    yield Heading("What bisect found" if summary.command == "bisect" else "What fix found")
    yield from map(_culprit, summary.culprits)
    for edit in remedy.edits:
        reach = "A run reached it." if edit.is_reached else "No run was seen to reach it."
        yield Item(f"{edit.file}:{edit.line}: {edit.reason} {reach}", "edit")
    yield from (Item(note, "note") for note in remedy.notes)
    if remedy.patch:
        lines = remedy.diff.splitlines()
        more = [f"... {len(lines) - MAX_DIFF_LINES} more lines"] * (len(lines) > MAX_DIFF_LINES)
        if shows_patch:
            yield Command(remedy.patch, "\n".join([*lines[:MAX_DIFF_LINES], *more]))
        if not remedy.is_applied:
            yield Command("Apply it", f"git apply {shlex.quote(str(folder / remedy.patch))}")
    yield from _rules(summary.culprits)
    yield from map(Paragraph, remedy.conclusion.splitlines())
