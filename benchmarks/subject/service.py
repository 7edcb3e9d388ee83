"""This service scores a reading with a small torch model, and then works for ADDED_S more."""

import os
import time
import uuid

import torch
from fastapi import FastAPI

ADDED_S = float(os.environ.get("ADDED_S", "0"))
app = FastAPI()
model = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))


def score(reading: int) -> dict[str, object]:
    with torch.no_grad():
        value = model(torch.tensor([reading / 40, 1.0])).item()
    until = time.perf_counter() + ADDED_S
    while time.perf_counter() < until:
        pass
    return {"id": uuid.uuid4().hex, "score": value}


app.add_api_route("/score", score)
