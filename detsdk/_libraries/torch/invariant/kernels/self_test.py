"""The one test of a device's kernels, which a faulty compiler or release of torch would fail."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._libraries.torch.invariant.kernels.composed import Kernels
from detsdk._python.modules import loaded

torch = loaded("torch")
functional = torch.nn.functional
#: Sizes that fill no vector and no tile, with sums that pass a kernel's first block.
_ROWS, _LENGTH, _WIDTH, _PADDING = 29, 141, 24, 5
#: They come from a library of vector functions, which is meant to treat all places alike.
_VECTOR_FUNCTIONS = "exp", "log", "sqrt", "tanh", "erf", "sin", "cos"


def first_fault(kernels: Kernels, device: Any) -> str | None:
    """The name of a kernel that is wrong or is not invariant on this device, if there is one."""
    for name, compute, reference, x in _cases(kernels, device):
        whole = compute(x)
        is_right = torch.allclose(whole.double(), reference(x.double()), rtol=1e-2, atol=1e-4)
        if not (is_right and all(torch.equal(compute(x[[r]]), whole[[r]]) for r in (0, -1))):
            return name
    return None


def _cases(kernels: Kernels, device: Any) -> Iterator[tuple[str, Any, Callable[[Any], Any], Any]]:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Any:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)

    def padded(values: Any, axis: int, by: int, fill: float = 0) -> Any:
        return functional.pad(values, (0, 0) * (-1 - axis) + (by, by), value=fill)

    def amount(rows: Any) -> int:
        """A batch is padded, and a single row is not."""
        return _PADDING if len(rows) > 1 else 0

    def product(rows: Any) -> Any:
        left, right = padded(rows, -1, amount(rows)), padded(weight.T, -2, amount(rows), 1)
        return kernels.product(left[None, None], right[None, None])[0, 0]

    def attention(rows: Any) -> Any:
        keys = padded(weight.T, -2, amount(rows), 1)[None, None]
        seen = padded(torch.ones_like(weight[0]), -1, amount(rows)).bool()
        mask = seen.expand(1, 1, len(rows), -1)
        return kernels.attention(rows[None, None], keys, keys, mask, False, 0.25)[0, 0]

    def softmax(rows: Any) -> Any:
        weights = kernels.softmax(padded(rows, -1, amount(rows), -torch.inf), False)
        return weights.narrow(1, amount(rows), _LENGTH)

    def sums(rows: Any) -> Any:
        return kernels.sums(padded(rows, -1, amount(rows)), 1, rows.dtype)

    def layer_norm(rows: Any) -> Any:
        return kernels.layer_norm(rows, None, None, 1e-5)[0]

    x, weight = draw(_ROWS, _LENGTH), draw(_WIDTH, _LENGTH)
    exact = weight.double()
    by_rows, by_columns = (
        functools.partial(kernels.linear, weight=each, bias=None)
        for each in (weight, weight.T.contiguous().T)
    )
    yield "linear", by_rows, lambda rows: rows @ exact.T, x
    yield "linear by columns", by_columns, lambda rows: rows @ exact.T, x
    yield "product", product, lambda rows: rows @ exact.T, x
    yield "attention", attention, lambda q: (q @ exact / 4).softmax(1) @ exact.T, x[:, :_WIDTH]
    yield "softmax", softmax, lambda rows: rows.softmax(1), x
    yield "sums", sums, lambda rows: rows.sum(1, keepdim=True), x
    yield "layer_norm", layer_norm, lambda rows: functional.layer_norm(rows, (_LENGTH,)), x
    positive = x[:, :7].abs() + 0.1
    yield from ((n, getattr(torch, n), getattr(torch, n), positive) for n in _VECTOR_FUNCTIONS)
