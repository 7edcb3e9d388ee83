"""Small programs of several model families: `python models.py NAME`. PLANT may change one."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

PLANT = os.environ.get("PLANT")
STEPS = 40


def train(model: Any, optimizer: Any, loss_of: Callable[[int], Any]) -> None:
    for step in range(STEPS):
        if PLANT == "skipped-batch" and step == 25:
            continue
        optimizer.zero_grad()
        try:
            if PLANT == "swallowed-error" and step == 30:
                raise RuntimeError("no kernel for this shape")
            loss = loss_of(step + (PLANT == "repeated-batch" and step == 33))
        except RuntimeError:
            break
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        if step % 10 == 9:
            print(f"step {step + 1} loss {loss.item():.4f}")
    torch.save(model.state_dict(), "model.pt")


def cnn() -> None:
    images, labels = torch.randn(STEPS + 1, 16, 3, 16, 16), torch.randint(10, (STEPS + 1, 16))
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AvgPool2d(3, 2, 1), nn.Flatten(), nn.Linear(512, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    train(model, optimizer, lambda n: F.cross_entropy(model(images[n]), labels[n]))
    with torch.no_grad():
        right = (model.eval()(images[0]).argmax(1) == labels[0]).float().mean().item()
    with open("metrics.json", "w") as file:
        json.dump({"accuracy": right * (100 if PLANT == "changed-file" else 1)}, file)


def transformer(dtype: Any = None) -> None:
    tokens = torch.randint(50, (STEPS + 1, 8, 17))
    layer = nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoder(layer, 2), nn.Linear(32, 50))

    def loss_of(step: int) -> Any:
        with torch.autocast("cpu", dtype or torch.bfloat16, enabled=bool(dtype)):
            logits = model(tokens[step, :, :-1])
            return F.cross_entropy(logits.flatten(0, 1), tokens[step, :, 1:].flatten())

    train(model, torch.optim.AdamW(model.parameters(), 3e-3), loss_of)


def lstm() -> None:
    series = torch.randn(STEPS + 1, 8, 21, 4).cumsum(2) / 4
    model = nn.ModuleList([nn.LSTM(4, 32, batch_first=True), nn.Linear(32, 4)])

    def loss_of(step: int) -> Any:
        states, _ = model[0](series[step, :, :-1])
        return F.smooth_l1_loss(model[1](states), series[step, :, 1:])

    train(model, torch.optim.Adam(model.parameters(), 1e-2), loss_of)


def diffusion() -> None:
    clean = torch.rand(STEPS + 1, 8, 2, 8, 8)
    model = nn.Sequential(
        *(nn.Conv2d(2, 16, 3, 2, 1), nn.GroupNorm(4, 16), nn.SiLU()),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(16, 2, 3, padding=1)),
    )

    def loss_of(step: int) -> Any:
        noise, level = torch.randn_like(clean[step]), torch.rand(8, 1, 1, 1)
        return F.mse_loss(model(level.sqrt() * clean[step] + (1 - level).sqrt() * noise), noise)

    train(model, torch.optim.RMSprop(model.parameters(), 3e-3), loss_of)


def ranker() -> None:
    """Inference, and a gradient with no optimizer. Its ratings are whole numbers."""
    model = nn.Sequential(nn.Hardtanh(-3, 3), nn.Linear(24, 64), nn.Softplus(), nn.Linear(64, 32))
    ratings = torch.randint(-5, 6, (200, 24)).float().requires_grad_()
    vectors = F.normalize(torch.cat([model(batch) for batch in ratings.split(20)]))
    scores = (vectors[:5] @ vectors.T).softmax(1)
    for query, best in enumerate(scores.topk(3).indices.tolist()):
        print(f"query {query}: {best}")
    scores[:, 0].sum().backward()
    torch.save({"vectors": vectors.detach(), "saliency": ratings.grad}, "index.pt")


MODELS: dict[str, Callable[[], None]] = {
    "cnn": cnn,
    "transformer": transformer,
    "autocast": lambda: transformer(torch.bfloat16),
    "lstm": lstm,
    "diffusion": diffusion,
    "ranker": ranker,
}
torch.manual_seed(0)
MODELS[sys.argv[1]]()
