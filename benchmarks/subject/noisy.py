"""Trains one of four small networks with gradients that do not repeat, as on a GPU.

The arguments are a seed, which also picks the network, and the noise's relative size. CHANGE
names what is 5% larger.
"""

import json
import os
import sys

import torch
from torch import nn

seed, noise = int(sys.argv[1]), float(sys.argv[2])


def factor(name: str) -> float:
    return 1.05 if os.environ.get("CHANGE") == name else 1


def disturbed(gradient: torch.Tensor) -> torch.Tensor:
    jitter = torch.randn(gradient.shape, generator=unseeded)
    return gradient * (1 + noise * jitter) * factor("gradients")


unseeded = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "big"))
torch.manual_seed(seed)
bodies = [
    [nn.Linear(32, 32), nn.Tanh()],
    [nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1)],
    [nn.Unflatten(1, (2, 16)), nn.Conv1d(2, 2, 3, padding=1), nn.GELU(), nn.Flatten()],
    [nn.Unflatten(1, (4, 8)), nn.TransformerEncoderLayer(8, 2, 16), nn.Flatten()],
]
model = nn.Sequential(*bodies[seed % 4], nn.Linear(32, 3))
kind, rate = (torch.optim.SGD, 0.1) if seed % 3 else (torch.optim.Adam, 0.01)
optimizer = kind(model.parameters(), lr=rate * factor("rate"))
for weight in model.parameters():
    weight.register_hook(disturbed)
inputs = torch.randn(128, 32)
for step in range(50):
    loss = nn.functional.cross_entropy(model(inputs), inputs[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.5f}")
scores = model.eval()(inputs).detach()
torch.save(scores * factor("outputs"), "scores.pt")
with open("metrics.json", "w") as file:
    json.dump({"confidence": scores.softmax(1).amax(1).mean().item() * factor("metric")}, file)
