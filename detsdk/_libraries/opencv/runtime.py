"""OpenCV's settings, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._python.modules import loaded

cv2 = loaded("cv2")


class OpenCVRuntime(Runtime):
    """The process-wide settings of OpenCV."""

    @contextmanager
    def with_threads(self, count: int) -> Iterator[None]:
        before = cv2.getNumThreads()
        cv2.setNumThreads(count)
        try:
            yield
        finally:
            cv2.setNumThreads(before)

    def settings(self) -> dict[str, Any]:
        return {"threads": cv2.getNumThreads()}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        if "threads" in settings:
            cv2.setNumThreads(settings["threads"])
