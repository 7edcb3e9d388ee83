"""Runs benchmarks, one at a time, and rewrites their tables in docs/figures.md."""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from tabulate import tabulate

from benchmarks import (
    bias,
    cost,
    fixes,
    install,
    mechanisms,
    noise,
    overhead,
    precision,
    protection,
    released,
    service,
    upgrades,
    verdicts,
)
from benchmarks.common import KEPT, Figures, Trial

BENCHMARKS: dict[str, Callable[[Trial], Figures]] = {
    "verdicts": partial(verdicts.scoreboard, "verdicts"),
    "unseen": partial(verdicts.scoreboard, "unseen"),
    "upgrades": upgrades.scoreboard,
    "noise": noise.verdicts,
    "service": service.verdicts,
    "fixes": fixes.mended,
    "busy": precision.busy,
    "idle": precision.idle,
    "planted": bias.planted,
    "twins": bias.twins,
    "mechanisms": mechanisms.switched_off,
    "cost": cost.in_plain_runs,
    "growth": cost.growth,
    "released": released.against_the_release,
    "protection": protection.added,
    "install": install.cold,
    "start": overhead.start,
    "scale": overhead.scale,
}
PAGE = Path("docs/figures.md")


def _table(trials: list[Figures]) -> str:
    def cell(row: str, column: str) -> str:
        if isinstance(words := trials[-1][row][column], str):
            return words
        values = sorted(float(trial[row][column]) for trial in trials)
        spread = f" ({values[0]:.3g} to {values[-1]:.3g})" if values[0] != values[-1] else ""
        return f"{median(values):.3g}{spread}"

    columns = list(next(iter(trials[0].values())))
    rows = [[row, *(cell(row, column) for column in columns)] for row in trials[0]]
    count = f"{len(trials)} trial{'s' * (len(trials) > 1)}"
    return tabulate(rows, [count, *columns], "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--python", default=sys.executable, help="a Python with torch")
    parser.add_argument("--base", default="python:3.11-slim", help="an image on the engine")
    parser.add_argument("--programs", type=Path, default=Path("../programs"), help="checkouts")
    parser.add_argument("--released", default="", help="a Python with an earlier torchmatrix")
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--add", action="store_true", help="to the trials of the last call")
    options = parser.parse_args()
    KEPT.mkdir(parents=True, exist_ok=True)
    for name in options.names:
        kept = KEPT / f"{name}.json"
        trials = json.loads(kept.read_text()) if options.add and kept.exists() else []
        for _ in range(options.trials):
            with tempfile.TemporaryDirectory() as folder:
                given = (options.python, options.base, options.programs.resolve(), options.released)
                trials.append(BENCHMARKS[name](Trial(len(trials), Path(folder), *given)))
            kept.write_text(json.dumps(trials, indent=1))
        table = _table(trials)
        print(f"{name}\n{table}\n", flush=True)
        before, *place = re.split(rf"(<!-- {name} -->\n)(?:\|.*\n)*", PAGE.read_text())
        if place:
            PAGE.write_text(f"{before}{place[0]}{table}\n{place[1]}")


main()
