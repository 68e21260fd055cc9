"""ONNX Runtime's arrays: reading, saving and slicing them."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.arrays import Arrays, Saved, Unpacked
from detsdk._python.modules import loaded


class OnnxRuntimeArrays(Arrays):
    """The arrays of ONNX Runtime."""

    def unpack(self, value: Any) -> Unpacked | None:
        return {"": value.numpy()} if self.can_save(value) else None

    def can_save(self, value: object) -> bool:
        return isinstance(value, loaded("onnxruntime").OrtValue)

    def save_value(self, value: Any) -> Saved:
        return Saved.through_numpy(value.numpy, value.update_inplace)
