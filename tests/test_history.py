"""A project's runs over time, and two of them against each other."""

import json
import shutil
from pathlib import Path

from support.summaries import MARKUP, stored

from torchmatrix.config.settings import Settings
from torchmatrix.records.store import RunFolder


def store(project, day, ratio, **settings):
    results = stored(
        {"old": 1, "nightly": ratio}, command="check", metrics=lambda row: {MARKUP: 0.9}
    )
    folder = RunFolder(project.path / f"results/run{9 - day}")
    started = f"2026-01-0{day}T03:00:00+01:00"
    folder.save(results.run.but(started=started, settings=Settings(**settings)))
    for sample in results.pilots + results.samples:
        folder.append("samples" if sample.round else "pilots", sample.but(rows_in_round=2))
    return folder.path


def test_history_lists_every_run_in_order_and_plots_ratios_and_metrics(project):
    assert "there is no run in results" in project.run("history", expect=2).text
    for day, ratio in ((3, 1.3), (1, 1.0), (2, 1.01)):
        store(project, day, ratio)
    shutil.copytree(Path(__file__).parent / "fixtures/format-1", project.path / "results/released")
    project.write("results/torn/run.json", "{")
    done = project.run("history")
    listed = [line.split()[2:4] for line in done.stdout.splitlines() if line[:7] == "2026-01"]
    assert listed == [["run8", "PASS"], ["run7", "PASS"], ["run6", "FAIL"]]
    assert "torn is left out" in done.text and "released" in done.text
    page = (project.path / "results/history.html").read_text()
    assert "time ratio, by date" in page and "=1+1" in page and "<script>" not in page
    assert len(json.loads(project.run("history", "--format", "json").stdout)["runs"]) == 4


def test_two_runs_say_that_the_verdict_and_a_setting_changed(project):
    runs = store(project, 1, 1.3), store(project, 2, 1.3, gate={"modes": {"speed": "off"}})
    text = project.run("report", *runs).text
    assert "verdict FAIL -> PASS" in text and "gate.speed: default -> off" in text
    assert "gone speed, in nightly: 30" in text or "gone speed, in nightly: 29" in text
