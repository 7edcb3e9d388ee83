"""Finds each format by its name, and writes the derived files of a run's folder."""

from pathlib import Path

from torchmatrix.analysis.summary import Summary
from torchmatrix.records.store import RunFolder, Stored
from torchmatrix.report import blocks, formats, page
from torchmatrix.report.layout import render, within

MAX_MARKDOWN_BYTES = 60_000  # a comment on GitHub holds 65,536 characters
FILES = {
    "json": "summary.json",
    "markdown": "report.md",
    "csv": "summary.csv",
    "junit": "junit.xml",
    "html": "report.html",
}


def in_format(name: str, summary: Summary, results: Stored, folder: Path = Path()) -> str:
    if name == "table":
        return render(block for section in blocks.sections(summary, folder) for block in section)
    if name == "markdown":
        return render(within(blocks.sections(summary, folder), MAX_MARKDOWN_BYTES), markdown=True)
    if name == "html":
        return page.as_html(summary, results, folder)
    writers = {"json": formats.as_json, "csv": formats.as_csv, "junit": formats.as_junit}
    return writers[name](summary)


def write_all(folder: RunFolder, summary: Summary, results: Stored) -> None:
    for name, file in FILES.items():
        folder.write(file, in_format(name, summary, results))
