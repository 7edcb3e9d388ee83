"""Where a sample's files lie. The supervisor tells its workload's processes through a variable."""

import os

VARIABLE = "TORCHMATRIX_SCRATCH"


def in_scratch(*names: str) -> str:
    return os.path.join(os.environ.get(VARIABLE, ""), *names)
