"""Separate exponential_ calls must not repeat each other.

300,000 vectors of four float64 values should all differ. A 31-bit state gives about 21 repeats.
"""

import torch

torch.manual_seed(11)
v = torch.empty(4, dtype=torch.float64)
N = 300_000
repeats = N - len({tuple(v.exponential_().tolist()) for _ in range(N)})
print("BAD" if repeats else "OK", repeats, "repeated vectors in", N, "calls, want 0")
