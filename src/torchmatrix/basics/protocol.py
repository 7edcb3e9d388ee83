"""Loads bench/protocol.py for the host. It goes by path, as `bench` is no package here."""

import sys
from importlib.util import spec_from_file_location
from typing import TYPE_CHECKING

from torchmatrix.basics import paths

if TYPE_CHECKING:
    from bench.protocol import *  # noqa: F403
else:
    _spec = spec_from_file_location(__name__, paths.shipped("bench") / "protocol.py")
    _spec.loader.exec_module(sys.modules[__name__])
