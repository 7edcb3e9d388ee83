"""The Action's check. It always succeeds, and hands the exit status to the last step."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from torchmatrix.basics import git
from torchmatrix.report.layout import Command, Heading, render


def _base() -> str:
    """A pull request is checked out merged, and its first parent may be newer than its `base`."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    head = git.ask(Path(), "cat-file", "commit", "HEAD") or ""
    header = head.partition("\n\n")[0].splitlines()
    parents = [line.split()[1] for line in header if line.startswith("parent ")]
    request = event.get("pull_request")
    if request and request["head"]["sha"] not in parents[1:]:
        commit = request["base"]["sha"]
    elif not request and event.get("before", "").strip("0"):
        commit = event["before"]
    else:
        commit = next(iter(parents), "HEAD")
    if not git.commit_of(Path(), commit):
        subprocess.run(["git", "fetch", "--quiet", "--depth=1", "origin", commit], check=False)
    return str(commit[:10])


def _run(results: Path, report: Path) -> tuple[int, str]:
    """The exit status, and the end of what the check said on its way."""
    sides = ["--from", os.environ["INPUT_FROM"] or _base(), "--to", os.environ["INPUT_TO"]]
    try:
        args = shlex.split(os.environ["INPUT_ARGS"])
    except ValueError as error:
        return 2, f"error: `args`: {error}"
    argv = [sys.executable, "-I", "-m", "torchmatrix", "check", *sides]
    argv += ["--out", str(results), "--markdown", str(report), *args]
    said = ""
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, errors="replace") as check:
        for line in check.stderr or []:
            print(line, end="", flush=True)
            said = (said + line)[-2000:]
    return check.returncode, said


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="check-", dir=os.environ["RUNNER_TEMP"]))
    results, report = folder / "results", folder / "comment.md"
    status, said = _run(results, report)
    if not report.exists():  # or the comment would go on showing an earlier verdict
        blocks = (Heading("ERROR. The check did not run."), Command("It said", said.strip()))
        report.write_text(render(blocks, markdown=True))
    inputs = [os.environ.get(name, "") for name in ("GITHUB_WORKFLOW", "GITHUB_JOB", "INPUT_ARGS")]
    place = os.path.relpath(Path.cwd(), os.environ.get("GITHUB_WORKSPACE", "."))
    outputs = {
        "status": status if status >= 0 else 4,
        "verdict": {0: "pass", 1: "fail", 3: "inconclusive"}.get(status, "error"),
        "results": results,
        "report": report,
        "name": hashlib.sha256(str([*inputs, os.environ["INPUT_TO"], place]).encode()).hexdigest()[
            :8
        ],
    }
    with open(os.environ["GITHUB_OUTPUT"], "a") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


main()
