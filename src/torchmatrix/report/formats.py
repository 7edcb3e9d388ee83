"""Writes a summary for programs: JSON, CSV and JUnit XML."""

import csv
import io
import json
import math
from typing import Any
from xml.etree import ElementTree

from torchmatrix.analysis.summary import Result, Summary
from torchmatrix.basics.model import Model
from torchmatrix.basics.text import one_line, printable
from torchmatrix.report.blocks import QUICK, of_branch

CSV_COLUMNS = (
    *("workload", "environment", "status", "n", "mean_s", "variance_s2", "stdev_s", "median_s"),
    *("ratio", "ratio_low", "ratio_high", "speed", "gate", "startup_s", "memory_bytes", "reason"),
)


def as_json(model: Model) -> str:
    return json.dumps(json.loads(model.model_dump_json()), indent=2) + "\n"


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN"
    text = one_line(value, 2000) if isinstance(value, str) else value
    return f"'{text}" if isinstance(text, str) and text.startswith(tuple("=+-@")) else text


def as_csv(summary: Summary) -> str:
    metrics = list(dict.fromkeys(name for result in summary.results for name in result.metrics))
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    eased = {"loosened": "; ".join(summary.loosened)} if summary.loosened else {}
    if any(finding.accepted for result in summary.results for finding in result.findings):
        eased["accepted"] = ""
    names = [*CSV_COLUMNS, "quick", *(f"metric_{name}" for name in metrics), *eased]
    writer.writerow(map(_cell, names))
    for result in summary.results:
        values = [getattr(result, column) for column in CSV_COLUMNS]
        values += [summary.quick, *map(result.metrics.get, metrics)]
        own = {**eased, "accepted": "; ".join(f.message for f in result.findings if f.accepted)}
        writer.writerow(map(_cell, [*values, *map(own.get, eased)]))
    return out.getvalue()


def _outcome(summary: Summary, result: Result) -> tuple[str, str] | None:
    """An inconclusive result is an error, and not a skip, which CI would show as green."""
    if summary.verdict and result.gate == "fail":
        return "failure", next(finding.message for finding in result.findings if finding.fails)
    if result.status != "ok" and result.gate != "pass":
        is_skip = result.status == "skipped" and not summary.verdict
        return "skipped" if is_skip else "error", result.reason or result.status
    if summary.verdict and (result.gate == "inconclusive" or not summary.finished):
        return "error", f"inconclusive: {summary.conclusion}"
    return None


def as_junit(summary: Summary) -> str:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=f"torchmatrix {summary.command}")
    for result in summary.results:
        names = {"classname": one_line(result.workload), "name": one_line(result.environment)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.mean_s or 0:.3f}")
        lines = [f"{item.label}: {item.text}" for item in of_branch(summary)]
        lines += [
            f"{f.kind}{f' (accepted: {f.accepted})' if f.accepted else ''}: {line}"
            for f in result.findings
            for line in (f.message, *f.details)
        ]
        lines += [f"not tested: {text}" for text in summary.not_tested]
        lines += [f"loosened: {text}" for text in summary.loosened]
        text = printable("\n".join([QUICK, *lines] if summary.quick else lines))
        if outcome := _outcome(summary, result):
            ElementTree.SubElement(case, outcome[0], message=one_line(outcome[1])).text = text
        else:
            ElementTree.SubElement(case, "system-out").text = text
    suite.set("tests", str(len(suite)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'
