"""pytest, test by test."""

import sys

import pytest

SUITE = """
import os, time, warnings, pytest, torch
NEW = torch.__version__ == "2.7.1"
SEED = int(os.environ["TORCHMATRIX_SEED"])
shared = []

def helper():
    raise ValueError("too new")

def test_passes(): NEW and warnings.warn("odd")
def test_already_red(): assert False
def test_fixed(): assert NEW
def test_flaky(): assert not NEW or SEED % 2 == 0
def test_slower(): time.sleep(0.7 * NEW)
@pytest.mark.skipif(NEW, reason="not yet")
def test_skipped(): pass
if not NEW:
    def test_vanishes(): pass
"""
BROKEN = """
def test_breaks(): NEW and helper()
def test_dies(): NEW and os.abort()
def test_pollutes(): shared.append(NEW)
def test_needs_company(): assert True not in shared
"""


def check(repository, *args, expect):
    return repository.run("check", "--to", "2.7.1", "--", "pytest", "-qx", *args, expect=expect)


def sorted_tests(done):
    suite = done.results["torch2.7.1"]["suite"]
    return {
        key: value if key == "passing" else [name.rpartition("::test_")[2] for name in value]
        for key, value in suite.items()
    }


def test_red_and_flaky_tests_neither_block_nor_fail_a_check(repository):
    repository.write("tests/test_a.py", SUITE)
    repository.write("tests/test_red.py", "import absent")
    done = check(repository, "tests", expect=0)
    assert sorted_tests(done) == {
        "passing": 2,
        "newly_failing": [],
        "already_failing": ["tests/test_red.py", "already_red"],
        "fixed": ["fixed"],
        "vanished": ["vanishes"],
        "newly_skipped": ["skipped"],
        "flaky": ["flaky"],
        "slower": ["slower"],
    }
    assert done.lines() == [] and "new UserWarning at tests/test_a.py:9: odd" in done.text
    assert "2 of the baseline's passing tests, which no longer run" in done.text


def test_newly_failing_tests_are_named_with_their_error_and_line(repository):
    repository.write("tests/test_a.py", SUITE + BROKEN)
    repository.write(
        "tests/test_b.py", "import torch\nassert torch.__version__ < '2.7'\ndef test_b(): pass"
    )
    done = check(repository, expect=1)
    expected = ["breaks", "dies", "tests/test_b.py"]
    assert set(expected) <= set(sorted_tests(done)["newly_failing"])
    assert (
        "test_a.py::test_breaks newly fails at tests/test_a.py:7: ValueError: too new" in done.text
    )
    assert "test_dies newly fails at tests/test_a.py:20: the test process died in it" in done.text
    assert "test_b.py newly fails at tests/test_b.py:2: AssertionError" in done.text


def test_a_test_that_fails_only_among_the_others_is_not_called_flaky(repository):
    head = SUITE.partition("def helper")[0]
    repository.write("test_a.py", head + BROKEN[BROKEN.index("def test_pollutes") :])
    done = check(repository, expect=1)
    assert sorted_tests(done)["newly_failing"] == ["needs_company"] and "passes alone" in done.text


@pytest.mark.parametrize(
    ("file", "code", "status", "said"),
    [
        ("test_a.py", "def test_a(): assert False", 3, "no test passes on both sides"),
        ("test_a.py", "", 4, "does not work"),
        (
            "conftest.py",
            "import torch\nassert torch.__version__ < '2.7'",
            1,
            "conftest.py:2: Assert",
        ),
    ],
)
def test_a_suite_that_shows_nothing_does_not_pass(repository, file, code, status, said):
    repository.write("test_a.py", "def test_a(): pass")
    repository.write(file, code)
    assert said in check(repository, expect=status).text


def test_markers_ids_with_paths_and_a_death_at_exit(repository):
    code = """
        import atexit, os, pytest, torch
        torch.__version__ == "2.7.1" and atexit.register(os.abort)
        @pytest.mark.parametrize("file", [__file__, __file__ + "c"], ids=str)
        def test_file(file): assert os.path.exists(file)
        """
    repository.write("test_a.py", code)
    tests = sorted_tests(check(repository, "-m", "not slow", expect=1))
    assert (tests["newly_failing"], tests["vanished"]) == (["the pytest process"], [])
    assert tests["already_failing"] == ["file[test_a.pyc]"]


def test_a_test_that_fails_on_most_seeds_and_only_in_the_candidate_is_blamed(repository):
    head = SUITE.partition("def helper")[0]
    repository.write("test_a.py", head + "def test_mostly(): assert not NEW or SEED % 4 == 3")
    done = check(repository, expect=1)
    assert sorted_tests(done)["newly_failing"] == ["mostly"] and "not in all of them" in done.text


def test_a_test_gets_the_same_random_numbers_however_late_their_module_is_imported(project):
    """NumPy 1 imports `numpy.random` at once, and NumPy 2 on its first use."""
    code = """
        import os, numpy
        os.environ["SIDE"] == "old" and numpy.random
        def test_drawn():
            os.fork() or os._exit(0)
            legacy, new = numpy.random.rand(3), numpy.random.default_rng().random(3)
            assert "PYTEST_PLUGINS" not in os.environ
    """
    project.write("test_a.py", code)
    rows = [{"name": n, "interpreter": sys.executable, "env": {"SIDE": n}} for n in ("old", "new")]
    project.matrix(environments=rows, workloads=[{"tests": "python -m pytest"}])
    computed = project.run("check").results["new"]["computed"]
    assert (computed["outcome"], computed["compared"]) == ("identical", ["the values of 1 test"])


def test_a_runner_with_plugins_of_its_own_has_each_of_its_sessions_recorded(project):
    runner = """
        import os, pytest
        os.environ["PYTEST_PLUGINS"] = "own"
        pytest.main(["test_a.py"]), pytest.main(["test_b.py"])
    """
    project.write("runner.py", runner)
    project.write("own.py", "import pytest\n@pytest.fixture\ndef given(): return 1")
    for name in "ab":
        project.write(f"test_{name}.py", "def test_given(given): assert given == 1")
    rows = [{"name": name, "interpreter": sys.executable} for name in ("old", "new")]
    project.matrix(environments=rows, workloads=[{"tests": "python runner.py"}])
    assert project.run("check").results["new"]["suite"]["passing"] == 2
