"""A red check names the line, the call and the package to suspect."""

from support.upgrade import failing

LIBRARY = """
import time, warnings

class Model:
    def __init__(self, rate=0.1 * N):
        self.rate = rate

    def predict(self, x):
        return x * self.rate

def describe():
    return f"release {N}"

def vote(values):
    if N == 1:
        warnings.warn("the default of `keep` will become False", FutureWarning, stacklevel=2)
    return values[:1] if N == 1 else values

def work():
    until = time.process_time() + 0.06 * N**2
    while time.process_time() < until:
        pass
"""


def test_one_cause_is_one_finding_and_a_difference_that_gets_nowhere_is_none(upgrade):
    upgrade.publish("lib", LIBRARY)
    upgrade.publish("other", "def size(): return N")
    code = """
        import lib, other, tempfile
        print(len(tempfile.mkdtemp()) > 0)
        unused = other.size() + len(other.__version__)
        model = lib.Model()
        score = model.predict(3.0)
        for name in ("a.txt", "b.txt"):
            open(name, "w").write(f"score: {score}")
        print("score:", score)
    """
    upgrade.moves(code, lib=2, other=2)
    done = upgrade.run("check", expect=1)
    (finding,) = failing(done)
    assert finding["message"].endswith("Suspect: lib 1.0 -> 2.0, at work.py:4")
    assert finding["cause"]["call"] == "lib.Model" and len(finding["same_cause"]) == 2
    assert "The default of `rate` there was 0.1, and is 0.2." in finding["details"]
    assert "It shows at work.py:5" in done.text and "torchmatrix bisect work.py" in done.text
    upgrade.project.run("accept", "--all", "--reason", "known")
    upgrade.run("check")


def test_a_failing_test_gets_the_line_where_its_values_part_and_the_warning_there(upgrade):
    upgrade.index.add_installed("pytest", "pluggy", "iniconfig", "packaging", "pygments")
    upgrade.publish("lib", LIBRARY)
    tests = """
        import work
        def test_one(): assert len(work.votes()) == 1
        def test_two(): assert work.votes() == [1]
    """
    upgrade.write("test_vote.py", tests)
    upgrade.moves("import lib\ndef votes():\n    return lib.vote([1, 2])", ["pytest"], lib=2)
    (finding,) = failing(upgrade.run("check", "--", "pytest", expect=1))
    assert finding["message"].endswith("Suspect: lib 1.0 -> 2.0, at work.py:3")
    assert any("The baseline warns: FutureWarning at work.py:3" in d for d in finding["details"])


def test_without_torch_explain_names_the_line_whose_time_grew(upgrade):
    upgrade.publish("lib", LIBRARY)
    upgrade.moves("import lib\ndef main():\n    lib.work()\nmain()\nprint('x: 0.5')", lib=2)
    done = upgrade.run("explain", expect=1, speed=None)
    first = done.summary["results"][-1]["lines"][0]
    assert (first["where"], first["call"]) == (
        "work.py:3",
        "lib.work",
    ) and "lib.work()" in done.text
    assert failing(done)[0]["cause"]["line"] == 3


def test_a_library_that_takes_longer_to_import_gets_a_note(upgrade):
    upgrade.publish("lib", "import time\ntime.sleep(0.2 * N)")
    upgrade.moves("import lib\nassert 'Source' in repr(lib.__loader__)\nprint('x: 0.5')", lib=2)
    assert "Its import of libraries takes" in upgrade.run("check", speed=None).text


def test_a_value_that_a_library_changed_from_outside_is_put_down_to_its_call(upgrade):
    trainer = "class Base: pass\ndef fit(model):\n    model.rate = 0.5 * N\n    return model.step()"
    upgrade.publish("lib", trainer)
    code = """
        import lib
        class Own(lib.Base):
            def step(self):
                print("loss:", self.rate * 3)
        lib.fit(Own())
    """
    upgrade.moves(code, lib=2)
    cause = failing(upgrade.run("check", expect=1))[0]["cause"]
    assert (cause["line"], cause["call"]) == (5, "lib.fit")


def test_a_helper_is_not_blamed_for_what_it_was_given(upgrade):
    upgrade.publish("lib", "class Point:\n    def __repr__(self): return 'p' * N")
    code = """
        import lib
        def encoded(text):
            return text.encode()
        def save(text):
            open("points.txt", "wb").write(encoded(text))
        point = lib.Point()
        save("at %r" % (point,))
    """
    upgrade.moves(code, lib=2)
    assert failing(upgrade.run("check", expect=1))[0]["cause"]["line"] == 7


def test_no_value_that_the_program_kept_to_itself_is_stored(upgrade):
    upgrade.publish("lib", "def key(): return f'hunter{N}pass'")
    upgrade.moves("import lib\nprint('x:', ord(lib.key()[6]) / 7)", lib=2)
    done = upgrade.run("check", expect=1)
    assert failing(done)[0]["cause"]["call"] == "lib.key"
    assert not [f for f in done.folder.rglob("*") if f.is_file() and b"hunter" in f.read_bytes()]


def test_an_expression_that_was_never_reached_again_is_not_said_to_raise(upgrade):
    upgrade.publish("lib", "def score(): return 0.5 * N")
    upgrade.publish("other", "def is_small(x): return x < 0.8")
    code = """
        import lib, other
        for _ in range(2):
            score = lib.score()
            assert other.is_small(score)
    """
    upgrade.moves(code, lib=2, other=2)
    cause = failing(upgrade.run("check", expect=1))[0]["cause"]
    assert (cause["line"], cause["suspects"]) == (3, ["lib"])
