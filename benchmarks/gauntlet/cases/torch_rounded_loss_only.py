"""Prints only a rounded loss, which hides that the weights differ in their last bits once a clock
reaches the learning rate.

needs: torch
kind: detect
seeded: no
source: none
"""

import time

import torch

torch.manual_seed(5)
x, y = torch.randn(64, 8, dtype=torch.float64), torch.randn(64, 1, dtype=torch.float64)
model = torch.nn.Linear(8, 1).double()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(10):
    if epoch == 6:
        optimizer.param_groups[0]["lr"] = 0.05 + 1e-9 * (time.time() % 1)  # culprit
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()  # culprit
print(f"final loss {loss.item():.2f}")
