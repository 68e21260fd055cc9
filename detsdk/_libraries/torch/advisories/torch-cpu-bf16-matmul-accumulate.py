"""A bfloat16 product of all-ones matrices with inner size 512 is exactly 512."""

import torch

torch.backends.mkldnn.enabled = False  # with AVX-512 it takes over, and is right

got = (
    (torch.ones(4, 512, dtype=torch.bfloat16) @ torch.ones(512, 4, dtype=torch.bfloat16))
    .float()
    .unique()
    .tolist()
)
print("OK" if got == [512.0] else "BAD", got, "want [512.0]")
