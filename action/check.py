"""Runs the Action's check. It always succeeds, and hands the exit status to the last step."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torchmatrix
from torchmatrix.basics import git
from torchmatrix.basics.hiding import MEMORY, redact
from torchmatrix.basics.model import content_key
from torchmatrix.basics.secrets import in_arguments
from torchmatrix.report.layout import Command, Heading, render
from torchmatrix.report.remedy_blocks import of_remedy

EVENT: dict[str, Any] = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def _trust_the_workspace(config: Path) -> None:
    """In a container, another user owns the checkout. Git before 2.38 needs this in a file."""
    workspace = Path(os.environ["GITHUB_WORKSPACE"]).resolve()
    usual = [f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/config", "~/.gitconfig"]
    earlier = [own] if (own := os.environ.get("GIT_CONFIG_GLOBAL")) else usual
    settings = [("include.path", os.path.expanduser(file)) for file in earlier]
    settings += [("safe.directory", str(found.parent)) for found in workspace.rglob(".git")]
    for key, value in settings:
        git.ask(config.parent, "config", "--file", str(config), "--add", key, value)
    os.environ["GIT_CONFIG_GLOBAL"] = str(config)


def _base() -> str:
    """A pull request is checked out merged, and its first parent may be newer than its `base`."""
    head = git.ask(Path(), "cat-file", "commit", "HEAD") or ""
    header = head.partition("\n\n")[0].splitlines()
    parents = [line.split()[1] for line in header if line.startswith("parent ")]
    request = EVENT.get("pull_request")
    if request and request["head"]["sha"] not in parents[1:]:
        commit = request["base"]["sha"]
    elif not request and EVENT.get("before", "").strip("0"):
        commit = EVENT["before"]
    else:
        commit = next(iter(parents), "HEAD")
    if not git.commit_of(Path(), commit):
        subprocess.run(["git", "fetch", "--quiet", "--depth=1", "origin", commit], check=False)
    return str(commit[:10])


def _refused(cause: str) -> tuple[int, str]:
    print(said := f"error: {cause}")
    return 2, said


def _torchmatrix(*words: str) -> tuple[int, str]:
    said, argv = "", [sys.executable, "-I", "-m", "torchmatrix", *words]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, errors="replace") as command:
        for line in command.stderr or []:
            print(line, end="", flush=True)
            said = (said + line)[-2000:]
    return command.returncode, said


def _for_a_search(args: list[str]) -> list[str]:
    """Leaves out the options that only `check` has."""
    end = args.index("--") if "--" in args else len(args)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--junit", "--format", "--markdown"):
        parser.add_argument(option)
    return parser.parse_known_args(args[:end])[1] + args[end:]


def _run(results: Path, report: Path) -> tuple[int, str]:
    """Returns the exit status, and the end of what the check wrote to stderr."""
    try:
        args = shlex.split(os.environ["INPUT_ARGS"])
    except ValueError as error:
        return _refused(f"`args`: {error}")
    MEMORY.secrets.update(dict.fromkeys(in_arguments(args), "args"))
    try:
        os.chdir(os.environ["INPUT_DIRECTORY"] or ".")
        sides = ["--from", os.environ["INPUT_FROM"] or _base(), "--to", os.environ["INPUT_TO"]]
    except OSError as error:
        return _refused(f"{error}. The job needs git, and a `working-directory` that exists.")
    if (then := os.environ.get("INPUT_ON_FAILURE", "")) not in ("", "bisect", "fix"):
        return _refused(f"`on-failure` is `{then}`. Choose bisect or fix, or leave it out.")
    sides += ["--out", str(results)]
    status, said = _torchmatrix("check", *sides, "--markdown", str(report), *args)
    if status == 1 and then:  # the verdict stays the check's
        _torchmatrix(then, *sides, "--resume", *_for_a_search(args))
        if (summary := torchmatrix.load(results)).remedy:
            report.write_text((results / "report.md").read_text("utf-8"), "utf-8")
            with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8") as file:
                file.write(render(of_remedy(summary, Path()), markdown=True))
    return status, said


def _name() -> str:
    """Tells this check from the others of a pull request, and stays the same from run to run."""
    workflow = os.environ.get("GITHUB_WORKFLOW_REF", "").partition("@")[0]
    names = ["GITHUB_EVENT_NAME", "GITHUB_JOB", "RUNNER_OS", "RUNNER_ARCH"]
    names += [f"INPUT_{name}" for name in ("MATRIX", "FROM", "TO", "DIRECTORY")]
    args = redact(os.environ["INPUT_ARGS"])  # or the name would confirm a guess at a secret
    return content_key(workflow, args, [os.environ.get(name) for name in names])[:8]


def _is_default_branch() -> bool:
    """Only its caches serve every branch. `pull_request_target` has its ref, but others' code."""
    branch = EVENT.get("repository", {}).get("default_branch")
    is_own_code = os.environ["GITHUB_EVENT_NAME"] in ("push", "schedule", "workflow_dispatch")
    return is_own_code and os.environ["GITHUB_REF"] == f"refs/heads/{branch}"


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="check-", dir=os.environ["RUNNER_TEMP"]))
    results, report = folder / "results", folder / "comment.md"
    _trust_the_workspace(folder / "gitconfig")
    status, said = _run(results, report)
    if not report.exists():  # or the comment would go on showing an earlier verdict
        blocks = (Heading("ERROR. The check did not run."), Command("It said", said.strip()))
        report.write_text(text := render(blocks, markdown=True), "utf-8")
        with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8") as file:
            file.write(text)
    comment = {
        "name": _name(),
        "attempt": int(os.environ["GITHUB_RUN_ATTEMPT"]),
        "id": os.urandom(4).hex(),
        "verdict": {0: "pass", 1: "fail", 3: "inconclusive"}.get(status, "error"),
        "report": report.read_text("utf-8"),
    }
    results.mkdir(exist_ok=True)
    (results / "comment.json").write_text(json.dumps(comment))
    outputs = {
        "status": status if status >= 0 else 4,
        "verdict": comment["verdict"],
        "results": results,
        "artifact": "torchmatrix-{name}-{verdict}-{id}".format(**comment),
        "is-default-branch": str(_is_default_branch()).lower(),
    }
    with open(os.environ["GITHUB_OUTPUT"], "a") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


main()
