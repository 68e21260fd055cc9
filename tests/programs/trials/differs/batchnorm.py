"""The optimizer's weights repeat, and the batch-norm statistics do not.

needs: numpy, torch
"""

import racy
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
optimizer, data = torch.optim.SGD(model.parameters(), 0.1), torch.randn(64, 4)
for _ in range(3):
    optimizer.zero_grad()
    model(data).pow(3).mean().backward()
    optimizer.step()
    with torch.no_grad():
        model(data[racy.permutation(64)[:16]])
result = model.eval()(data).detach().numpy()
