"""NumPy's arrays: reading, saving and slicing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xxhash import xxh3_128_hexdigest

from detsdk._contracts.arrays import Array, Arrays, Memory, Saved, Unpacked
from detsdk._python.modules import loaded

np = loaded("numpy")
_ALIGNMENT = 64


def _same_bytes(ours: Any, theirs: Any) -> bool:
    flags = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
    chunks = np.nditer([ours, theirs], flags, buffersize=1 << 15)
    return all(a.tobytes() == b.tobytes() for a, b in chunks)


def is_narrow_float(dtype: Any) -> bool:
    """Whether it is a float type with less precision than float64."""
    return "float" in dtype.name and dtype.itemsize < 8


def memory_of(value: Any) -> Memory | None:
    """A plain array's memory. None for a subclass, or for an array of objects or of fields."""
    if type(value) not in (np.ndarray, np.memmap):
        return None
    dtype, root = value.dtype, value
    if dtype.hasobject or dtype.names:
        return None
    while isinstance(root.base, np.ndarray):
        root = root.base
    flat = np.ascontiguousarray(value).reshape(-1)
    if dtype.char in "gG":  # x87 pads with whatever was in memory
        flat = np.array([repr(each) for each in flat])
    data = flat.view("uint8") if flat.nbytes else b""
    owner = type(root.base)
    is_shared = owner.__name__ in ("mmap", "memoryview") or "sharedctypes" in owner.__module__
    address, is_whole = root.__array_interface__["data"][0], value.nbytes == root.nbytes
    digest = xxh3_128_hexdigest(data)
    return Memory(digest, dtype.name, value.shape, address, is_whole, is_shared, data)


class NumPyArrays(Arrays):
    """The arrays of NumPy."""

    def unpack(self, value: Any) -> Unpacked | None:
        if not isinstance(value, (np.ndarray, np.generic)):
            return None
        if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
            # What lies under the mask is not part of the result.
            hidden = np.zeros((), value.dtype)
            return {"data": value.filled(hidden), "mask": np.ma.getmaskarray(value)}
        array = np.asarray(value)
        if array.dtype.names:  # the padding between fields is never initialised
            return {name: array[name] for name in array.dtype.names}
        if array.dtype.hasobject:  # its bytes are addresses
            return {"shape": array.shape, "flat": list(array.flat)}
        if array.dtype.type.__module__.startswith("ml_dtypes") and "float" in array.dtype.name:
            return Array(array.dtype.name, array, lambda part: part.astype("float64"))
        return Array(str(array.dtype), array)

    def can_save(self, value: object) -> bool:
        return isinstance(value, (np.ndarray, np.generic))

    def save_value(self, value: Any) -> Saved:
        if not isinstance(value, np.ndarray) or not value.flags.writeable:
            return Saved()
        if isinstance(value, np.memmap) and value.filename:
            raise TypeError("it may not fit in memory; open it with mode 'r'")
        view = np.ndarray.view(value, np.ndarray)
        if view.dtype.names and not view.dtype.hasobject:  # a copy would skip the padding
            view = view.view(f"V{view.itemsize}")
        kept = view.copy("K")

        def restore() -> bool:
            is_reshaped, is_written = value.shape != view.shape, not _same_bytes(view, kept)
            if is_reshaped:
                value.shape = view.shape
            if is_written:
                view[...] = kept
            return bool(is_reshaped or is_written)

        # A subclass keeps the rest, such as a mask, in attributes.
        objects = kept.flat if kept.dtype.hasobject else ()
        return Saved(restore, [getattr(value, "__dict__", None), *objects])

    def is_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        return array.take(rows, axis)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        whole = np.concatenate(arrays, axis)
        if whole.dtype.kind not in "fc":
            return whole
        # Some kernels treat the values before the first aligned address apart.
        memory = np.empty(whole.nbytes + _ALIGNMENT, np.uint8)
        aligned = np.ndarray(whole.shape, whole.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
        aligned[...] = whole
        return aligned

    def widened(self, array: Any) -> Any:
        if array.dtype == np.complex64:
            return array.astype(np.complex128)
        return array.astype(np.float64) if is_narrow_float(array.dtype) else array

    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        return memory_of(value)

    def as_indexable(self, value: Any) -> Any:
        return value if type(value) in (np.ndarray, np.memmap) else None
