"""A stand-in for GitHub on loopback: its API for comments, and a runner for the Action's steps."""

import http.server
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
PAGE = 2


class Api:
    """Pull request 7 of acme/model, as an installation's token sees it."""

    def __init__(self):
        self.comments, self.may_write = [], True
        api = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                status, value, link = 401, {}, None
                if self.headers["Authorization"] == "Bearer ghs_standin":
                    status, value, link = api.route(
                        self.command, self.path, json.loads(body or "{}")
                    )
                self.send_response(status)
                if link:
                    self.send_header("Link", f'<{link}>; rel="next"')
                self.end_headers()
                self.wfile.write(json.dumps(value).encode())

            do_GET = do_POST = do_PATCH = answer

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, body, kind="Bot"):
        self.comments.append({"id": len(self.comments), "body": body, "user": {"type": kind}})

    def route(self, method, path, given):
        thread = "/repos/acme/model/issues/7/comments"
        if path == "/user" or (method != "GET" and not self.may_write):
            return 403, {"message": "Resource not accessible by integration"}, None
        if re.fullmatch(r"/repos/acme/model/commits/\w+/pulls", path):
            return 200, [{"number": 7, "state": "open"}], None
        if method == "GET" and path.startswith(thread):
            start = int(path.partition("&start=")[2] or 0)
            link = f"{self.url}{thread}?per_page=2&start={start + PAGE}"
            return 200, self.comments[start:][:PAGE], self.comments[start + PAGE :] and link
        if len(given["body"]) > 65_536:
            return 422, {}, None
        if (method, path) == ("POST", thread):
            self.add(given["body"])
            return 201, {}, None
        self.comments[int(path.removeprefix("/repos/acme/model/issues/comments/"))].update(given)
        return 200, {}, None

    def close(self):
        self.server.shutdown()
        self.server.server_close()


def run_action(api, workspace, temp, event, env, **inputs):
    """Runs its shell steps, in this environment instead of a new one. Returns status and log."""
    temp.mkdir(exist_ok=True)
    if not (temp / "torchmatrix").exists():
        (temp / "torchmatrix").symlink_to(sys.prefix)
    (temp / "event.json").write_text(json.dumps(event))
    defaults = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
    given = {**defaults, "token": "ghs_standin", **inputs}
    context = {"runner.temp": str(temp), **{f"inputs.{k}": value for k, value in given.items()}}
    variables = {
        **{k: str(v) for k, v in {**os.environ, **env}.items() if v is not None},
        "RUNNER_TEMP": str(temp),
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_API_URL": api.url,
        "GITHUB_SERVER_URL": api.url,
        "GITHUB_REPOSITORY": "acme/model",
        "GITHUB_RUN_ID": "1",
        "GITHUB_SHA": "abc",
        "GITHUB_WORKSPACE": str(workspace),
        "GITHUB_EVENT_PATH": str(temp / "event.json"),
        "GITHUB_OUTPUT": str(temp / "output"),
    }

    def filled(text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: context[match[1]], text)

    log = ""
    for step in (s for s in ACTION["runs"]["steps"] if "run" in s and s["id"] != "install"):
        (temp / "output").write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=workspace / filled(step.get("working-directory", ".")),
            env={**variables, **{name: filled(text) for name, text in step["env"].items()}},
            capture_output=True,
            text=True,
        )
        log += done.stdout + done.stderr
        if done.returncode:
            assert step["id"] == "verdict", log
            break
        for name, _, value in (
            n.partition("=") for n in (temp / "output").read_text().splitlines()
        ):
            context[f"steps.{step['id']}.outputs.{name}"] = value
    return done.returncode, log
