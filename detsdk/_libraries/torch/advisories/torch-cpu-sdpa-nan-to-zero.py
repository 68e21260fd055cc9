"""A NaN query must give a NaN attention output, not a plausible number."""

import torch
from torch.nn.functional import scaled_dot_product_attention

seen = {}
for keys in (4, 16, 64):
    q = torch.full((1, 1, 2, 8), float("nan"))
    kv = torch.ones(1, 1, keys, 8)
    seen[keys] = scaled_dot_product_attention(q, kv, kv)[0, 0, 0, 0].item()
print(
    "OK" if all(v != v for v in seen.values()) else "BAD", "output by key count", seen, "want nan"
)
