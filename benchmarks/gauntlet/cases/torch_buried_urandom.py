"""Trains with clipped gradients, and from step 12 on adds privacy noise made from os.urandom that
must stay unpredictable.

needs: torch, numpy
kind: detect
seeded: no
source: none
"""

import hashlib
import os

import numpy as np
import torch
from torch import nn

torch.manual_seed(3)
x, y = torch.randn(32, 8), torch.randn(32, 1)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 1))


def private_noise(shape):
    raw = np.frombuffer(os.urandom(2 * shape.numel()), dtype=np.uint16)  # culprit
    return torch.from_numpy(raw / 65535 - 0.5).float().reshape(shape)  # culprit


for step in range(24):
    model.zero_grad()
    nn.functional.mse_loss(model(x), y).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    with torch.no_grad():
        if step >= 12:
            head = model[3].weight
            head.grad += 1e-3 * private_noise(head.shape)  # culprit
        for parameter in model.parameters():
            parameter -= 0.05 * parameter.grad

weights = nn.utils.parameters_to_vector(model.parameters()).detach()
print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
