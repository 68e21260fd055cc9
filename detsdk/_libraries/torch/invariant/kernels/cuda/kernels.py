"""The kernels' interface, on top of the Triton programs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import triton

from detsdk._libraries.torch.invariant.kernels.composed import Kernels, empty_heads
from detsdk._libraries.torch.invariant.kernels.cuda import variants
from detsdk._libraries.torch.invariant.kernels.cuda.launcher import (
    ADDRESS_UNIT,
    SIZE_UNIT,
    Launch,
    Variant,
    prepare,
)
from detsdk._libraries.torch.invariant.kernels.cuda.trials import Trials
from detsdk._python.modules import loaded
from detsdk.errors import DetsdkError

torch = loaded("torch")
_FLOAT, _DOUBLE = torch.float32, torch.float64
#: The first compute capability whose tensor cores take bfloat16 and TF32.
_OLDEST = 8
_WITH_QUICK_DOUBLES = (8, 0), (9, 0)
_ONE_MATRIX = 1, 0, 0, 0, 0
#: On a GPU, torch's own give every element the same code, and round once.
_ACTIVATIONS = {
    "sigmoid": torch.sigmoid,
    "silu": torch._C._nn.silu,
    "gelu": torch._C._nn.gelu,
    "gelu_tanh": functools.partial(torch._C._nn.gelu, approximate="tanh"),
}


def _with_dense_rows(x: Any) -> Any:
    if x.stride(-1) == 1 or x.shape[-1] == 1:
        return x
    once = tuple(slice(None) if step else slice(1) for step in x.stride()[:-1])
    return x[once].contiguous().expand(x.shape)  # so that what is shared stays shared


def _type_of(x: Any) -> Any:
    return x if x is None else x.dtype


class TritonKernels(Kernels):
    """The Triton kernels of one GPU. Float64 is left to the composed ones."""

    name = "Triton"

    def __init__(
        self,
        prepare: Callable[[Variant, Any], Launch],
        processors: int,
        for_floats: variants.Methods,
    ) -> None:
        self._prepare, self._processors, self._trials = prepare, processors, Trials()
        self._launches: dict[tuple[Any, ...], Launch] = {}
        halves = dict.fromkeys((torch.bfloat16, torch.float16), variants.FOR_HALVES)
        self._methods = {_FLOAT: for_floats, **halves}

    def _run(self, key: tuple[Any, ...], count: int, *arguments: Any) -> None:
        """The key is a function of `variants`, its arguments, and then the tensors' types."""
        if (launch := self._launches.get(key)) is None:
            launch = self._prepare(variant := key[0](*key[1:]), arguments)
            self._trials.check(variant, launch, arguments)
            self._launches[key] = launch
        launch(count, *arguments)

    def _multiply(
        self, method: str, is_transposed: bool, matrices: int, tensors: Any, *sizes: int
    ) -> None:
        left, right, bias, result = tensors
        rows, columns, length, left_stride, right_stride, _, a, b, c, d = sizes
        for tile in reversed(variants.PRODUCT_TILES[method]):
            count = matrices * -(-rows // tile[0]) * -(-columns // tile[1])
            if 2 * count >= self._processors and 2 * rows > tile[0]:
                break
        has_whole_terms = not (
            (left.data_ptr() | right.data_ptr()) % ADDRESS_UNIT
            or (length | left_stride | right_stride | a | b | c | d) % SIZE_UNIT
        )
        shape = tile, is_transposed, has_whole_terms, not columns % SIZE_UNIT
        key = variants.of_product, method, *shape, left.dtype, result.dtype, bias is None
        self._run(key, count, left, right, bias, result, *sizes)

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        if (dtype := x.dtype) is _DOUBLE:
            return super().linear(x, weight, bias)
        (columns, length), (across, along) = weight.shape, weight.stride()
        if along != 1 and across != 1:
            weight, across, along = weight.contiguous(), length, 1
        result = x.new_empty((*x.shape[:-1], columns))
        tensors = x.contiguous(), weight, bias if bias is None else bias.contiguous(), result
        sizes = x.numel() // length, columns, length, length, across if along == 1 else along
        self._multiply(self._methods[dtype][0], along == 1, 1, tensors, *sizes, *_ONE_MATRIX)
        return result

    def product(self, left: Any, right: Any) -> Any:
        if left.dtype is _DOUBLE:
            return super().product(left, right)
        if left.dtype is not right.dtype:
            left, right = left.float(), right.float()
        (outer, inner, rows, length), columns = left.shape, right.shape[3]
        is_transposed = right.stride(2) == 1 and right.stride(3) != 1
        left, right = _with_dense_rows(left), right if is_transposed else _with_dense_rows(right)
        result = left.new_empty((outer, inner, rows, columns), dtype=_FLOAT)
        lefts, rights = left.stride(), right.stride()
        sizes = rows, columns, length, lefts[2], rights[2 + is_transposed], inner
        tensors, steps = (left, right, None, result), (*lefts[:2], *rights[:2])
        method = self._methods[left.dtype][1]
        self._multiply(method, is_transposed, outer * inner, tensors, *sizes, *steps)
        return result

    def attention(
        self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float
    ) -> Any:
        (batch, heads, queries, width), (_, groups, keys, value_width) = query.shape, value.shape
        if (dtype := query.dtype) is _DOUBLE or max(width, value_width) > variants.WIDEST_HEAD:
            return super().attention(query, key, value, mask, is_causal, scale)
        result, sharing = empty_heads(query, value_width, dtype), heads // groups
        query, key, value = _with_dense_rows(query), _with_dense_rows(key), _with_dense_rows(value)
        strides = *query.stride()[:3], *key.stride()[:3], *value.stride()[:3]
        every = value_width
        for each in strides:
            every |= each
        addresses = query.data_ptr() | key.data_ptr() | value.data_ptr()
        is_aligned = not (addresses % ADDRESS_UNIT or every % SIZE_UNIT)
        rows = sharing * queries
        tile = variants.FEW_QUERIES if rows <= variants.FEW_QUERIES else variants.MANY_QUERIES
        shape = tile, width, value_width, is_aligned
        self._run(
            (variants.of_attention, self._methods[dtype], *shape, dtype, _type_of(mask)),
            batch * groups * -(-rows // tile),
            *(query, key, value, mask, result, *strides),
            *((0, 0, 0, 0) if mask is None else mask.stride()),
            *(*result.stride()[:3], groups, sharing, queries, keys, int(is_causal), float(scale)),
        )
        return result

    def sums(self, x: Any, divisor: float, dtype: Any) -> Any:
        if dtype is _DOUBLE or x.dtype is _DOUBLE:
            return super().sums(x, divisor, dtype)
        *others, width = x.shape
        result, tile = x.new_empty((*others, 1), dtype=dtype), variants.row_tile(width)
        rows, key = result.numel(), (variants.of_sums, tile, x.dtype, dtype)
        self._run(key, -(-rows // tile[0]), x.contiguous(), result, rows, width, float(divisor))
        return result

    def softmax(self, x: Any, is_log: bool) -> Any:
        if x.dtype is _DOUBLE:
            return super().softmax(x, is_log)
        result, tile = x.new_empty(x.shape, dtype=_FLOAT), variants.row_tile(width := x.shape[-1])
        rows, key = x.numel() // width, (variants.of_softmax, tile, x.dtype)
        self._run(key, -(-rows // tile[0]), x.contiguous(), result, rows, width, int(is_log))
        return result

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, Any, Any]:
        if x.dtype is _DOUBLE:
            return super().layer_norm(x, weight, bias, eps)
        *others, width = x.shape
        result, moments = x.new_empty(x.shape), x.new_empty((2, *others, 1), dtype=_FLOAT)
        affine = [each if each is None else each.contiguous() for each in (weight, bias)]
        key = variants.of_layer_norm, width, x.dtype, _type_of(weight), _type_of(bias)
        rows = x.numel() // width
        self._run(key, rows, x.contiguous(), *affine, result, moments, rows, width, float(eps))
        return result, *moments.unbind()

    def activation(self, name: str, x: Any) -> Any:
        return _ACTIVATIONS[name](x)


def started_on(device: Any) -> TritonKernels:
    """The kernels of a GPU, once one of them has run there. Raises if Triton cannot do that."""
    gpu = torch.cuda.get_device_properties(device)
    if torch.version.hip or gpu.major < _OLDEST:
        raise RuntimeError(f"the GPU is {gpu.name}")

    def started(for_floats: variants.Methods) -> TritonKernels:
        here = functools.partial(prepare, device.index)
        kernels = TritonKernels(here, gpu.multi_processor_count, for_floats)
        kernels.product(*[torch.ones((1, 1, 8, 8), dtype=_FLOAT, device=device)] * 2)
        return kernels

    if (gpu.major, gpu.minor) in _WITH_QUICK_DOUBLES:
        # They may not be added in order, and an older Triton has no product of doubles.
        with contextlib.suppress(DetsdkError, triton.CompilationError):
            return started(variants.IN_DOUBLES)
    return started(variants.FOR_FLOATS)
