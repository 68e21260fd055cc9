"""torch's tensors as bytes, and saving them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from detsdk._contracts.arrays import Array, Arrays, Memory, Saved, Unpacked
from detsdk._contracts.steps import Digests
from detsdk._libraries.torch import memory
from detsdk._python.modules import loaded

torch = loaded("torch")
_IN_NUMPY = ("float16", "float32", "float64", "complex64", "complex128")
_SAME_WIDTH_INTEGER = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


def _dense(tensor: Any) -> Unpacked:
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    dtype = tensor.dtype
    name = str(dtype).removeprefix("torch.")
    try:
        if name in _IN_NUMPY or not (dtype.is_floating_point or dtype.is_complex):
            return Array(name, tensor.numpy())
        if dtype.is_complex:
            return {"parts": torch.view_as_real(tensor)}
        bits = tensor.view(getattr(torch, _SAME_WIDTH_INTEGER[tensor.element_size()])).numpy()
    except RuntimeError as error:  # a subclass that has no storage, such as DTensor
        raise TypeError(str(error)) from error
    return Array(name, bits, lambda part: torch.tensor(part).view(dtype).double().numpy())


def numpy_view(tensor: Any) -> Any:
    """A view of a dense CPU tensor with elements. `numpy()` would forbid resizing it."""
    np = loaded("numpy")
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": np.dtype(str(tensor.dtype).removeprefix("torch.")).str,
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.element_size() for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def _as_integers(tensor: Any) -> Any:
    """A view that autograd and inference mode do not watch. Wide integers compare faster."""
    width = tensor.element_size()
    if tensor.is_contiguous():
        shape, strides, run = [], [], tensor.numel() * width
    else:
        # A broadcast dimension holds one element, and torch refuses to write it twice.
        shape = [
            size if step else min(size, 1) for size, step in zip(tensor.shape, tensor.stride())
        ]
        strides, run = [step * width for step in tensor.stride()], width
    start = tensor.storage_offset() * width
    word = math.gcd(8, run, start, tensor.data_ptr())
    dtype = getattr(torch, _SAME_WIDTH_INTEGER[word])
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(
        tensor.untyped_storage(),
        start // word,
        (*shape, run // word),
        (*(step // word for step in strides), 1),
    )


def _save_memory(value: Any) -> Callable[[], bool]:
    alias = value.data
    memory = _as_integers(alias)
    kept = memory.clone()

    def restore() -> bool:
        is_moved, is_written = _place(value) != _place(alias), _differ(memory, kept)
        if is_moved:
            value.data = alias
        if is_written:
            memory.copy_(kept)
        return is_moved or is_written

    return restore


def _differ(first: Any, second: Any) -> bool:
    if first.is_cpu and first.numel():  # NumPy's loop is vectorised, and torch's is not
        return bool((numpy_view(first) != numpy_view(second)).any())
    return not first.equal(second)


def _place(tensor: Any) -> object:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _save_by_version(value: Any) -> Callable[[], bool]:
    kept, version = value.detach().clone(), value._version

    def restore() -> bool:
        nonlocal version
        if value._version == version:
            return False
        with torch.no_grad():
            value.copy_(kept)
        version = value._version
        return True

    return restore


def is_narrow(dtype: Any) -> bool:
    """Whether it is a float type with less precision than float64."""
    return bool(dtype == torch.complex64 or (dtype.is_floating_point and dtype != torch.float64))


def widen(value: Any) -> Any:
    """A tensor or a dtype in float64 if it is narrower, and any other value as it is."""
    if isinstance(value, torch.dtype):
        return torch.promote_types(value, torch.float64) if is_narrow(value) else value
    is_widened = torch.is_tensor(value) and is_narrow(value.dtype)
    return value.to(widen(value.dtype)) if is_widened else value


class TorchArrays(Arrays):
    """The arrays of PyTorch."""

    digests_steps_by_memory = True

    def unpack(self, value: Any) -> Unpacked | None:
        if isinstance(value, (torch.dtype, torch.device)):
            return {"name": str(value)}
        if not isinstance(value, torch.Tensor):
            return None
        tensor = value.detach()
        if tensor.is_meta:
            raise TypeError("a tensor on the meta device holds no values")
        if tensor.is_nested:
            return {"items": list(tensor.unbind())}
        if tensor.is_quantized:
            return {"integers": tensor.int_repr(), "values": tensor.dequantize()}
        if tensor.is_mkldnn:
            return _dense(tensor.to_dense())
        if tensor.layout != torch.strided:
            entries = (tensor if tensor.is_sparse else tensor.to_sparse_coo()).coalesce()
            parts = {"indices": entries.indices(), "values": entries.values()}
            return {"layout": str(tensor.layout), "shape": tuple(tensor.shape), **parts}
        return _dense(tensor)

    def is_on_gpu(self, value: Any) -> bool:
        return torch.is_tensor(value) and bool(value.is_cuda)

    def can_save(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def save_value(self, value: Any) -> Saved:
        is_plain = value.layout == torch.strided and not (value.is_nested or value.is_meta)
        restore_values = _save_memory(value) if is_plain else _save_by_version(value)
        was_leaf, required_grad = value.is_leaf, value.requires_grad
        has_grad = was_leaf or value.retains_grad
        grad = value.grad if has_grad else None
        attributes = dict(vars(value))

        def restore() -> bool:
            changed = restore_values()
            now = vars(value)
            for name in now.keys() | attributes.keys():
                if now.get(name, now) is not attributes.get(name, now):
                    changed |= not name.startswith("_dynamo")  # the compiler marks what it has seen
                    now.update({name: attributes[name]}) if name in attributes else now.pop(name)
            if was_leaf:
                if not value.is_leaf:
                    value.detach_()
                if value.requires_grad != required_grad:
                    value.requires_grad_(required_grad)
            if has_grad and value.grad is not grad:
                value.grad = grad
            return changed

        return Saved(restore, [grad, *attributes.values()])

    def is_array(self, value: Any) -> bool:
        return torch.is_tensor(value) and value.layout == torch.strided and not value.is_nested

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        taken = array.detach().index_select(axis, torch.tensor(rows, device=array.device))
        is_channels_last = array.is_contiguous(memory_format=torch.channels_last)
        if array.dim() == 4 and is_channels_last and not array.is_contiguous():
            taken = taken.contiguous(memory_format=torch.channels_last)
        return taken.requires_grad_(array.requires_grad)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        return torch.cat(list(arrays), axis).contiguous()

    def widened(self, array: Any) -> Any:
        if not is_narrow(array.dtype):
            return array
        return widen(array.detach()).requires_grad_(array.requires_grad)

    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        is_dense = memory.is_dense(value)
        return memory.memory_of(value, may_recall=may_recall) if is_dense else None

    def digest_arrays(self, arrays: Sequence[Any]) -> Digests:
        from detsdk._libraries.torch import readings

        with readings.unobserved():
            readings.finish([reading := readings.Reading(arrays)])
        return Digests((), reading.digests, reading.is_on_device)

    def as_indexable(self, value: Any) -> Any:
        return memory.as_indexable(value) if memory.is_dense(value) else None
