"""Finds a sample's files, by a variable that the supervisor sets for its workload's processes."""

import os

VARIABLE = "TORCHMATRIX_SCRATCH"


def in_scratch(*names: str) -> str:
    return os.path.join(os.environ.get(VARIABLE, ""), *names)
