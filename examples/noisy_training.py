"""A training script with a fault that no seed fixes. Try `detsdk verify` on it. Needs torch."""

import os
import time

import numpy as np
import torch
from torch import nn


def private_noise(shape):
    raw = np.frombuffer(os.urandom(2 * shape.numel()), dtype=np.uint16)
    return torch.from_numpy(raw / 65535 - 0.5).float().reshape(shape)


x, y = torch.randn(32, 8), torch.randn(32, 1)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
head = model[2].weight
for step in range(24):
    started = time.perf_counter()
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    if step >= 12:
        head.grad += 1e-3 * private_noise(head.shape)
    optimizer.step()
    print(f"step {step} loss {loss.item():.2f} ({time.perf_counter() - started:.4f} s)")
