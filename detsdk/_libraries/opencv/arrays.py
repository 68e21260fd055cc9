"""OpenCV's arrays: reading, saving and slicing them."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.arrays import Arrays, Saved, Unpacked
from detsdk._python.modules import loaded


class OpenCVArrays(Arrays):
    """The arrays of OpenCV."""

    def unpack(self, value: Any) -> Unpacked | None:
        return {"": value.get()} if self.can_save(value) else None

    def can_save(self, value: object) -> bool:
        return isinstance(value, loaded("cv2").UMat)

    def save_value(self, value: Any) -> Saved:
        return Saved.through_numpy(value.get, lambda kept: loaded("cv2").copyTo(kept, None, value))
