"""Tells where float32 operators may keep only ten bits. Releases and runs differ in that."""

from __future__ import annotations

import re

import torch

from .repro import switch

EPSILON = 2**-10
_OPERATORS = {
    "cudnn.conv": re.compile(r"conv(?!ert)"),
    "cudnn.rnn": re.compile(r"cudnn_rnn|\.(rnn_tanh|rnn_relu|lstm|gru)$"),
    "cuda.matmul": re.compile(r"mm_?$|matmul|linear$|einsum|tensordot|attention(_forward)?$"),
}


def is_in_hardware(device: torch.device) -> bool:
    return bool(device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8)


def is_allowed(operator: str, device: torch.device) -> bool:
    kind = is_in_hardware(device) and next(
        (k for k, v in _OPERATORS.items() if v.search(operator)), ""
    )
    if kind and (precision := switch(f"backends.{kind}.fp32_precision")):  # from torch 2.9
        return bool(precision == "tf32")
    return bool(kind and switch(f"backends.{'cudnn' if 'cudnn' in kind else kind}.allow_tf32"))
