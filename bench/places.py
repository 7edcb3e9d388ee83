"""Where a sample's files lie. The supervisor tells its workload's processes through a variable."""

import os

VARIABLE = "TORCHMATRIX_SCRATCH"
# Two levels down, so that `../data` has a place beside it.
PROJECT = os.path.join("above", "above", "project")


def in_scratch(*names: str) -> str:
    return os.path.join(os.environ.get(VARIABLE, ""), *names)
