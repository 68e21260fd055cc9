"""Splats points into a voxel grid with index_put_(accumulate=True), where CPU threads add to the
same cells in any order.

needs: torch
kind: fixable
seeded: no
source: https://github.com/pytorch/pytorch/issues/51366
"""

import hashlib

import torch

torch.set_num_threads(4)
points = torch.arange(400_000)
cells = (points * 7919) % 61
values = torch.linspace(-3, 5, len(points)) * ((points % 13) - 5.7)
grid = torch.zeros(8, 61)
for frame in grid:
    frame.index_put_((cells,), values, accumulate=True)
print(hashlib.sha256(grid.numpy().tobytes()).hexdigest())
