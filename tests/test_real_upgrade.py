"""A real upgrade of torch, from the user's own package index."""

import shutil
from pathlib import Path

from support import OUTSIDE

EXAMPLE = Path(__file__).parents[1] / "examples/saliency.py"


def test_the_changed_gradient_of_hardswish_is_found_with_its_line(project, real_torch, kept):
    shutil.copy(EXAMPLE, project.path)
    of_the_tests = dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "PIP_CONFIG_FILE"))
    project.env.update({**of_the_tests, **OUTSIDE, "TORCHMATRIX_CACHE": kept})
    sides = ("--from", "2.6.0", "--to", real_torch, "--engine", "venv", "--device", "cpu")
    done = project.run("check", EXAMPLE.name, *sides, "--gate", "speed=off", expect=1)
    assert "F.hardswish at saliency.py:8 gives another gradient" in done.text
    assert "torch 2.6.0" in done.text and "-> 2.13.0" in done.text
