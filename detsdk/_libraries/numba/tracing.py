"""numba, whose values are seen where they enter and leave a jitted function."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.tracing import Tracing


class NumbaTracing(Tracing):
    """What a trace sees of numba."""

    def compiled_name(self, callee: Any) -> str | None:
        kind = type(callee)
        is_compiled = kind.__module__.startswith("numba.") and kind.__name__.endswith("Dispatcher")
        return f"numba.jit({callee.__name__})" if is_compiled else None
