"""The BLAS and OpenMP pools under NumPy, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import threadpoolctl

from detsdk._contracts.runtime import Runtime


class NumPyRuntime(Runtime):
    """The process-wide settings of NumPy."""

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
