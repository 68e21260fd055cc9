"""Tensors as NumPy floats, and the rounding of the operation that made them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from detsdk._contracts import rounding
from detsdk._contracts.rounding import NOISE, SAMPLE, Rounding
from detsdk._python.modules import loaded

torch = loaded("torch")
#: These round several times on the way.
_COMPOSITE = re.compile("attention|transformer|rnn|lstm|gru")
#: A dynamically quantized layer gives its input seven bits, so that sums cannot overflow.
_DYNAMIC_LEVELS = 127
#: For packed weights that cannot be read.
_UNKNOWN_INT8 = 0.02


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def is_dense(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return bool(is_plain and tensor.layout == torch.strided and not tensor.is_nested)


def key_of(tensor: Any) -> Hashable:
    """What a tensor shares with its views."""
    return "torch", tensor.untyped_storage().data_ptr() if is_dense(tensor) else id(tensor)


def floats_of(tensor: Any) -> Any:
    """Its values, or None if they are no floats."""
    if not is_dense(tensor) or not (tensor.is_quantized or tensor.is_floating_point()):
        return None
    tensor = (tensor.dequantize() if tensor.is_quantized else tensor.detach()).cpu()
    return (tensor if tensor.dtype == torch.float64 else tensor.float()).resolve_neg().numpy()


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def rounding_of(name: str, output: Any, values: Any, args: Sequence[Any], weights: Any) -> Rounding:
    """What an operation may add. `weights` are the arguments that this run has not computed."""
    found = rounding.of_floats(_dtype(output))
    source = next(tensors_in(args), None)
    if values is not None and output.is_quantized and output.qscheme() == torch.per_tensor_affine:
        limits, scale, zero = torch.iinfo(output.dtype), output.q_scale(), output.q_zero_point()
        bounds = (limits.min - zero) * scale, (limits.max - zero) * scale
        is_quantizer = "quantize_per" in name
        found = rounding.of_quantized(
            values, scale, bounds, floats_of(source) if is_quantizer else None
        )
    elif values is not None and "fake_quant" in name:
        found = found.quantizing(values, 255)
    if _COMPOSITE.search(name):
        found = found.plus(found.precision, 2 * found.own)
    packed = [each for each in _flat(args) if isinstance(each, torch.ScriptObject)]
    if packed and "fp16" in name:
        return found.plus("float16", 2 * NOISE["float16"])
    for each in packed:
        if each._has_method("unpack") and (weight := each.unpack()) is not None:
            weights = [*weights, next(tensors_in([weight]))]
        else:
            found = found.plus("int8", _UNKNOWN_INT8)
    if packed and source is not None and source.is_floating_point():
        found = found.quantizing(floats_of(source), _DYNAMIC_LEVELS)
    return found.with_weights(filter(None, map(_as_weight, weights)))


def _flat(args: Sequence[Any]) -> Iterator[Any]:
    for each in args:
        yield from each if isinstance(each, (list, tuple)) else [each]


def _as_weight(tensor: Any) -> tuple[str, Any] | None:
    if not is_dense(tensor) or not tensor.numel():
        return None
    if tensor.is_quantized:
        integers = tensor.int_repr().reshape(-1)
        sample = integers[:: len(integers) // SAMPLE | 1].cpu().double().numpy()
        return "int8", sample - sample.mean() * (tensor.dtype == torch.quint8)
    if not rounding.is_coarse(_dtype(tensor)) or tensor.dtype == torch.uint8:  # that is an image
        return None
    flat = tensor.detach().reshape(-1)
    return _dtype(tensor), flat[:: len(flat) // SAMPLE | 1].cpu().double().numpy()
