"""Running JAX's models in other ways."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from detsdk._contracts.model import BackendPair, CheckSkippedError, Function, Model, Signature, Work
from detsdk._libraries.jax.arrays import with_x64
from detsdk._python.modules import is_loaded, is_user_file, loaded
from detsdk._python.object_graph import names_in
from detsdk._python.wrappers import within

jax = loaded("jax")


def _is_array(value: Any) -> bool:
    return type(value).__module__.startswith("jax") and isinstance(value, jax.Array)


def _is_or_makes_key(value: Any) -> bool:
    if type(value) is FunctionType:
        names = set(names_in(value.__code__)) if is_user_file(value.__code__.co_filename) else set()
        return "PRNGKey" in names or {"random", "key"} <= names
    is_old_key = _is_array(value) and (value.dtype, value.shape[-1:]) == (np.uint32, (2,))
    return is_old_key or (_is_array(value) and value.dtype.name.startswith("key"))


def _jitted(work: Work) -> Function:
    """Return the function under `jax.jit`, which traces its arrays and no other arguments."""

    def run(*args: Any, **kwargs: Any) -> Any:
        # Keras's predict() assigns its variables anew, if only with the same values.
        kind = loaded("keras").layers.Layer if is_loaded("keras") else ()
        layers = [each for each in work.objects if issubclass(type(each), kind)]
        if layers and work.fn is not layers[0]:
            raise CheckSkippedError("A Keras model is jitted only if it is passed itself.")
        if work.changes_its_model():
            raise CheckSkippedError("It changes its model, which jit would leave holding tracers.")
        flat, shape = jax.tree_util.tree_flatten((args, kwargs))
        traced = {n: x for n, x in enumerate(flat) if isinstance(x, (jax.Array, np.ndarray))}

        def call(arrays: dict[int, Any]) -> Any:
            args, kwargs = shape.unflatten([arrays.get(n, x) for n, x in enumerate(flat)])
            return work.fn(*args, **kwargs)

        return jax.jit(call)(traced)

    return run


class JaxModel(Model):
    """The models of JAX."""

    def signature(self, fn: Function) -> Signature | None:
        return Signature() if type(fn).__name__ == "PjitFunction" else None

    def as_input(self, model: Any, array: Any, dtype: str) -> Any:
        if array.dtype.hasobject:
            return array
        return jax.numpy.asarray(array, jax.dtypes.canonicalize_dtype(jax.numpy.dtype(dtype)))

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        is_lowered = jax.config.jax_default_matmul_precision not in ("highest", "float32")
        yield from ["tf32"] if is_lowered and jax.default_backend() == "gpu" else []
        sizes: Counter[str] = Counter()  # weights are plain arrays, and outweigh the rest
        for array in filter(_is_array, objects):
            sizes[array.dtype.name] += array.size if "float" in array.dtype.name else 0
        yield from (name for name, size in sizes.most_common(1) if size)

    def in_float64(self, work: Work, fn: Function) -> Function:
        if any(map(_is_or_makes_key, work.objects)):
            raise CheckSkippedError("It draws from a key, which gives other numbers in float64.")
        return within(with_x64, fn)

    def backends(self, work: Work) -> Iterator[BackendPair]:
        plain = within(jax.disable_jit, work.fn)
        is_jitted = [type(each).__name__ == "PjitFunction" for each in (work.fn, *work.objects)]
        yield BackendPair(("its own jit", "no jit"), work.fn, plain, lambda: any(is_jitted))
        if not is_jitted[0]:
            yield BackendPair(("jax.jit", "no jit"), _jitted(work), plain, lambda: True)
