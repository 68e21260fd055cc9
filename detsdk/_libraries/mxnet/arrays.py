"""MXNet's arrays: reading, saving and slicing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array, Arrays, Saved, Unpacked
from detsdk._python.modules import loaded

mx = loaded("mxnet")


def _sparse_parts(value: Any) -> dict[str, Any]:
    names = ("indices", "data", "indptr") if value.stype == "csr" else ("indices", "data")
    return {name: getattr(value, name) for name in names}


def _bytes(value: Any) -> list[bytes]:
    parts = [value] if value.stype == "default" else _sparse_parts(value).values()
    return [part.asnumpy().tobytes() for part in parts]


def _decode_bfloat16(bits: Any) -> Any:
    return (bits.astype("uint32") << 16).view("float32").astype("float64")


def is_narrow(dtype: Any) -> bool:
    """Whether it is a float type with less precision than float64."""
    return np.dtype(dtype).name in ("float16", "float32")


class MXNetArrays(Arrays):
    """The arrays of MXNet."""

    def unpack(self, value: Any) -> Unpacked | None:
        if not self.can_save(value):
            return None
        if value.stype != "default":
            return {"shape": value.shape, **_sparse_parts(value)}
        array = value.asnumpy()
        if array.dtype.names == ("bfloat16",):
            return Array("bfloat16", array.view("uint16"), _decode_bfloat16)
        return {"": array}

    def can_save(self, value: object) -> bool:
        return isinstance(value, mx.nd.NDArray)

    def save_value(self, value: Any) -> Saved:
        with mx.autograd.pause():
            kept = value.copy()

        def restore() -> bool:
            changed = _bytes(value) != _bytes(kept)
            if changed:
                with mx.autograd.pause():
                    kept.copyto(value)
            return changed

        return Saved(restore, [value.grad] if value.stype == "default" else [])

    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.nd.NDArray) and value.stype == "default"

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        make = mx.np.array if isinstance(array, mx.np.ndarray) else mx.nd.array
        return make(array.asnumpy().take(rows, axis), ctx=array.context, dtype=array.dtype)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        if isinstance(arrays[0], mx.np.ndarray):
            return mx.np.concatenate(list(arrays), axis)
        return mx.nd.concat(*arrays, dim=axis)

    def widened(self, array: Any) -> Any:
        return array.astype("float64") if is_narrow(array.dtype) else array
