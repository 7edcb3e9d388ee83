import subprocess
import sys
from pathlib import Path

from torchmatrix.basics import paths

FINISHES_DURING_EXIT = """
import atexit, sys, threading
from pathlib import Path

begun, exiting = threading.Event(), threading.Event()
atexit.register(lambda: (exiting.set(), thread.join()))  # runs after later exit handlers
from torchmatrix.basics import paths

def install():
    with paths.appearing(Path(sys.argv[1])) as new:
        new.mkdir()
        (new / "package").touch()
        begun.set()
        exiting.wait()

thread = threading.Thread(target=install, daemon=True)
thread.start()
begun.wait()
"""


def test_an_exit_does_not_delete_what_a_thread_is_installing():
    with paths.scratch() as parent:
        folder = Path(parent, "env")
        command = [sys.executable, "-c", FINISHES_DURING_EXIT, folder]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert ended.stderr == ""
        assert (folder / "package").exists()
    assert not folder.parent.exists()
