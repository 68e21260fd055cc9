"""Packs sequences into cache buffers from torch.empty, so the unwritten padding holds whatever was
in memory before.

needs: torch
kind: fixable
seeded: no
source: https://github.com/pytorch/executorch/pull/6478
"""

import hashlib

import torch


def pack(lengths, width):
    cache = torch.empty(len(lengths), max(lengths), width)
    for row, length in enumerate(lengths):
        cache[row, :length] = torch.cos(torch.arange(length * width) * (row + 1.0)).reshape(
            length, width
        )
    return cache


digest = hashlib.sha256()
caches = [pack([1, longest, 2], width) for longest in (4, 9, 17, 40) for width in (2, 4, 8, 16)]
for cache in caches:
    assert torch.isfinite(cache[1]).all(), "written values were damaged"
    digest.update(cache.numpy().tobytes())
print(digest.hexdigest())
