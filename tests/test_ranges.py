"""The two ends of what a library declares."""

import subprocess

import pytest
from support.upgrade import culprits, failing

UNTIMED = ("--gate", "speed=off")


@pytest.fixture
def library(upgrade):
    """Its `shapes` gained `area` in 3.0, and lost it in 6.0. It was developed with 4.0."""
    upgrade.publish("shapes", "if 3 <= N < 6:\n    area = 0.5", 6, lambda _: ["units"])
    upgrade.publish("units")
    declare(upgrade, "shapes>=1.0")
    upgrade.write("requirements.txt", "shapes==4.0\n")
    upgrade.write("work.py", "import shapes\nprint('area:', shapes.area)")
    return upgrade


def declare(library, requirement):
    about = f'[project]\nname = "lib"\nversion = "1"\ndependencies = ["{requirement}"]\n'
    library.write("pyproject.toml", about)


def run(library, command, *words, expect):
    return library.project.run(command, *UNTIMED, *words, expect=expect)


def test_both_ends_are_checked_in_a_grid_and_bisect_gives_the_bounds(library):
    base = ("work.py", "--from", "requirements.txt")
    done = run(library, "check", *base, "--to", "lowest,newest", expect=1)
    assert "lowest FAIL: crashes newest FAIL: crashes" in done.text
    assert "lowest: shapes 4.0 -> 1.0 -" in done.text  # what it only requires stays at its newest
    library.commit()
    for end, bound, release in (("lowest", ">=3.0", "2.0"), ("newest", "<=5.0", "6.0")):
        done = run(library, "bisect", *base, "--to", end, expect=0)
        assert done.stdout.splitlines()[-1] == f"The bound to publish is shapes{bound}"
        assert culprits(done) == [("shapes", bound[2:], release, "work.py", 2)]
        subprocess.run(["git", "apply", done.folder / "safe.patch"], cwd=library.project.path)
    assert '"shapes>=3.0,<=5.0"' in library.read("pyproject.toml")
    assert run(library, "check", *base, "--to", "lowest,newest", expect=0)


def test_a_broken_floor_is_no_good_news_as_the_baseline(library):
    library.index.add_installed("pytest", "pluggy", "iniconfig", "packaging", "pygments")
    declare(library, "shapes>=1.0,<6")
    tests = "import shapes\ndef test_area(): assert shapes.area\ndef test_name(): assert shapes"
    library.write("test_it.py", tests)
    done = run(library, "check", "--from=lowest", "--to=newest", "--", "pytest", expect=1)
    assert "test_area fails in lowest" in failing(done)[0]["message"]
    assert "Fixed" not in done.text and "lowest FAIL: fails tests newest pass" in done.text


def test_an_end_that_cannot_be_resolved_leaves_the_other_and_is_no_pass(library):
    declare(library, "shapes>=3.0,<6")
    (library.index.folder / "simple/shapes/shapes-3.0-py3-none-any.whl").write_text("damaged")
    done = run(
        library, "check", "work.py", "--from=requirements.txt", "--to=lowest,newest", expect=4
    )
    assert "lowest cannot be installed newest pass" in done.text


def test_several_pythons_multiply_the_sides(library):
    declare(library, "shapes>=3.0,<6")
    words = ("work.py", "--from=requirements.txt", "--to=lowest", "--python=3.10,3.12")
    done = run(library, "check", *words, expect=0)
    assert "packages Python 3.10 Python 3.12" in done.text
    assert "requirements.txt baseline pass lowest pass pass" in done.text
