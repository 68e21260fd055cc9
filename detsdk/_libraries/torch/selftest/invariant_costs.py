"""What single invariant operations cost on large inputs, as ratios to plain torch's times."""

import torch
from invariance_support import FLOATS, drawing, invariant, short, times_of
from torch.nn import functional
from torch_support import sized

from detsdk._selftest.cases import benchmark

_CALLS = 10


def _operations(draw, rows, width, length):
    x, weight = draw(rows, width), draw(width, width)
    heads = draw(rows // length, 16, length, 64)
    return {
        "linear": lambda: functional.linear(x, weight),
        "linear of 8 rows": lambda: functional.linear(x[:8], weight),
        "matmul": lambda: x @ weight,
        "attention": lambda: functional.scaled_dot_product_attention(*[heads] * 3, is_causal=True),
        "attention of 1 query": lambda: functional.scaled_dot_product_attention(
            heads[:, :, :1], heads, heads
        ),
        "softmax": lambda: x.softmax(1),
        "layer_norm": lambda: functional.layer_norm(x, (width,)),
        "sum": lambda: x.sum(1),
    }


def _ratio(device, operation):
    def plain():
        for _ in range(_CALLS):
            operation()

    first, second = times_of(device, plain, invariant()(plain))
    return second / first


@benchmark()
def operations(device):
    sizes = sized(device, (4096, 4096, 1024), (16, 16, 8))
    with torch.no_grad():
        return {
            f"{name}, {short(dtype)} / plain": _ratio(device, operation)
            for dtype in FLOATS[:2]
            for name, operation in _operations(drawing(device, dtype), *sizes).items()
        }
