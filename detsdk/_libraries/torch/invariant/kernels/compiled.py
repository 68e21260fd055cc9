"""The kernels for a CPU, which are written in C."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from detsdk._libraries.torch.invariant.kernels import compiler
from detsdk._libraries.torch.invariant.kernels.composed import (
    Kernels,
    empty_heads,
    unexpanded,
    with_dense_rows,
)
from detsdk._python.modules import loaded

torch = loaded("torch")
_FLOAT, _DOUBLE, _threads = torch.float32, torch.float64, torch.get_num_threads
#: As numbered in the C code.
_TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2, torch.bool: 3}
_ACTIVATIONS = {"sigmoid": 0, "silu": 1, "gelu": 2, "gelu_tanh": 3}
_LARGE = 1 << 15


def _floats(x: Any) -> Any:
    return x.contiguous() if x.dtype is _FLOAT else x.float().contiguous()


def _address(x: Any) -> int:
    return 0 if x is None else x.data_ptr()


def _described(x: Any) -> tuple[int, ...]:
    return (0,) * 6 if x is None else (x.data_ptr(), *x.stride(), _TYPES[x.dtype])


def _empty(like: Any, shape: Sequence[int]) -> Any:
    """Room for floats. Under the lock, `empty` would take the time to fill it with NaN."""
    if (count := math.prod(shape)) < _LARGE:
        return like.new_empty(shape)
    return like.new_empty(0).set_(torch.UntypedStorage(4 * count, device="cpu"), 0, shape)


class CompiledKernels(Kernels):
    """The C kernels, on torch's own threads. Float64 is left to the composed ones."""

    name = "compiled C"

    def __init__(self, flags: Sequence[str]) -> None:
        library = compiler.load(flags)
        # A symbol is looked up in what a library depends on too, and so in torch's own OpenMP.
        start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
        address = ctypes.cast(start_team, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(library, "start_team").value = address

        def bound(name: str, layout: str) -> Callable[..., None]:
            function, pack = getattr(library, name), struct.Struct(layout).pack

            def call(*fields: Any) -> None:
                if function(pack(*fields)):
                    raise MemoryError(f"There is no memory left for the invariant {name}.")

            return call

        self._linear, self._product = bound("linear", "9q"), bound("product", "18q")
        self._double_product = bound("double_product", "8q")
        self._attention, self._activation = bound("attention", "39qd"), bound("activation", "6q")
        rows = (bound(name, "5qd3q") for name in ("sums", "softmax", "layer_norm"))
        self._sums, self._softmax, self._layer_norm = rows

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        if (dtype := x.dtype) is _DOUBLE:
            return super().linear(x, weight, bias)
        outputs, features = weight.shape
        if not weight.is_contiguous():
            if weight.stride(0) == 1:
                return self._linear_by_columns(x, weight, bias)
            weight = weight.contiguous()
        x, bias = _floats(x), bias if bias is None else _floats(bias)
        result = _empty(x, (*x.shape[:-1], outputs))
        self._linear(
            *(x.data_ptr(), weight.data_ptr(), _address(bias), result.data_ptr()),
            *(x.numel() // features, outputs, features, _TYPES[dtype], _threads()),
        )
        return result if dtype is _FLOAT else result.to(dtype)

    def _linear_by_columns(self, x: Any, weight: Any, bias: Any) -> Any:
        (outputs, features), rows = weight.shape, _floats(x)
        result = _empty(rows, (*x.shape[:-1], outputs))
        self._product(
            *(rows.data_ptr(), 0, 0, features),
            *(weight.data_ptr(), weight.stride(1), 1, _TYPES[weight.dtype], 0, 0),
            *(result.data_ptr(), 1, 1, x.numel() // features, features, outputs, _threads(), False),
        )
        if bias is not None:
            result += bias
        return result if x.dtype is _FLOAT else result.to(x.dtype)

    def product(self, left: Any, right: Any) -> Any:
        return self._products(left, right, in_doubles=True)

    def filtered(self, filters: Any, patches: Any) -> Any:
        return self._products(filters, patches, in_doubles=False)

    def _products(self, left: Any, right: Any, *, in_doubles: bool) -> Any:
        (outer, inner, rows, length), columns = left.shape, right.shape[3]
        if left.dtype is _DOUBLE:
            left, right = left.contiguous(), right.contiguous()
            result = left.new_empty((outer, inner, rows, columns))
            addresses = left.data_ptr(), right.data_ptr(), result.data_ptr()
            self._double_product(*addresses, outer * inner, rows, length, columns, _threads())
            return result
        if left.dtype is not _FLOAT or (left.stride(3) != 1 and length > 1):
            left = _floats(unexpanded(left, 2)).expand(left.shape)
        if 1 not in right.stride()[2:]:
            right = right.clone(memory_format=torch.contiguous_format)
        result, strides = _empty(left, (outer, inner, rows, columns)), right.stride()
        self._product(
            *(left.data_ptr(), *left.stride()[:3]),
            *(right.data_ptr(), *strides[2:], _TYPES[right.dtype], *strides[:2]),
            *(result.data_ptr(), outer, inner, rows, length, columns, _threads(), in_doubles),
        )
        return result

    def attention(
        self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float
    ) -> Any:
        if query.dtype is _DOUBLE:
            return super().attention(query, key, value, mask, is_causal, scale)
        result = empty_heads(query, value.shape[3], _FLOAT)
        query, key, value = map(with_dense_rows, (query, key, value))
        if mask is not None:
            if mask.dtype not in (torch.bool, _FLOAT):
                mask = unexpanded(mask, 3).float().expand(mask.shape)
            mask = with_dense_rows(mask)
        (batch, heads, queries, width), (_, groups, keys, value_width) = query.shape, value.shape
        self._attention(
            *(*_described(query), *_described(key), *_described(value), *_described(mask)),
            *(*_described(result), batch, heads, groups, queries, keys, width, value_width),
            *(is_causal, _threads(), scale),
        )
        return result if query.dtype is _FLOAT else result.to(query.dtype)

    def _by_rows(self, kernel: Any, x: Any, result: Any, parameter: float, *more: Any) -> Any:
        width, addresses = x.shape[-1], map(_address, more) if more else (0, 0, 0)
        rows = x.numel() // width
        kernel(x.data_ptr(), result.data_ptr(), rows, width, _threads(), parameter, *addresses)
        return result

    def sums(self, x: Any, divisor: float, dtype: Any) -> Any:
        if dtype is _DOUBLE or x.dtype is _DOUBLE:
            return super().sums(x, divisor, dtype)
        x = _floats(x)
        result = self._by_rows(self._sums, x, x.new_empty((*x.shape[:-1], 1)), divisor)
        return result if dtype is _FLOAT else result.to(dtype)

    def softmax(self, x: Any, is_log: bool) -> Any:
        if x.dtype is _DOUBLE:
            return super().softmax(x, is_log)
        x = _floats(x)
        return self._by_rows(self._softmax, x, _empty(x, x.shape), is_log)

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, Any, Any]:
        if (dtype := x.dtype) is _DOUBLE:
            return super().layer_norm(x, weight, bias, eps)
        x, affine = _floats(x), [each if each is None else _floats(each) for each in (weight, bias)]
        statistics = x.new_empty((2, *x.shape[:-1], 1))
        result = self._by_rows(self._layer_norm, x, _empty(x, x.shape), eps, *affine, statistics)
        return result if dtype is _FLOAT else result.to(dtype), *statistics.unbind()

    def activation(self, name: str, x: Any) -> Any:
        if (dtype := x.dtype) is _DOUBLE:
            return None
        if not x.is_contiguous():
            x = torch.empty_like(x).copy_(x)  # dense, in the order of memory that it had
        result = _empty(x if dtype is _FLOAT else x.new_empty(0, dtype=_FLOAT), x.shape)
        if not x.is_contiguous():
            result.as_strided_(x.shape, x.stride())
        kinds = _TYPES[dtype], _ACTIVATIONS[name]
        self._activation(x.data_ptr(), result.data_ptr(), x.numel(), *kinds, _threads())
        return result if dtype is _FLOAT else result.to(dtype)
