"""OpenCV's settings, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._python.modules import loaded
from detsdk._python.wrappers import temporarily

cv2 = loaded("cv2")


class OpenCVRuntime(Runtime):
    """The process-wide settings of OpenCV."""

    def with_threads(self, count: int) -> AbstractContextManager[None]:
        return temporarily(cv2.getNumThreads, cv2.setNumThreads, count)

    def settings(self) -> dict[str, Any]:
        return {"threads": cv2.getNumThreads()}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        if "threads" in settings:
            cv2.setNumThreads(settings["threads"])
