"""Keeps one comment on the pull request up to date. A failure here never changes the verdict."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

API = os.environ["GITHUB_API_URL"]
REPOSITORY = f"{API}/repos/{os.environ['GITHUB_REPOSITORY']}"
MARK = f"<!-- torchmatrix {os.environ['CHECK_NAME']} -->"
HEADERS = {
    "Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}",
    "Accept": "application/vnd.github+json",
}


def _call(method: str, url: str, **options: Any) -> requests.Response:
    response = requests.request(method, url, headers=HEADERS, timeout=30, **options)
    response.raise_for_status()
    return response


def _pull_request() -> int | None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "pull_request" in event:
        return int(event["pull_request"]["number"])
    if "before" not in event:  # it is no push
        return None
    found = _call("GET", f"{REPOSITORY}/commits/{os.environ['GITHUB_SHA']}/pulls").json()
    return next((request["number"] for request in found if request["state"] == "open"), None)


def _comments(number: int) -> Iterator[Any]:
    url: str | None = f"{REPOSITORY}/issues/{number}/comments?per_page=100"
    while url:
        response = _call("GET", url)
        yield from response.json()
        url = response.links.get("next", {}).get("url")


def _is_ours(comment: Any) -> bool:
    """Anyone can write the mark. Only a person's token may ask whose it is."""
    if not (comment["body"] or "").startswith(MARK):
        return False
    own = requests.get(f"{API}/user", headers=HEADERS, timeout=30)
    user = comment["user"] or {}
    return bool(user.get("login") == own.json()["login"] if own.ok else user.get("type") == "Bot")


def _post(number: int) -> None:
    run = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format(
        **os.environ
    )
    report = Path(os.environ["REPORT"]).read_text("utf-8")
    body = {"body": f"{MARK}\n{report}\nThe whole report is among [this run's artifacts]({run})."}
    if earlier := next(filter(_is_ours, _comments(number)), None):
        _call("PATCH", f"{REPOSITORY}/issues/comments/{earlier['id']}", json=body)
    else:
        _call("POST", f"{REPOSITORY}/issues/{number}/comments", json=body)


try:
    if pull_request := _pull_request():
        _post(pull_request)
except requests.RequestException as error:
    print(
        f"::warning::The comment could not be written ({error}). The job needs the permission "
        "`pull-requests: write`, which a fork does not get. The job's summary has the report."
    )
