"""Runs a notebook's code cells in order, in its own folder, and prints what each would show.

It needs no IPython in the environment. Magics that only set a front end up are passed over, and so
are those that install packages, because the row decides those.
"""

from __future__ import annotations

import ast
import asyncio
import inspect
import json
import linecache
import os
import re
import subprocess
import sys
import types
from typing import Any

from ..clock import Clock
from .script import run_as_main

_MAGIC = re.compile(r"(\s*)(?:([\w, ]+?)\s*=\s*)?(!|%%?(?=\w))(.*)")
_INSTALLS = re.compile(r"\b(pip[\d.]*|conda|mamba|apt|apt-get)\b.*\b(un)?install\b|\buv (add|sync)")
_WRAPPERS = ("time", "timeit", "capture", "prun")
_OF_THE_FRONT_END = (
    *("matplotlib", "load_ext", "reload_ext", "autoreload", "config", "tensorboard", "watermark"),
    *("html", "markdown", "latex", "javascript", "who", "whos", "pdb", "xmode"),
)


class Cells:
    def __init__(self, clock: Clock) -> None:
        self.compile = clock.compile
        self.path = os.path.abspath(clock.job.target)
        self.passed_over: list[str] = clock.record.setdefault("passed_over", [])
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        self.names = vars(module)
        self.names.update(display=self.show, _show=self.show, _line_magic=self.line_magic)

    def show(self, *values: object, **_: object) -> None:
        for text in (repr(value) for value in values if value is not None):
            print(re.sub(r" at 0x[0-9a-f]+", "", text))

    def line_magic(self, sign: str, line: str, captures: bool = False) -> Any:
        line = re.sub(r"\{(\w+)\}|\$(\w+)", lambda m: str(self.names.get(m[1] or m[2], m[0])), line)
        name, _, rest = line.partition(" ")
        if _INSTALLS.search(line) or (sign == "%" and name in _OF_THE_FRONT_END):
            return None
        if sign == "!":
            done = subprocess.run(line, shell=True, stdout=subprocess.PIPE if captures else None)
            return done.stdout.decode().splitlines() if captures else None
        if name == "cd":
            os.chdir(rest.strip("'\" "))
        elif name == "env" and (setting := re.fullmatch(r"(\w+)[= ]\s*(.*)", rest.strip())):
            os.environ[setting[1]] = setting[2]
        elif name == "run" and rest.strip().endswith(".py"):
            with open(rest.strip()) as file:
                exec(self.compile(file.read(), os.path.abspath(file.name)), self.names)
        else:
            self.passed_over.append(f"%{name}")
        return None

    def _as_python(self, line: str) -> str:
        if re.fullmatch(r"\?*[\w.]+\?+|\?+[\w.]+", line):  # asks for help
            return ""
        if not (magic := _MAGIC.fullmatch(line)) or magic[4].startswith("="):
            return line
        indent, target, sign, rest = magic.groups()
        name, _, code = rest.partition(" ")
        if sign == "!" or name not in _WRAPPERS:
            code = f"_line_magic({sign!r}, {rest!r}, {bool(target)})"
        code = re.sub(r"^(-[nr] ?\d+ +|-[oq] +)*", "", code.strip())
        return f"{indent}{f'{target} = ' if target else ''}{code}"

    def _body(self, source: str) -> str:
        """Carries out a cell's cell magic, and returns the Python that is left."""
        if not (magic := re.match(r"\s*%%(\w+)(.*)", source)):
            return source
        name, body = magic[1], source[magic.end() :]
        if name in _WRAPPERS:
            return body
        if name in ("bash", "sh"):
            lines = (line for line in body.splitlines() if not _INSTALLS.search(line))
            subprocess.run([name, "-c", "\n".join(lines)], check=True)
        elif name == "writefile":
            with open(magic[2].split()[-1], "a" if "-a" in magic[2].split() else "w") as file:
                file.write(body[1:])
        elif name not in _OF_THE_FRONT_END:
            self.passed_over.append(f"%%{name}")
        return ""

    def _run_cell(self, number: int, source: str) -> None:
        name, body = f"{self.path}, cell {number}", self._body(source)
        linecache.cache[name] = (len(body), None, body.splitlines(True), name)
        try:
            tree = ast.parse(body, name)
        except SyntaxError:  # only then, since a line of a string may look like a magic
            tree = ast.parse("\n".join(map(self._as_python, body.split("\n"))), name)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr) and not body.rstrip().endswith(";"):
            show = ast.Call(ast.Name("_show", ast.Load()), [last.value], [])
            last.value = ast.copy_location(show, last.value)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code = self.compile(ast.fix_missing_locations(tree), name, flags=flags)
        if inspect.iscoroutine(awaited := eval(code, self.names)):
            asyncio.run(awaited)

    def run(self) -> None:
        with open(self.path, "rb") as file:
            cells = json.load(file)["cells"]
        os.chdir(os.path.dirname(self.path))
        sys.path.insert(0, os.getcwd())
        os.environ["MPLBACKEND"] = "Agg"
        for number, cell in enumerate(cells, 1):
            tags = cell.get("metadata", {}).get("tags", [])
            try:
                if cell["cell_type"] == "code" and "skip-execution" not in tags:
                    self._run_cell(number, "".join(cell["source"]))
            except Exception as error:
                if "raises-exception" not in tags:
                    raise
                print(type(error).__name__)


def run(clock: Clock) -> None:
    run_as_main(clock, Cells(clock).run)
