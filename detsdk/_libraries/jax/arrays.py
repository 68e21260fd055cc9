"""JAX's arrays: reading, saving and slicing them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from detsdk._contracts.arrays import Arrays, Saved, Unpacked
from detsdk._libraries.numpy.arrays import is_narrow_float
from detsdk._python.modules import is_loaded, loaded

if TYPE_CHECKING:
    from detsdk._contracts.steps import Digests

jax = loaded("jax")


def _is_ref(value: object) -> bool:
    return isinstance(value, getattr(jax, "Ref", ()))


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def with_x64() -> Any:
    """A context in which JAX allows 64-bit types."""
    home = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
    return home.enable_x64(True)


class JaxArrays(Arrays):
    """The arrays of JAX."""

    def unpack(self, value: Any) -> Unpacked | None:
        has_sparse = is_loaded("jax.experimental.sparse")
        if has_sparse and isinstance(value, jax.experimental.sparse.JAXSparse):
            return {"shape": value.shape, "buffers": jax.tree_util.tree_leaves(value)}
        if not isinstance(value, jax.Array):
            return None
        if _is_key(value):
            return {"key_data": jax.random.key_data(value)}
        return {"": np.asarray(value)}

    def can_save(self, value: object) -> bool:
        return isinstance(value, jax.Array) or _is_ref(value)

    def save_value(self, value: Any) -> Saved:
        if not _is_ref(value):
            return Saved()
        write = functools.partial(value.__setitem__, ...)
        return Saved.through_numpy(lambda: np.asarray(value[...]), write)

    def disposable_copy(self, value: object) -> object | None:
        # A jitted function deletes an argument that is donated to it.
        return copy.deepcopy(value) if self.can_save(value) and not _is_ref(value) else None

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array) and not _is_key(value)

    def digest_arrays(self, arrays: Sequence[Any]) -> Digests:
        from detsdk._libraries.jax import digests

        return digests.digests_of(arrays)

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        return jax.numpy.take(array, np.array(rows), axis)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        return jax.numpy.concatenate(list(arrays), axis)

    def widened(self, array: Any) -> Any:
        with with_x64():
            return array.astype("float64") if is_narrow_float(array.dtype) else array
