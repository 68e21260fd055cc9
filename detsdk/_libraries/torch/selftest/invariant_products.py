"""Invariant linear layers and matrix products: in any batch, at any address, with any padding."""

import torch
from invariance_support import FLOATS, Findings, drawing, misaligned, padded, short
from torch.nn.functional import linear
from torch_support import sized

from detsdk._selftest.cases import check


def _linear(found, name, x, weight, bias):
    found.same(
        name,
        lambda: linear(x, weight, bias)[-3:],
        lambda: torch.cat([linear(row[None], weight, bias) for row in x[-3:]]),
        lambda: linear(x[-70:], weight, bias)[-3:],
        lambda: linear(misaligned(x), weight, bias)[-3:],
        lambda: linear(misaligned(x[-3:]), weight, bias),
        lambda: linear(x[-3:], weight.T.contiguous().T, bias),
    )
    found.accurate(name, linear, x, weight, bias)
    found.accurate(f"{name}, 8 rows", linear, x[:8], weight, bias)


@check()
def linear_layers(device):
    found = Findings()
    shapes = sized(device, [(4099, 1536, 576), (2100, 203, 1001)], [(75, 40, 24), (5, 35, 9)])
    for dtype in FLOATS:
        draw = drawing(device, dtype)
        for rows, length, outputs in shapes:
            name = f"{short(dtype)} {length} to {outputs}"
            _linear(found, name, draw(rows, length), draw(outputs, length), draw(outputs))
    return found.summary()


def _product(found, name, left, right):
    def with_zeros(*amounts, hole=0, fills=(0, 3)):
        lefts = padded(left[:1], -1, *amounts, fill=fills[0], hole=hole)
        return lambda: (lefts @ padded(right[:1], -2, *amounts, fill=fills[1], hole=hole))[0, -2:]

    found.same(
        name,
        lambda: (left @ right)[0, -2:],
        lambda: left[0, -2:] @ right[0],
        lambda: (left @ right.mT.contiguous().mT)[0, -2:],
        lambda: (misaligned(left) @ right)[0, -2:],
        with_zeros(5, 3),
        with_zeros(33, 0, fills=(3, 0)),
        with_zeros(0, 1, hole=7),
    )
    found.accurate(name, torch.matmul, left, right)
    found.accurate(f"{name}, 1 row", torch.matmul, left[:, :1], right)


@check()
def products(device):
    found = Findings()
    count, rows, length, columns = sized(device, (24, 520, 1000, 256), (2, 19, 40, 8))
    for dtype in FLOATS:
        draw = drawing(device, dtype)
        _product(found, short(dtype), draw(count, rows, length), draw(count, length, columns))
    return found.summary()
