"""One fused SGD step on a bfloat16 CPU parameter: 2 - 0.25 * 4 = 1 in every element."""

import torch

w = torch.full((70,), 2.0, dtype=torch.bfloat16, requires_grad=True)
w.grad = torch.full_like(w, 4.0)
torch.optim.SGD([w], lr=0.25, fused=True).step()
n = int((w != 1).sum())
print(
    "BAD" if n else "OK",
    n,
    "of 70 weights wrong; first",
    w[0].item(),
    "last",
    w[-1].item(),
    "want 1.0",
)
