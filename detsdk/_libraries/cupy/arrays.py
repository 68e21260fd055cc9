"""CuPy's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detsdk._contracts.arrays import Array, Arrays, Saved
from detsdk._python.modules import LazyModule

cupy = LazyModule("cupy")


class CupyArrays(Arrays):
    """The arrays of CuPy, which are read through a copy in main memory."""

    def unpack(self, value: Any) -> Array | None:
        return Array(value.dtype.name, value.get()) if self.is_array(value) else None

    def is_array(self, value: Any) -> bool:
        return isinstance(value, cupy.ndarray)

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        return array.take(cupy.asarray(list(rows), "int64"), axis)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        return cupy.concatenate(list(arrays), axis)

    def widened(self, array: Any) -> Any:
        return array.astype("float64") if array.dtype.kind == "f" else array

    def save_value(self, value: Any) -> Saved:
        return Saved.through_numpy(value.get, lambda kept: cupy.copyto(value, cupy.asarray(kept)))
