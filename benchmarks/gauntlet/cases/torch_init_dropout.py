"""Trains a small classifier whose initial weights, dropout masks and batch order all come from
torch's global generator.

needs: torch
kind: fixable
seeded: yes
source: https://github.com/pytorch/pytorch/issues/7068
"""

import hashlib

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x = torch.sin(torch.arange(64 * 8.0) ** 1.3).reshape(64, 8)
y = (x.sum(1) > 0).long()
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 2))
assert not torch.equal(nn.Linear(8, 16).weight, model[0].weight), "two layers start identical"
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
loader = DataLoader(TensorDataset(x, y), batch_size=16, shuffle=True)
for epoch in range(3):
    for inputs, targets in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()

weights = nn.utils.parameters_to_vector(model.parameters()).detach()
print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
