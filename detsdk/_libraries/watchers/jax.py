"""JAX, whose values are seen where they enter and leave a jitted function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detsdk._contracts.watching import Watcher
from detsdk._python.modules import loaded


class Jax(Watcher):
    def weights_of(self, value: Any) -> Mapping[str, Any] | None:
        """Flax, Equinox and their like register their models as trees."""
        jax = loaded("jax")
        if jax.tree_util.all_leaves([value]):
            return None
        leaves = jax.tree_util.tree_leaves_with_path(value)
        return {jax.tree_util.keystr(path).lstrip("."): leaf for path, leaf in leaves}

    def compiled_name(self, callee: Any) -> str | None:
        kind = type(callee)
        is_compiled = kind.__name__ in ("PjitFunction", "PmapFunction", "Compiled")
        if not (is_compiled and kind.__module__.startswith("jax")):
            return None
        is_jaxs_own = str(getattr(callee, "__module__", "")).startswith("jax.")
        return None if is_jaxs_own else f"jax.jit({getattr(callee, '__name__', '')})"


WATCHER = Jax()
