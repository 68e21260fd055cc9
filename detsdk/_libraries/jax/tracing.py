"""JAX, whose values are seen where they enter and leave a jitted function."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.tracing import Tracing


class JaxTracing(Tracing):
    """What a trace sees of JAX."""

    def compiled_name(self, callee: Any) -> str | None:
        kind = type(callee)
        is_compiled = kind.__name__ in ("PjitFunction", "PmapFunction", "Compiled")
        if not (is_compiled and kind.__module__.startswith("jax")):
            return None
        is_jaxs_own = str(getattr(callee, "__module__", "")).startswith("jax.")
        return None if is_jaxs_own else f"jax.jit({getattr(callee, '__name__', '')})"
