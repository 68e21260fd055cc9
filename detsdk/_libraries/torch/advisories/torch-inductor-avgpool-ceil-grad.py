"""Compiled gradient of a ceil_mode average pool whose last window hangs over the edge.

Width 4, window 3, stride 3: the last window holds one element, so that element's gradient is 1.
"""

from typing import Callable

import torch
from probe_support import compiled_by_torch
from torch.nn.functional import avg_pool2d


def pooled(x: torch.Tensor) -> torch.Tensor:
    return avg_pool2d(x, (1, 3), ceil_mode=True).sum()


def last_grad(fn: Callable) -> float:
    x = torch.ones(1, 1, 1, 4, requires_grad=True)
    fn(x).backward()
    return round(x.grad[0, 0, 0, 3].item(), 4)


got = last_grad(compiled_by_torch(pooled))
print("OK" if got == 1 else "BAD", "compiled", got, "eager", last_grad(pooled), "want 1.0")
