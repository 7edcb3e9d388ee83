"""A uv project in git, with a `src` layout, a console script and a lock that pins torch."""

import os
import subprocess

from uv import find_uv_bin

PYPROJECT = """
[project]
name = "pkg"
version = "1.0"
requires-python = ">=3.10"
dependencies = {dependencies}
optional-dependencies = {{plots = ["plotter"]}}
scripts = {{train = "pkg.train:main"}}

[dependency-groups]
test = ["pytest"]

[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
# The index on loopback has no build backend, so the project brings its own.
BACKEND = """
import pathlib, tomllib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None, editable=False):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    needs = "".join(f"Requires-Dist: {line}\\n" for line in project["dependencies"])
    files = {str(f.relative_to("src")): f.read_text() for f in pathlib.Path("src").rglob("*.py")}
    files = {"pkg.pth": str(pathlib.Path("src").absolute())} if editable else files
    files.update({f"pkg-1.0.dist-info/{name}": text for name, text in {
        "METADATA": f"Metadata-Version: 2.1\\nName: pkg\\nVersion: 1.0\\n{needs}",
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "entry_points.txt": "[console_scripts]\\ntrain = pkg.train:main\\n",
        "RECORD": "",
    }.items()})
    files["pkg-1.0.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in files)
    with zipfile.ZipFile(f"{folder}/pkg-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    pathlib.Path("left-by-the-build").touch()
    return "pkg-1.0-py3-none-any.whl"

def build_editable(*args, **options):
    return build_wheel(*args, **options, editable=True)
"""
TRAIN = """
import sys, helper, torch

def main():
    {body}

if __name__ == "__main__":
    main()
"""


class Repository:
    def __init__(self, project, index):
        self.project, self.index = project, index
        self.write, self.run, self.path = project.write, project.run, project.path
        index.add_installed("pytest", "pluggy", "iniconfig", "packaging", "pygments")
        for name in ("plotter", "colorama", "exceptiongroup", "tomli"):
            index.add(name, "3.0")
        self.git("init", "-q", "-b", "main")
        self.write(".gitignore", "results/\n.venv/\n")
        self.write("backend.py", BACKEND)
        self.write("src/pkg/__init__.py", "")
        self.trains("print('loss:', torch.rand())")
        self.pins("torch==2.6.0", "helper==1.0")

    def git(self, *args):
        who = ["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
        return subprocess.check_output(["git", *who, *args], cwd=self.path, text=True).strip()

    def uv(self, *args):
        env = {**os.environ, **self.index.variables}
        env.pop("VIRTUAL_ENV", None)
        subprocess.run([find_uv_bin(), *args, "-qn"], cwd=self.path, env=env, check=True)

    def trains(self, body):
        self.write("src/pkg/train.py", TRAIN.format(body=body))

    def pins(self, *dependencies, locks=True):
        self.write("pyproject.toml", PYPROJECT.format(dependencies=list(dependencies)))
        if locks:
            self.uv("lock")

    def commit(self, message="a change"):
        self.git("add", "-A")
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")
