"""A script that waits for its DataLoader, copies each batch to the device and reads a value."""

import os
import time
from typing import Any

import torch


def slowly(items: Any) -> Any:
    time.sleep(0.1)
    return torch.stack(items)


for batch in torch.utils.data.DataLoader(torch.ones(40, 100_000), collate_fn=slowly):
    print("total:", batch.to(os.environ["TORCHMATRIX_DEVICE"]).sum().item())
