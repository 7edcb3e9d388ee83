"""Saves how much each input matters to a small model, as an explanation tool would."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Hardswish(), torch.nn.Linear(16, 1))
levels = torch.randint(-4, 5, (200, 16)).float().requires_grad_()
model(levels).sum().backward()
torch.save(levels.grad, "saliency.pt")
print("inputs:", len(levels))
