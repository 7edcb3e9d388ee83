"""The host's copy of bench/protocol.py. It is loaded by path, as `bench` is no package here."""

from typing import TYPE_CHECKING

from torchmatrix.basics import paths

if TYPE_CHECKING:
    from bench.protocol import *  # noqa: F403
else:
    exec((paths.shipped("bench") / "protocol.py").read_text())
