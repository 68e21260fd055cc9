"""Compiled argmax over a transposed view of a computed tensor must index the view."""

import torch
from probe_support import compiled_by_torch


def where_is_max(x: torch.Tensor) -> torch.Tensor:
    y = x.clone()
    y.mul_(2)
    return y.t().argmax()


x = torch.zeros(4, 6)
x[1, 4] = 1  # row 4, column 1 of the 6x4 view: flat index 17
got = int(compiled_by_torch(where_is_max)(x))
print("OK" if got == 17 else "BAD", "compiled", got, "eager", int(where_is_max(x)), "want 17")
