"""JAX's settings, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._python.modules import loaded

jax = loaded("jax")
_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_threefry_partitionable")


class JaxRuntime(Runtime):
    """The process-wide settings of JAX."""

    def settings(self) -> dict[str, Any]:
        return {name: getattr(jax.config, name) for name in _OPTIONS}

    def variables(self) -> dict[str, str]:
        # Before the arrays are unpickled, or they would be narrowed.
        return {"JAX_ENABLE_X64": str(int(jax.config.jax_enable_x64))}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
