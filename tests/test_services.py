"""A server and its client as the workload."""

import json
import sys

import psutil
import pytest
from support.upgrade import failing

import torchmatrix
from bench.protocol import requests_in

SERVER = """
import http.server, json, os, sys, time, uuid
NEW = os.environ.get("PLANT") == "new"

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        level, began = int(self.path.rpartition("=")[2] or 0) if "=" in self.path else 0, time.time()
        score = level / 7
        {more}
        answer = {{"id": uuid.uuid4().hex, "took": time.time() - began, "score": score}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

{start}
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""  # noqa: E501
CLIENT = """
import os, urllib.request
for level in range(24):
    urllib.request.urlopen(f"http://127.0.0.1:{os.environ['PORT']}/score?level={level}").read()
"""
SERVE = "python server.py {port}"


def check(project, more="pass", start="", expect=0, speed="off", client=CLIENT, **keys):
    project.write("server.py", SERVER.format(more=more, start=start))
    project.write("client.py", client)
    project.matrix(
        defaults={"interpreter": sys.executable},
        environments=[{"name": name, "env": {"PLANT": name}} for name in ("old", "new")],
        workloads=[{"script": "client.py", "serve": f"{SERVE} {project.path.parent}"}],
        gate={"speed": speed},
        **keys,
    )
    done = project.run("check", expect=expect)
    left = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    assert not any(str(project.path.parent) in words for words in left)
    return done


def test_answers_are_compared_without_the_fields_that_move_although_the_client_is_silent(project):
    assert "the answers to 24 requests, field by field" in check(project).text
    done = check(project, "score += NEW and level == 17", expect=1)
    assert "request 18, GET /score?level=17 -> score: 3.4285" in str(failing(done)[0]["details"])


@pytest.mark.parametrize(
    ("wait", "key"), [("0.004 * (1 + NEW)", ""), ("0.004 + NEW * (level == 13) / 10", "slowest 5%")]
)
def test_the_median_and_the_tail_of_latency_are_judged(project, wait, key):
    done = check(project, f"time.sleep({wait})", expect=1, speed="fail")
    assert any(key in finding["key"] for finding in failing(done))
    assert done.results["old"]["latency"]["median_s"] >= 0.004


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"start": "assert not NEW, 'no model'"}, "server.py:14: AssertionError: no model"),
        ({"more": "NEW and level == 9 and os._exit(7)"}, "exited with status 7 while it served"),
        ({"more": "assert not NEW or level < 9, 'high'"}, "server.py:8: AssertionError: high"),
        (
            {"start": "NEW and (print('on 8000'), time.sleep(99))", "timeout": 3},
            "Its log ends: on 8000",
        ),
    ],
)
def test_a_server_that_dies_or_never_answers_is_shown_with_its_log(project, keys, said):
    assert said in check(project, **keys, expect=1).text


def test_a_client_that_reaches_no_answer_is_no_pass(project):
    assert "the client sent no request" in check(project, client="print(0.5)", expect=4).text
    refused = "return self.send_error(404)"
    done = check(project, refused, client=f"try: exec({CLIENT!r})\nexcept OSError: pass", expect=4)
    assert "refused every request: GET /score?level=0 got 404" in done.text


def test_a_route_that_fails_on_both_sides_is_no_pass_and_a_type_is_part_of_an_answer(project):
    client = CLIENT + "try: urllib.request.urlopen(f\"http://localhost:{os.environ['PORT']}/p\")\n"
    broken = "if self.path == '/p': return self.send_error(500)"
    done = check(project, broken, client=client + "except OSError: pass", expect=3)
    assert "what GET /p computes: every request got 500" in done.text
    assert "score as text" in check(project, "score = str(score) if NEW else score", expect=1).text


def test_a_file_of_requests_works_from_python_and_bisect_names_the_line(upgrade, monkeypatch):
    upgrade.publish("scale", "def of(x): return x * min(N, 2)", 3)
    upgrade.write(
        "server.py", SERVER.format(more="score = __import__('scale').of(score)", start="")
    )
    upgrade.write("asks.txt", "# two\r\n/score?level=1\r\nGET /score?level=2\r\n")
    upgrade.moves("", scale=3)
    for name, value in upgrade.project.env.items():
        monkeypatch.setenv(name, str(value or ""))
    monkeypatch.chdir(upgrade.project.path)
    keys = {"baseline": "HEAD~1", "to": "HEAD", "gate": {"speed": "off"}}
    (culprit,) = torchmatrix.bisect("asks.txt", serve=SERVE, **keys).culprits
    assert (culprit.package, culprit.bad, culprit.file, culprit.line) == (
        "scale",
        "2.0",
        "server.py",
        8,
    )


def test_requests_are_read_in_both_forms_and_a_bad_line_is_named():
    lines = ['post /a {"x": 1}', json.dumps({"path": "/a", "json": {"x": 1}})]
    first, second = requests_in("\n".join(lines))
    assert first == second == ("POST", "/a", '{"x": 1}', {"content-type": "application/json"})
    for bad in (
        "GET score",
        '{"path": 1}',
        '{"url": "/a"}',
        '{"path": "/a",}',
        '{"path": "/a", "headers": {"x": "é"}}',
    ):
        with pytest.raises(ValueError, match=r"^2: this is no request"):
            requests_in(f"/fine\n{bad}")
