"""The ways to run a function of JAX's in a script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.scripts import AS_IT_IS, PICKLED, WIDENED, Scripts, Source, Way
from detsdk._python.modules import loaded

jax = loaded("jax")
_IMPORTS = ("import jax",)
_RETURN = "return [np.asarray(y) for y in {}(**arrays)]"


class JaxScripts(Scripts):
    """JAX in a script."""

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form != PICKLED:
            return
        plain = _RETURN.format("model")
        yield from (Way(name, "JAX", plain, _IMPORTS) for name in (AS_IT_IS, "its own jit"))
        yield Way("jax.jit", "JAX, with jit", _RETURN.format("jax.jit(model)"), _IMPORTS)
        yield Way("no jit", "JAX, without jit", f"with jax.disable_jit():\n    {plain}", _IMPORTS)
        yield Way("float64", "JAX, float64", WIDENED + plain, _IMPORTS, {"JAX_ENABLE_X64": "1"})

    def conversion(self, value: Any) -> Source | None:
        is_own = self.library.arrays.is_array(value)
        return Source("jax.numpy.asarray({})", _IMPORTS) if is_own else None
