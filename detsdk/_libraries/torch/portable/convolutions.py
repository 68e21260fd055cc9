"""Convolutions as matrix products. oneDNN's own split their sums by the CPU's cache sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from detsdk._libraries.torch.portable.matrices import are_float32, product
from detsdk._python.modules import loaded

torch = loaded("torch")
Original = Callable[[], Any]
Sizes = Sequence[int]
#: Values in the patches of one product. It is part of the stored results.
_MOST_AT_ONCE = 1 << 21


def _channels_last(tensor: Any) -> Any:
    return tensor.movedim(1, -1)


class _Convolution:
    """One convolution, with the channels last, where a patch is a few long runs of memory."""

    def __init__(self, x: Any, weight: Any, stride: Sizes, padding: Sizes, dilation: Sizes) -> None:
        self._x, self._weight, self._kernel = x, weight, weight.shape[2:]
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._padded = [size + 2 * pad for size, pad in zip(x.shape[2:], padding)]
        self.output = [
            (size - gap * (width - 1) - 1) // step + 1
            for size, gap, width, step in zip(self._padded, dilation, self._kernel, stride)
        ]
        self._is_depthwise = weight.shape[1] != x.shape[1]
        self._taps = list(itertools.product(*map(range, self._kernel)))
        self._matrix = _channels_last(weight).reshape(len(weight), -1)

    def _chunks(self) -> Iterator[slice]:
        patch = self._x.shape[1] * (1 if self._is_depthwise else len(self._taps))
        step = max(1, _MOST_AT_ONCE // (math.prod(self.output) * patch))
        return (slice(start, start + step) for start in range(0, len(self._x), step))

    def _blank(self, images: int) -> Any:
        return self._x.new_zeros(images, *self._padded, self._x.shape[1])

    def _inside(self, padded: Any) -> Any:
        borders = (slice(pad, size - pad) for pad, size in zip(self._padding, self._padded))
        return padded[(slice(None), *borders)]

    def _windows(self, padded: Any) -> Any:
        """A view by image, output position, kernel position and channel."""
        image, *space, channel = padded.stride()
        steps = [a * b for by in (self._stride, self._dilation) for a, b in zip(space, by)]
        shape = len(padded), *self.output, *self._kernel, padded.shape[-1]
        return padded.as_strided(shape, (image, *steps, channel))

    def _patches(self, chunk: slice) -> Any:
        padded = images = _channels_last(self._x[chunk])
        if any(self._padding) or len(self._taps) > 1:
            self._inside(padded := self._blank(len(images))).copy_(images)
        return self._windows(padded)

    def _empty(self, shape: Sizes) -> Any:
        """Return a tensor in the order of memory that torch's own convolution would choose."""
        order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(len(shape))
        is_last = order and any(_is_in(order, each) for each in (self._x, self._weight))
        order = order if is_last else torch.contiguous_format
        return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=order)

    def forward(self, bias: Any) -> Any:
        result = self._empty((len(self._x), len(self._weight), *self.output))
        for chunk in self._chunks():
            patches, target = self._patches(chunk), _channels_last(result[chunk])
            if self._is_depthwise:
                rows = patches.new_zeros(target.shape)
                for tap, factors in zip(self._taps, self._matrix.t().contiguous()):
                    rows.addcmul_(_at(patches, tap), factors)
                rows = rows if bias is None else rows.add_(bias)
            else:
                rows = product(patches.reshape(-1, self._matrix.shape[1]), self._matrix.t(), bias)
            target.copy_(rows.view(target.shape))
        return result

    def input_gradient(self, gradient: Any) -> Any:
        result = self._empty(self._x.shape)
        for chunk in self._chunks():
            rows = _channels_last(gradient[chunk]).contiguous()
            windows = self._windows(padded := self._blank(len(rows)))
            if self._is_depthwise:
                for tap, factors in zip(self._taps, self._matrix.t().contiguous()):
                    _at(windows, tap).addcmul_(rows, factors)
            else:
                patches = product(rows.flatten(0, -2), self._matrix).view(windows.shape)
                for tap in self._taps:
                    _at(windows, tap).add_(_at(patches, tap))
            _channels_last(result[chunk]).copy_(self._inside(padded))
        return result

    def weight_gradient(self, gradient: Any) -> Any:
        total = None
        for chunk in self._chunks():
            patches = self._patches(chunk)
            if self._is_depthwise:
                rows = _channels_last(gradient[chunk]).contiguous()
                sums = [(rows * _at(patches, tap)).flatten(0, -2).sum(0) for tap in self._taps]
                part = torch.stack(sums, 1)
            else:
                by_channel = gradient[chunk].transpose(0, 1).flatten(1)
                part = product(by_channel, patches.reshape(-1, self._matrix.shape[1]))
            total = part if total is None else total.add_(part)
        result = self._empty(self._weight.shape)
        target = _channels_last(result)
        target.copy_(total.view(target.shape))  # type: ignore[union-attr]
        return result


def _at(windows: Any, tap: Sizes) -> Any:
    return windows[(..., *tap, slice(None))]


def _is_in(order: Any, tensor: Any) -> bool:
    """Whether torch's `suggest_memory_format`, which only an operator exposes, gives `order`."""
    like = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
    return bool(torch.ops.aten.is_strides_like_format(like, order))


def _plan(x: Any, weight: Any, *options: Any) -> _Convolution | None:
    """Return the convolution, or None for one that torch's kernel must compute or refuse."""
    *geometry, is_transposed, _, groups = options
    space = x.dim() - 2
    if is_transposed or not (are_float32(x, weight) and 1 <= space == weight.dim() - 2 <= 3):
        return None
    stride, padding, dilation = (list(each) * (space if len(each) == 1 else 1) for each in geometry)
    is_regular = (
        x.numel() * weight.numel() > 0
        and len(stride) == len(padding) == len(dilation) == space
        and min(*stride, *dilation) > 0 <= min(padding)
        and x.shape[1] == groups * weight.shape[1]
        and (groups == 1 or groups == x.shape[1] == len(weight))
    )
    plan = _Convolution(x, weight, stride, padding, dilation) if is_regular else None
    return plan if plan and min(plan.output) > 0 else None


def forward(original: Original, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    # torch.jit.trace records what happens inside this operator, with the sizes as constants.
    plan = None if torch.jit.is_tracing() else _plan(x, weight, *options)
    if plan is None or not (bias is None or (are_float32(bias) and bias.shape == weight.shape[:1])):
        return original()
    return plan.forward(bias)


def backward(original: Original, gradient: Any, x: Any, weight: Any, *rest: Any) -> Any:
    _, *options, (for_input, for_weight, for_bias) = rest
    plan = _plan(x, weight, *options) if are_float32(gradient) else None
    if plan is None or gradient.shape != (len(x), len(weight), *plan.output):
        return original()
    return (
        plan.input_gradient(gradient) if for_input else None,
        plan.weight_gradient(gradient) if for_weight else None,
        gradient.sum((0, *range(2, gradient.dim()))) if for_bias else None,
    )
