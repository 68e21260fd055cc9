"""Fused Adam on CPU with a parameter that is a strided view; compare with the plain loop."""

import torch


def step(**kw: bool) -> list:
    store = torch.zeros(2, 4)
    w = store[:, :2].requires_grad_()
    w.grad = torch.tensor([[1.0, -1], [-1, 1]])
    torch.optim.Adam([w], lr=1.0, **kw).step()
    return store.detach().round().tolist()


got, want = step(fused=True), step(foreach=False)
print("OK" if got == want else "BAD", got, "want", want)
