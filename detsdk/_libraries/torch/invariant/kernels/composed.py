"""The kernels' interface, and a slow version of each that is composed of torch's own operations."""

from __future__ import annotations

import math
from typing import Any

from detsdk._python.modules import loaded

torch = loaded("torch")
#: How many values an intermediate result may have.
_BLOCK = 1 << 22
#: How much of a weight is widened at once, so that it is still in the cache when it is used.
_CACHED, _FEW_COLUMNS = 1 << 20, 64


def wide_type(dtype: Any) -> Any:
    """The type in which values of this one are computed."""
    return dtype if dtype is torch.float64 else torch.float32


def empty_heads(query: Any, width: int, dtype: Any) -> Any:
    """Room for attention's result, in the order of memory that torch would give it."""
    batch, heads, length, _ = query.shape
    if query.stride(1) < query.stride(2):
        return query.new_empty((batch, length, heads, width), dtype=dtype).transpose(1, 2)
    return query.new_empty((batch, heads, length, width), dtype=dtype)


def unexpanded(x: Any, axes: int) -> Any:
    """One of each repeat along the first axes, so that a copy need not repeat what is shared."""
    return x[tuple(slice(None) if step else slice(1) for step in x.stride()[:axes])]


def with_dense_rows(x: Any) -> Any:
    """The same values, with no gaps along the last axis."""
    if x.stride(-1) == 1 or x.shape[-1] == 1:
        return x
    return unexpanded(x, x.dim() - 1).contiguous().expand(x.shape)


class Kernels:
    """The sums from which all invariant operations are made.

    A result's bits depend on the values that go into it, and on nothing else: not on the size of
    another axis, a place along it, a stride, an address or the thread count. In `product`,
    `attention`, `sums` and `softmax`, they also ignore padding on the summed axis, which is zeros
    (in either factor) or what is masked.

    The arguments are checked: plain, non-empty tensors of real floats on one device, with any
    strides. No gradient is being recorded, and torch's operations are its plain ones.
    """

    name = "torch's own operations"

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        """`x[..., K] @ weight[N, K].T + bias[N]`, contiguous, and rounded to their type once.

        Its bits may depend on whether the weight is stored by rows or by columns, and on zeros
        before the first feature.
        """
        result = self.product(x.reshape(1, 1, -1, x.shape[-1]), weight.T[None, None])
        if bias is not None:
            result += bias
        return result.view(*x.shape[:-1], -1).to(x.dtype)

    def product(self, left: Any, right: Any) -> Any:
        """`left[A, B, M, K] @ right[A, B, K, N]`, contiguous and in the wide type."""
        columns = max(_FEW_COLUMNS, _CACHED // (right.numel() // right.shape[3]))
        is_double, exact = left.dtype is torch.float64, left.double()
        # No two orders differ by more than half of this, times the column's norm (Higham, Accuracy
        # and Stability of Numerical Algorithms, 3.1).
        slack = None if is_double else exact.norm(dim=3, keepdim=True) * (left.shape[3] * 2.0**-51)
        parts = [self._rounded_product(exact, e.double(), slack) for e in right.split(columns, 3)]
        return torch.cat(parts, 3).contiguous().add_(0.0)  # which makes -0 into 0

    def filtered(self, filters: Any, patches: Any) -> Any:
        """A `product` whose summed axis is never padded, as that of a convolution is not."""
        return self.product(filters, patches)

    def _rounded_product(self, left: Any, right: Any, slack: Any) -> Any:
        """In float64, the order of a sum rarely shows in float32. Where it can, it is ours."""
        result = left @ right
        if slack is None:
            doubtful = torch.ones_like(result, dtype=torch.bool)
        else:
            slack = slack * right.norm(dim=2, keepdim=True)
            doubtful = (result - slack).float() < (result + slack).float()
            result = result.float()
        for places in doubtful.nonzero().split(max(1, _BLOCK // left.shape[3])):
            a, b, row, column = places.unbind(1)
            terms = left[a, b, row] * right.mT[a, b, column]
            result[a, b, row, column] = self._in_fixed_order(terms).to(result.dtype)
        return result

    def _in_fixed_order(self, terms: Any) -> Any:
        if terms.is_cpu:  # there, a running sum goes from left to right
            return terms.cumsum(-1, dtype=torch.float64)[..., -1]
        # Adding the halves gives the same pairs however far the terms are shifted.
        size = 1 << (terms.shape[-1] - 1).bit_length()
        terms = torch.nn.functional.pad(terms.double(), (0, size - terms.shape[-1]))
        while size := size // 2:
            terms = terms[..., :size] + terms[..., size:]
        return terms[..., 0] + 0.0

    def attention(
        self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float
    ) -> Any:
        """Attention of `query[B, H, Q, D]` to `key[B, G, S, D]` and `value[B, G, S, E]`.

        G divides H. `mask[B, H, Q, S]` is None, boolean or added. With `is_causal`, query i sees
        the keys up to i. One that sees none gives zeros. The result is like `empty_heads()`.
        """
        (batch, heads, length, _), keys = query.shape, key.shape[2]
        key, value = (each.repeat_interleave(heads // key.shape[1], 1) for each in (key, value))
        result = empty_heads(query, value.shape[3], query.dtype)
        step = max(1, _BLOCK // (batch * heads * keys))
        for start in range(0, length, step):
            rows = slice(start, start + step)
            scores = self.product(query[:, :, rows], key.mT) * scale
            if mask is not None and mask.dtype is torch.bool:
                scores.masked_fill_(~mask[:, :, rows], -math.inf)
            elif mask is not None:
                scores += mask[:, :, rows]
            if is_causal:
                later = scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(start + 1)
                scores.masked_fill_(later, -math.inf)
            is_blind = scores.isneginf().all(3, keepdim=True)
            weights = self.softmax(scores, False).masked_fill_(is_blind, 0)
            result[:, :, rows] = self.product(weights, value)
        return result

    def sums(self, x: Any, divisor: float, dtype: Any) -> Any:
        """The sums along the last axis, which is kept with a length of 1, over `divisor`."""
        return (self._in_fixed_order(x)[..., None] / divisor).to(dtype)

    def softmax(self, x: Any, is_log: bool) -> Any:
        """The softmax along the last axis, or its logarithm: contiguous, and in the wide type."""
        x = x.to(wide_type(x.dtype)).contiguous()
        shifted = x - x.amax(-1, keepdim=True)
        powers = shifted.exp()
        total = self.sums(powers, 1, x.dtype)
        return shifted - total.log() if is_log else powers / total

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, Any, Any]:
        """The last axis normalised, then scaled and shifted by vectors or None.

        Gives that, contiguous and in x's type, and then the mean and the inverse deviation, in the
        wide type and with a last axis of 1.
        """
        wide, width = wide_type(x.dtype), x.shape[-1]
        mean = self.sums(x, width, wide)
        centred = x.to(wide).contiguous() - mean
        variance = self.sums(centred * centred, width, torch.float64)
        inverse = (variance + eps).sqrt().reciprocal().to(wide)
        result = centred * inverse
        if weight is not None:
            result *= weight
        if bias is not None:
            result += bias
        return result.to(x.dtype), mean, inverse

    def activation(self, name: str, x: Any) -> Any:
        """A quick "sigmoid", "silu", "gelu" or "gelu_tanh" in x's type, or None if it has none."""
        return None
