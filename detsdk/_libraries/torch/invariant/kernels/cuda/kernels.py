"""The kernels' interface, on top of the Triton programs."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import triton

from detsdk._libraries.torch.invariant.kernels.composed import (
    Kernels,
    empty_heads,
    with_dense_rows,
)
from detsdk._libraries.torch.invariant.kernels.cuda import variants
from detsdk._libraries.torch.invariant.kernels.cuda.launcher import (
    ADDRESS_UNIT,
    SIZE_UNIT,
    Gpu,
    Launch,
)
from detsdk._libraries.torch.invariant.kernels.cuda.trials import Trials
from detsdk._python.modules import loaded
from detsdk.errors import DetsdkError

torch = loaded("torch")
_FLOAT, _DOUBLE = torch.float32, torch.float64
#: The first compute capability whose tensor cores take bfloat16 and TF32.
_OLDEST = 8, 0
_WITH_QUICK_DOUBLES = (8, 0), (9, 0)
_ONE_MATRIX = 1, 0, 0, 0, 0
#: On a GPU, torch's own give every element the same code, and round once.
_ACTIVATIONS = {
    "sigmoid": torch.sigmoid,
    "silu": torch._C._nn.silu,
    "gelu": torch._C._nn.gelu,
    "gelu_tanh": functools.partial(torch._C._nn.gelu, approximate="tanh"),
}


def _type_of(x: Any) -> Any:
    return x if x is None else x.dtype


@functools.lru_cache(1024)
def _tiling(method: str, processors: int, matrices: int, sizes: tuple[int, ...]) -> tuple[Any, ...]:
    """The largest tile that fills the GPU, how many there are, and what the sizes allow."""
    rows, columns, length, left_stride, right_stride, _, *steps = sizes
    for tile in reversed(variants.PRODUCT_TILES[method]):
        count = matrices * -(-rows // tile[0]) * -(-columns // tile[1])
        if 2 * count >= processors and 2 * rows > tile[0] and 2 * columns > tile[1]:
            break
    is_even = not math.gcd(length, left_stride, right_stride, *steps) % SIZE_UNIT
    return tile, count, is_even, not columns % SIZE_UNIT


class TritonKernels(Kernels):
    """The Triton kernels of one GPU. Float64 is left to the composed ones."""

    def __init__(self, gpu: Gpu, for_floats: variants.Methods) -> None:
        self.name = f"Triton (float32 in {for_floats[0]})"
        self._gpu, self._empty, self._trials = gpu, gpu.empty, Trials()
        self._launches: dict[tuple[Any, ...], Launch] = {}
        halves = dict.fromkeys((torch.bfloat16, torch.float16), variants.FOR_HALVES)
        self._methods = {_FLOAT: for_floats, **halves}

    def _run(self, key: tuple[Any, ...], count: int, arguments: tuple[Any, ...]) -> None:
        """The key is a function of `variants`, its arguments, and then the tensors' types."""
        if (launch := self._launches.get(key)) is None:
            launch = self._gpu.prepare(variant := key[0](*key[1:]), arguments)
            self._trials.check(variant, launch, arguments)
            self._launches[key] = launch
        launch(count, arguments)

    def _multiply(
        self, method: str, is_transposed: bool, matrices: int, tensors: Any, sizes: tuple[int, ...]
    ) -> None:
        left, right, bias, result = tensors
        tile, count, is_even, has_whole_rows = _tiling(
            method, self._gpu.processors, matrices, sizes
        )
        has_whole_terms = is_even and not (left.data_ptr() | right.data_ptr()) % ADDRESS_UNIT
        shape = tile, is_transposed, has_whole_terms, has_whole_rows
        key = variants.of_product, method, *shape, left.dtype, result.dtype, bias is None
        self._run(key, count, tensors + sizes)

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        if (dtype := x.dtype) is _DOUBLE:
            return super().linear(x, weight, bias)
        (columns, length), (across, along) = weight.shape, weight.stride()
        if along != 1 and across != 1:
            weight, across, along = weight.contiguous(), length, 1
        *others, _ = x.shape
        result, stride = self._empty((*others, columns), dtype), across if along == 1 else along
        tensors = x.contiguous(), weight, bias if bias is None else bias.contiguous(), result
        sizes = math.prod(others), columns, length, length, stride, *_ONE_MATRIX
        self._multiply(self._methods[dtype][0], along == 1, 1, tensors, sizes)
        return result

    def product(self, left: Any, right: Any) -> Any:
        return self._product(left, right, can_be_padded=True)

    def filtered(self, filters: Any, patches: Any) -> Any:
        return self._product(filters, patches, can_be_padded=False)

    def _product(self, left: Any, right: Any, *, can_be_padded: bool) -> Any:
        if left.dtype is _DOUBLE:
            return super().product(left, right)
        if left.dtype is not right.dtype:
            left, right = left.float(), right.float()
        (outer, inner, rows, length), columns = left.shape, right.shape[3]
        is_transposed = right.stride(2) == 1 and right.stride(3) != 1
        left, right = with_dense_rows(left), right if is_transposed else with_dense_rows(right)
        result = self._empty((outer, inner, rows, columns), _FLOAT)
        lefts, rights = left.stride(), right.stride()
        strides = lefts[2], rights[2 + is_transposed], inner, *lefts[:2], *rights[:2]
        method, tensors = self._methods[left.dtype][can_be_padded], (left, right, None, result)
        sizes = rows, columns, length, *strides
        self._multiply(method, is_transposed, outer * inner, tensors, sizes)
        return result

    def attention(
        self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float
    ) -> Any:
        (batch, heads, queries, width), (_, groups, keys, value_width) = query.shape, value.shape
        if (dtype := query.dtype) is _DOUBLE or max(width, value_width) > variants.WIDEST_HEAD:
            return super().attention(query, key, value, mask, is_causal, scale)
        result, sharing = empty_heads(query, value_width, dtype), heads // groups
        query, key, value = with_dense_rows(query), with_dense_rows(key), with_dense_rows(value)
        strides = *query.stride()[:3], *key.stride()[:3], *value.stride()[:3]
        addresses = query.data_ptr() | key.data_ptr() | value.data_ptr()
        is_aligned = not (addresses % ADDRESS_UNIT or math.gcd(value_width, *strides) % SIZE_UNIT)
        rows = sharing * queries
        tile = variants.FEW_QUERIES if rows <= variants.FEW_QUERIES else variants.MANY_QUERIES
        shape = tile, width, value_width, is_aligned
        strides += (0, 0, 0, 0) if mask is None else mask.stride()
        sizes = *result.stride()[:3], groups, sharing, queries, keys, int(is_causal)
        self._run(
            (variants.of_attention, self._methods[dtype], *shape, dtype, _type_of(mask)),
            batch * groups * -(-rows // tile),
            (query, key, value, mask, result, *strides, *sizes, float(scale)),
        )
        return result

    def sums(self, x: Any, divisor: float, dtype: Any) -> Any:
        if dtype is _DOUBLE or x.dtype is _DOUBLE:
            return super().sums(x, divisor, dtype)
        *others, width = x.shape
        result, tile = self._empty((*others, 1), dtype), variants.row_tile(width)
        rows, key = math.prod(others), (variants.of_sums, tile, x.dtype, dtype)
        self._run(key, -(-rows // tile[0]), (x.contiguous(), result, rows, width, float(divisor)))
        return result

    def softmax(self, x: Any, is_log: bool) -> Any:
        if x.dtype is _DOUBLE:
            return super().softmax(x, is_log)
        result, tile = self._empty(x.shape, _FLOAT), variants.row_tile(width := x.shape[-1])
        rows, key = x.numel() // width, (variants.of_softmax, tile, x.dtype)
        self._run(key, -(-rows // tile[0]), (x.contiguous(), result, rows, width, int(is_log)))
        return result

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, Any, Any]:
        if (dtype := x.dtype) is _DOUBLE:
            return super().layer_norm(x, weight, bias, eps)
        *others, width = shape = x.shape
        kept, rows, empty = (*others, 1), math.prod(others), self._empty
        results = empty(shape, dtype), empty(kept, _FLOAT), empty(kept, _FLOAT)
        affine = [each if each is None else each.contiguous() for each in (weight, bias)]
        key = variants.of_layer_norm, width, dtype, _type_of(weight), _type_of(bias)
        self._run(key, rows, (x.contiguous(), *affine, *results, width, float(eps)))
        return results

    def activation(self, name: str, x: Any) -> Any:
        return _ACTIVATIONS[name](x)


def started_on(device: Any) -> TritonKernels:
    """The kernels of a GPU, once one of them has run there. Raises if Triton cannot do that."""
    gpu = Gpu(device)
    if torch.version.hip or gpu.capability < _OLDEST:
        raise RuntimeError(f"the GPU is {gpu.name}")

    def started(for_floats: variants.Methods) -> TritonKernels:
        kernels = TritonKernels(gpu, for_floats)
        kernels.product(*[torch.ones((1, 1, 8, 8), dtype=_FLOAT, device=device)] * 2)
        return kernels

    if gpu.capability in _WITH_QUICK_DOUBLES:
        # They may not be added in order, and an older Triton has no product of doubles.
        with contextlib.suppress(DetsdkError, triton.CompilationError):
            return started(variants.IN_DOUBLES)
    return started(variants.FOR_FLOATS)
