"""A project that takes packages from an index with a password."""

import json
import os
import shutil
import subprocess
import sys

import tomlkit
from uv import find_uv_bin

PASSWORD = "hunter2pass"
ABOUT = {"name": "app", "version": "1", "requires-python": ">=3.10"}


class App:
    """A project beside a private index. The default index has impostors of its packages."""

    def __init__(self, project, public, private, tmp_path):
        self.project, self.public, self.private, self.tmp = project, public, private, tmp_path
        self.write, self.run = project.write, project.run
        public.server.gives_hashes = private.server.gives_hashes = True
        self.url = private.url.replace(f"me:{PASSWORD}@", "")
        for index, label in ((public, "impostor"), (private, "ours")):
            index.add("corelib", "1.0", f"WHO = {label!r}", ["helper"])
            index.add("corelib", "1.1", f"WHO = {label!r}", ["helper"])
        public.add("corelib", "9.0", "WHO = 'impostor'")
        private.add("helper", "1.0", "WHO = 'impostor'")
        private.add("helper", "9.0", "WHO = 'impostor'")
        for version in ("2.6.0", "2.7.1"):
            private.add_torch(version, "cpu")
            private.add_torch(version, "cu126")
        for name in ("linter", "plotter", "windows-only"):
            public.add(name, "1.0")
        self.write("work.py", "print('loss: 1')")
        project.env.update(VIRTUAL_ENV=None, CONDA_PREFIX=None)

    def declares(self, **tables):
        self.write("pyproject.toml", tomlkit.dumps(tables))

    def installed_by(self, *commands):
        """Runs the project's own tool, and returns the files that it installs."""
        venv = self.tmp / "theirs"
        subprocess.run([find_uv_bin(), "venv", "-qcp", sys.executable, venv], check=True)
        env = {**os.environ, **self.project.env, "VIRTUAL_ENV": venv, "HOME": self.tmp / "home"}
        env |= {"UV_PROJECT_ENVIRONMENT": venv, "UV_PYTHON": sys.executable, "UV_NO_CACHE": 1}
        env |= {"POETRY_KEYRING_ENABLED": "false", "PDM_CHECK_UPDATE": "false"}
        env = {k: str(v) for k, v in env.items() if v is not None and not k.startswith("XDG_")}
        for command in commands:
            subprocess.run(command, cwd=self.project.path, env=env, check=True)
        return modules(venv)

    def sides(self, *rows, expect=0):
        """Installs the rows, and returns each one's files."""
        self.project.matrix(environments=list(rows), workloads=["work.py"], repeats=1)
        self.done = self.run("run", expect=expect)
        records = json.loads((self.done.folder / "run.json").read_text())["environments"]
        cache = self.tmp / "cache/tm-environments"
        return [modules(cache / record["key"]) for record in records.values()]

    def files_with(self, secret):
        folders = (self.tmp / "cache", self.project.path / "results")
        files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
        return [str(file) for file in files if secret.encode() in file.read_bytes()]

    def forget_installs(self):
        for part in ("environments", "wheels"):
            shutil.rmtree(self.tmp / f"cache/tm-{part}")


def modules(venv):
    files = venv.glob("lib/*/site-packages/*/__init__.py")
    return {file.parent.name: file.read_text() for file in files}
