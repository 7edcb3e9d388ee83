"""Commands and notebooks get all that scripts get."""

import json
import sys

import pytest

from torchmatrix.measure import tracebacks

SIDES = ["--from", "2.6.0", "--to", "2.7.1"]
# As torchrun does, but its store would listen on every address.
LAUNCHER = """
import os, subprocess, sys
ranks = [subprocess.Popen([sys.executable, "rank.py"], env={**os.environ, "RANK": n}) for n in "01"]
if any([rank.wait() for rank in ranks]):
    raise subprocess.CalledProcessError(1, "a rank")
"""
RANK = """
import os, torch
is_odd_one = os.environ["RANK"] == "1" and os.environ["PLANT"]
model = torch.nn.Linear(4, 1)
for step in range(3):
    loss = model(torch.rand(8, 4) * (2 if is_odd_one == "data" else 1)).square().mean()
    loss.backward()
assert is_odd_one != "crash", "lost"
"""


def notebook(*cells):
    outputs = [{"output_type": "stream", "name": "stdout", "text": "loss: 1"}]
    code = [{"cell_type": "code", "source": cell, "outputs": outputs} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# A"}, *code], "nbformat": 4})


def test_every_python_of_a_command_is_seeded_and_watched(project):
    project.write(
        "inner.py",
        """
        import torch, warnings
        NEW = torch.__version__ == "2.7.1"
        NEW and warnings.warn("gone soon", DeprecationWarning)
        data = b"x" * (150_000_000 if NEW else 1)
        print("loss:", torch.rand())
        """,
    )
    done = project.run(
        "check",
        *SIDES,
        "--gate",
        "speed=off",
        "--",
        "sh",
        "-c",
        "PYTHONPATH=. python inner.py; true",
        expect=1,
    )
    result = done.results["torch2.7.1"]
    assert [f["kind"] for f in result["findings"] if f["kind"] != "speed"] == ["memory", "warning"]
    assert result["computed"]["outcome"] == "identical" and "at inner.py:3" in done.text


def check_ranks(project, real_torch, plant):
    project.write("launch.py", LAUNCHER)
    project.write("rank.py", RANK)
    project.matrix(
        defaults={"interpreter": real_torch},
        environments=[{"name": name, "env": {"PLANT": name}} for name in ("no", plant)],
        workloads=[{"command": "python launch.py"}],
        gate={"speed": "off"},
    )
    return project.run("check", expect=1).results[plant]


def test_a_crash_is_the_ranks_own(project, real_torch):
    result = check_ranks(project, real_torch, "crash")
    assert result["reason"] == "rank.py:7: AssertionError: lost (in rank 1)"


def test_ranks_are_compared_one_by_one(project, real_torch):
    assert "(rank.py:5, rank 1)" in str(check_ranks(project, real_torch, "data")["findings"])


def test_a_launchers_banner_is_not_the_error():
    stderr = (
        'Traceback (most recent call last):\n  File "/env/bin/torchrun", line 8, in <module>\n'
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n=====\n"
        "\n--- rank 0 ---\n[rank0]: Traceback (most recent call last):\n"
        '[rank0]:   File "train.py", line 9, in <module>\n'
        "[rank0]: RuntimeError: [pair.cc:534] Connection closed by peer\n"
        "\n--- rank 1 ---\n[rank1]: Traceback (most recent call last):\n"
        '[rank1]:   File "train.py", line 7, in <module>\n[rank1]: KeyError: 3\n'
    )
    assert tracebacks.error(stderr) == ("KeyError: 3 (in rank 1)", "train.py:7")


def test_a_command_that_leaves_the_rows_environment_does_not_pass(project):
    done = project.run("check", *SIDES, "--", sys.executable, "-c", "print(1)", expect=4)
    assert "and not with this row's" in done.text


def test_a_notebook_runs_cell_by_cell_in_its_own_folder(project):
    project.write("notes/factor.txt", "3")
    start = "%matplotlib inline\n!pip install torch\nimport torch, os as display\n"
    start += "NEW = torch.__version__ > '2.7'"
    cells = [start, "%%time\nfactor = int(open('factor.txt').read())", "factor + NEW"]
    project.write("notes/a.ipynb", notebook(*cells))
    done = project.run("check", "notes/a.ipynb", *SIDES, "--gate", "speed=off", expect=1)
    assert "a number went from 3 to 4" in done.text
    project.write("notes/a.ipynb", notebook(start, "x = 1\nassert not NEW"))
    done = project.run("check", "notes/a.ipynb", *SIDES, expect=1)
    assert "notes/a.ipynb, cell 3:2: AssertionError" in done.text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"cells": [\n<<<<<<<', "a.ipynb:2: this is not a notebook"),
        (notebook(), "no Python to run"),
    ],
)
def test_a_notebook_that_cannot_run_is_refused(project, text, said):
    project.write("a.ipynb", text)
    assert said in project.run("check", "a.ipynb", *SIDES, expect=2).text


def test_the_baselines_checkpoints_are_tried_in_the_candidate(project):
    code = """
        import os, pickle, torch
        state = {"step": 1, **({"decay": True} if torch.__version__ == "2.7.1" else {})}
        if os.path.exists("last.pkl"):
            saved = pickle.load(open("last.pkl", "rb"))
            state = {key: saved[key] for key in state}
        pickle.dump(state, open("last.pkl", "wb"))
        """
    project.write("train.py", code)
    done = project.run("check", "train.py", *SIDES, "--gate", "speed=off", expect=1)
    assert "last.pkl in place, the program fails: train.py:5: KeyError: 'decay'" in done.text
    project.write("train.py", "open('last.pkl', 'x').write('weights')")
    done = project.run("check", "train.py", *SIDES, "--gate", "speed=off")
    assert "the baseline cannot run with those there" in done.text


def test_another_import_hook_on_torch_still_works(project):
    code = """
        import importlib.util, sys

        class Proxy:
            def __init__(self, loader): vars(self)["loader"] = loader
            def __getattr__(self, name): return getattr(self.loader, name)
            def __setattr__(self, name, value): setattr(self.loader, name, value)
            def exec_module(self, module): self.loader.exec_module(module)

        class Hook:
            def find_spec(self, name, *_):
                if name == "torch":
                    spec = importlib.machinery.PathFinder.find_spec(name)
                    spec.loader = Proxy(spec.loader)
                    return spec

        sys.meta_path.insert(1, Hook())
        import torch
        print("loss:", torch.rand(), type(torch.__loader__).__name__)
        """
    project.write("train.py", code)
    done = project.run("check", "train.py", *SIDES, "--gate", "speed=off")
    assert "Proxy" in done.lines("pilots")[0]["printed"]["stdout"]
