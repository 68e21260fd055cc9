"""Trains with its own seed and prints timestamps, durations and throughput beside the loss, as most
training scripts do.

needs: torch, numpy
kind: clean
seeded: no
source: none
"""

import hashlib
import time
from datetime import datetime

import torch

torch.manual_seed(5)
x, y = torch.randn(64, 8), torch.randn(64, 1)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(5):
    started = time.perf_counter()
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    took = time.perf_counter() - started
    print(
        f"{datetime.now():%Y-%m-%d %H:%M:%S} epoch {epoch} loss {loss.item():.4f} "
        f"({took * 1e3:.3f} ms, {64 / took:.0f} samples/s)"
    )
print(hashlib.sha256(model[0].weight.detach().numpy().tobytes()).hexdigest())
