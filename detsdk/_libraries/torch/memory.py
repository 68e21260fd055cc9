"""A tensor's bytes, read by address: `numpy()` would forbid the program to resize it."""

from __future__ import annotations

import ctypes
import functools
import weakref
from typing import Any

from xxhash import xxh3_128_hexdigest

from detsdk._contracts.arrays import Memory
from detsdk._python.modules import loaded

torch = loaded("torch")
_WORTH_RECALLING = 1 << 16  # bytes

#: The digests of each storage's large views, until a traced operation writes to it.
_known: weakref.WeakKeyDictionary[Any, dict[object, str]] = weakref.WeakKeyDictionary()


def is_dense(value: Any) -> bool:
    """Whether it is a plain tensor with a storage of its values."""
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized)
    )


def _fills_a_block(tensor: Any) -> bool:
    """Whether its elements leave no gaps in memory, as a transposed tensor's do."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def _bytes_of(tensor: Any) -> Any:
    """Its bytes in the order of memory, so that a weight and its transpose share a digest."""
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if not (tensor.is_contiguous() or _fills_a_block(tensor)):
        tensor = tensor.detach().contiguous()
    return contiguous_bytes(tensor)


def contiguous_bytes(tensor: Any) -> Any:
    """The bytes of a tensor that fills a block of main memory."""
    if not (size := tensor.numel() * tensor.element_size()):
        return b""
    if not (address := tensor.data_ptr()):
        raise TypeError("its memory has been freed")
    data = _buffer_type(size).from_address(address)
    data.owner = tensor
    return data


@functools.lru_cache(maxsize=1024)
def _buffer_type(size: int) -> Any:
    """The ctypes type of that size, which ctypes forgets and is slow to make again."""
    return ctypes.c_char * size


@functools.cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def memory_of(tensor: Any, *, may_recall: bool) -> Memory:
    """A dense tensor's memory. With `may_recall`, a large one's digest is cached."""
    storage, size = tensor.untyped_storage(), tensor.numel() * tensor.element_size()
    is_shared = tensor.is_cpu and storage.is_shared()
    digest = data = known = view = None
    # NumPy's alias makes a storage fixed in size, and can write to it unseen.
    if may_recall and size >= _WORTH_RECALLING and storage.resizable() and not is_shared:
        version = None if tensor.is_inference() else tensor._version
        layout = tensor.is_contiguous() or _fills_a_block(tensor) or (tensor.shape, tensor.stride())
        known, view = _known.setdefault(storage, {}), (tensor.data_ptr(), size, layout, version)
        digest = known.get(view)
    if digest is None:
        digest = xxh3_128_hexdigest(data := _bytes_of(tensor))
        if known is not None:
            known[view] = digest
    dtype, is_whole = _name_of(tensor.dtype), size == storage.nbytes()
    return Memory(digest, dtype, tuple(tensor.shape), storage.data_ptr(), is_whole, is_shared, data)


def forget(value: Any) -> None:
    """Drop the cached digests of a tensor that is being written."""
    if is_dense(value):
        _known.pop(value.untyped_storage(), None)


def forget_all() -> None:
    """Drop every cached digest."""
    _known.clear()


def as_indexable(tensor: Any) -> Any:
    """A NumPy array over a dense tensor's storage, or None if there can be none."""
    np, dtype = loaded("numpy"), _name_of(tensor.dtype)
    if not (tensor.is_cpu and tensor.numel() and hasattr(np, dtype)) or tensor.is_complex():
        return None
    storage, width = tensor.untyped_storage(), tensor.element_size()
    if storage.is_shared() or not storage.data_ptr():
        return None
    whole: Any = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    root = np.frombuffer(whole, "uint8")
    strides = [stride * width for stride in tensor.stride()]
    return np.ndarray(tuple(tensor.shape), dtype, root, tensor.storage_offset() * width, strides)
