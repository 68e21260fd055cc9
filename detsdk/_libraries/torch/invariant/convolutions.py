"""Convolutions, as matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.kernels.composed import wide_type
from detsdk._libraries.torch.invariant.tensors import Operation, are_alike
from detsdk._python.modules import loaded

torch = loaded("torch")
#: How many values of patches are laid out at once.
_BLOCK = 1 << 22


class _Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    padding: int
    dilation: int
    output_padding: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.padding - self.reach) // self.stride + 1

    @property
    def spread(self) -> int:
        """The length of a transposed convolution's result, before its padding is cut off."""
        return (self.size - 1) * self.stride + self.reach + self.output_padding


def convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *_: bool,  # `_convolution` also has cuDNN's flags
) -> Any:
    """`aten.convolution`."""
    count = x.dim() - 2
    options = [
        [*e] * count if len(e) == 1 else e for e in (stride, padding, dilation, output_padding)
    ]
    if not are_alike(x, weight, bias) or {weight.dim() - 2, *map(len, options)} != {count}:
        return NotImplemented
    axes = [_Axis(*each) for each in zip(x.shape[2:], weight.shape[2:], *options)]
    if groups < 1 or len(weight) % groups or min(*options[0], *options[2]) < 1 or min(padding) < 0:
        return NotImplemented
    channels = len(weight), weight.shape[1] * groups
    inputs, outputs = channels if transposed else channels[::-1]
    sizes = [each.spread - 2 * each.padding if transposed else each.outputs for each in axes]
    if x.shape[1] != inputs or min(sizes) < 1 or not (bias is None or bias.shape == (outputs,)):
        return NotImplemented
    result = (_scattered if transposed else _gathered)(x, weight, axes, groups)
    result = result.reshape(len(x), outputs, *sizes)
    if bias is not None:
        result += bias.view(-1, *[1] * count)
    return result.to(x.dtype).contiguous(memory_format=_memory_format(x, weight))


def _memory_format(*tensors: Any) -> Any:
    """Channels last if an argument is, as torch does. A model may count on it in a `view`."""
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensors[0].dim())
    is_last = last and any(
        each.is_contiguous(memory_format=last) and not each.is_contiguous() for each in tensors
    )
    return last if is_last else torch.contiguous_format


def _gathered(x: Any, weight: Any, axes: list[_Axis], groups: int) -> Any:
    count, kernels = len(axes), kernels_for(x)
    if any(each.padding for each in axes):
        x = torch.constant_pad_nd(x, [each.padding for each in axes[::-1] for _ in "ab"])
    for number, axis in enumerate(axes, 2):
        x = x.unfold(number, axis.reach, axis.stride)[..., :: axis.dilation]
    patches = x.permute(0, 1, *range(2 + count, 2 + 2 * count), *range(2, 2 + count))
    filters = weight.reshape(1, groups, len(weight) // groups, -1)

    def filtered(part: Any) -> Any:
        columns = part.reshape(len(part), groups, filters.shape[3], -1)
        return kernels.filtered(filters.expand(len(part), -1, -1, -1), columns)

    def joined(parts: list[Any], axis: int) -> Any:
        return parts[0] if len(parts) == 1 else torch.cat(parts, axis)

    each_row = patches[0].numel()
    lines = max(1, _BLOCK * axes[0].outputs // each_row)
    blocks = patches.split(max(1, _BLOCK // each_row))
    return joined([joined([*map(filtered, e.split(lines, 2 + count))], 3) for e in blocks], 0)


def _scattered(x: Any, weight: Any, axes: list[_Axis], groups: int) -> Any:
    """Each tap's product is added to its places, one tap after the other."""
    kernels, channels = kernels_for(x), weight.shape[1] * groups
    spreads = [each.spread for each in axes]
    result = x.new_zeros((len(x), channels, *spreads), dtype=wide_type(x.dtype))
    columns = x.reshape(len(x), groups, -1, math.prod(x.shape[2:]))
    for taps in itertools.product(*(range(each.taps) for each in axes)):
        filters = weight[(..., *taps)].reshape(groups, -1, weight.shape[1]).mT
        product = kernels.filtered(filters.expand(len(x), -1, -1, -1), columns)
        places = (
            slice(tap * a.dilation, tap * a.dilation + (a.size - 1) * a.stride + 1, a.stride)
            for tap, a in zip(taps, axes)
        )
        result[(..., *places)].add_(product.view(len(x), channels, *x.shape[2:]))
    return result[(..., *(slice(each.padding, each.spread - each.padding) for each in axes))]


OPERATIONS: dict[str, Operation] = {"convolution": convolution, "_convolution": convolution}
