"""A quick run that goes wrong on demand, and servers and disks that do."""

import contextlib
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from support import need, wait_until
from support.docker_daemon import BASE
from torchmatrix.records.store import RunFolder

HANG = "exec sleep 9999"
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


class Trial:
    """Rows `a` and `b` on a shell script, which obeys `control/fault` as it is at the time."""

    def __init__(self, project, daemon=None):
        self.project = project
        self.daemon = daemon
        self.out = project.path / "out"
        self.mark = os.urandom(8).hex()
        project.env.update(TRIAL=self.mark, **({"DOCKER_HOST": daemon.host} if daemon else {}))
        project.write("work.sh", ". control/fault\necho loss: 0.5\n")
        self.inject("")
        self.declare()

    def declare(self, row=None, **keys):
        """`row` has keys for both rows."""
        place = {"base": BASE} if self.daemon else {"interpreter": sys.executable}
        matrix = {
            "defaults": place if row is None else row,
            "environments": [{"name": n, "env": {"ROW": n, "TRIAL": self.mark}} for n in "ab"],
            "workloads": [{"name": "work", "command": ["sh", "work.sh"], "mounts": ["control"]}],
            "engine": "docker" if self.daemon else "venv",
            "install": "mount",
            "schedule": "turns",
            "repeats": 3,
        }
        self.project.matrix(**{**matrix, **keys})

    def inject(self, script, round=None, row=None):
        """Always the same size, which is all that a run knows of a mounted file."""
        tests = [f'[ "$TORCHMATRIX_SEED" = {round} ]'] if round else []
        tests += [f'[ "$ROW" = {row} ]'] if row else []
        text = f"if {' && '.join(tests)}; then {script}\nfi" if tests else script
        self.project.write("control/fault", f":\n{text}\n#".ljust(1000, "#"))

    def start(self, *args):
        """In a process group of its own, as a terminal's foreground job is."""
        return self.project.start("run", "--out", self.out, *args, start_new_session=True)

    def run(self, *args, expect=0):
        return self.project.finish(self.start(*args), expect)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TRIAL") == self.mark:
                    found.append((process.name(), process.pid))
        return found

    def wait_until_hung(self, count=1):
        wait_until(lambda: [name for name, _ in self.processes()].count("sleep") >= count, "a hang")

    def assert_nothing_is_left(self):
        wait_until(lambda: not self.processes(), "the run's processes to end", 30)
        if self.daemon:
            wait_until(lambda: not self.daemon.containers(), "its containers to go", 30)

    def samples(self):
        """Those of complete rounds."""
        return RunFolder(self.out).load().samples

    def rounds(self):
        return sorted({sample.round for sample in self.samples()})

    def assert_resumes(self, rounds=3):
        """With the fault gone it keeps what it has, and ends with each sample once."""
        kept = self.samples()
        self.inject("")
        done = self.run("--resume")
        taken = sorted((line["round"], line["environment"]) for line in done.lines())
        assert taken == [(number, row) for number in range(1, rounds + 1) for row in "ab"]
        assert self.samples()[: len(kept)] == kept
        assert done.summary["finished"]
        self.assert_nothing_is_left()
        return done


class Unwell:
    """A server on loopback that answers with `status`, or with `body` cut short, or never."""

    def __init__(self, status=None, body=b"", promised=None):
        self.requests = requests = []
        self.closing = closing = threading.Event()

        class Handler(http.server.BaseHTTPRequestHandler):
            def handle(self):
                with contextlib.suppress(ConnectionError):
                    if self.rfile.peek(1)[:1].isalpha():  # Docker tries TLS first
                        super().handle()

            def do_GET(self):
                is_greeting = self.path == "/v2/"  # a registry's
                requests.extend([] if is_greeting else [self.path])
                if not (status or is_greeting):
                    closing.wait()
                    return
                self.send_response(200 if is_greeting else status)
                self.send_header("Content-Length", "0" if is_greeting else promised or len(body))
                self.end_headers()
                self.wfile.write(b"" if is_greeting or self.command == "HEAD" else body)

            def do_HEAD(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    need(subprocess.run(command, capture_output=True).returncode == 0, "the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
