"""Decodes with buffers from torch.empty and np.empty, every element of which is written before it
is read, so nothing varies.

needs: torch, numpy
kind: clean
seeded: no
source: https://github.com/pytorch/pytorch/issues/82004
"""

import hashlib

import numpy as np
import torch

torch.manual_seed(2)
projection = torch.nn.init.xavier_uniform_(torch.empty(8, 8))
cache = torch.empty(32, 8)
cache[0] = torch.randn(8)
for position in range(1, 12):
    past = cache[:position]
    attention = torch.softmax(past @ past[-1], dim=0)
    torch.tanh(attention @ past @ projection + torch.randn(8), out=cache[position])
norms = np.empty(12)
for position in range(12):
    norms[position] = cache[position].norm().item()
print(hashlib.sha256(cache[:12].numpy().tobytes() + norms.tobytes()).hexdigest())
