"""PyTorch's operations, made to give a row the same bits whatever is computed with it.

| Module | Job |
|---|---|
| `functions` | The mode that sees each call from Python, and takes the quick way where it can |
| `composites`, `recurrent` | The functions for which torch would choose a method by the batch |
| `weights` | Products with a parameter, which take the linear layer's quicker kernel |
| `operators`, `kinds` | The mode that sees all else, below autograd, and refuses what it lacks |
| `exact` | The operations that are invariant as they are |
| `products`, `attention`, `convolutions`, `reductions`, `norms`, `pointwise` | Those of layers |
| `serial`, `fourier`, `matrices` | The rest |
| `compilers` | TorchScript, `torch.compile`, and the making of graphs |
| `draws` | Random numbers for each request |
| `kernels` | The sums behind them, in C, in Triton, and composed of torch's own operations |
| `threads` | Putting the modes in place, for one call or for the lock |
"""

from __future__ import annotations

import sys


def kernels_in_use() -> str:
    """The kernels that have run in this process, as a fact that could explain a difference."""
    chosen = getattr(sys.modules.get(f"{__name__}.kernels"), "chosen", {})
    return ", ".join(sorted({f"{each.name} on {at.type}" for at, each in list(chosen.items())}))
