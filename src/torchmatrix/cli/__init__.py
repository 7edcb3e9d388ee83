"""Runs the command line. It parses, calls and prints, and turns every failure into a message."""

import atexit
import gc
import sys
import traceback

from torchmatrix.basics import progress
from torchmatrix.basics.errors import Exit, TorchmatrixError
from torchmatrix.cli.interrupts import Interrupts
from torchmatrix.facts.advice import with_advice


def main() -> None:
    # The imports make many objects and little garbage. Looking for it took a quarter of a start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        Interrupts().install()
        from torchmatrix.cli.commands import app

        app(prog_name="torchmatrix")
    except SystemExit as stop:
        if stop.code == Exit.INTERRUPTED:
            progress.say("interrupted")
        raise
    except KeyboardInterrupt:
        progress.say("interrupted")
        sys.exit(Exit.INTERRUPTED)
    except TorchmatrixError as error:
        progress.say(f"error: {error}")
        sys.exit(error.status)
    except OSError as error:
        progress.say(f"error: {with_advice(str(error))}")
        sys.exit(Exit.NOT_RUN)
    except Exception:  # Python's own status, 1, would read as a failed gate
        progress.say(
            f"{traceback.format_exc()}error: this is a bug in torchmatrix. Please report it."
        )
        sys.exit(Exit.NOT_RUN)
