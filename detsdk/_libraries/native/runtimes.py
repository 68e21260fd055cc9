"""The BLAS and OpenMP libraries that are loaded."""

from __future__ import annotations

from typing import Any


def pools() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def symbols(pool: Any) -> Any:
    import ctypes

    return ctypes.CDLL(pool.filepath)
