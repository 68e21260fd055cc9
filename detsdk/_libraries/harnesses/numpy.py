"""NumPy, and the BLAS and OpenMP pools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import threadpoolctl

from detsdk._contracts.harness import Harness

_ALIGNMENT = 64


def is_narrow_float(dtype: Any) -> bool:
    return "float" in dtype.name and dtype.itemsize < 8


class NumPy(Harness):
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

    def with_threads(self, count: int) -> AbstractContextManager[object]:
        limits: AbstractContextManager[object] = threadpoolctl.threadpool_limits(count)
        return limits

    def settings(self) -> dict[str, Any]:
        pools = threadpoolctl.ThreadpoolController().lib_controllers
        return {"threads": {pool.filepath: pool.get_num_threads() for pool in pools}}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        for pool in threadpoolctl.ThreadpoolController().lib_controllers:
            if count := settings.get("threads", {}).get(pool.filepath):
                pool.set_num_threads(count)


HARNESS = NumPy()
