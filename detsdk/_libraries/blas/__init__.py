"""The BLAS and OpenMP libraries that are loaded."""

from __future__ import annotations

from typing import Any


def pools() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def describe_pools() -> list[dict[str, Any]]:
    return [
        {
            "name": pool.internal_api,
            "version": pool.version,
            "kernel": getattr(pool, "architecture", None),
            "threads": pool.get_num_threads(),
        }
        for pool in pools()
    ]


def symbols(pool: Any) -> Any:
    import ctypes

    return ctypes.CDLL(pool.filepath)
