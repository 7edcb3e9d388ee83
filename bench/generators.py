"""Computes a checksum of the state of torch's random generators."""

from __future__ import annotations

import zlib
from typing import Any

from .digests import bytes_of


def state_of(torch: Any) -> int | None:
    if not hasattr(torch, "default_generator"):
        return None
    states = [torch.default_generator.get_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return zlib.crc32(b"".join(bytes_of(state) for state in states))
