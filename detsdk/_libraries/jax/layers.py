"""Watching JAX's functions: each primitive, named for the module or function that runs it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from detsdk._contracts import rounding
from detsdk._contracts.layers import Computed, Keys, LayerCall, Layers, Watcher
from detsdk._python.modules import is_detsdk_file, is_user_file, loaded
from detsdk._python.wrappers import around, patched

jax = loaded("jax")
_MODULE_PACKAGES = ("flax", "equinox", "haiku")


def _is_module(value: Any) -> bool:
    bases = type(value).__mro__
    return any(e.__name__ == "Module" and e.__module__.startswith(_MODULE_PACKAGES) for e in bases)


def _part_name(outer: Any, inner: Any) -> str:
    """The attribute, or the item of an attribute, under which a module holds another."""
    for name, part in vars(outer).items():
        if part is inner:
            return str(name)
        if isinstance(part, (list, tuple)) or _is_module(part):
            items = part if isinstance(part, (list, tuple)) else vars(part).values()
            for number, item in enumerate(items):
                if item is inner:
                    keys = range(len(part)) if isinstance(part, (list, tuple)) else list(vars(part))
                    return f"{name}.{keys[number]}"
    return type(inner).__name__


def _names(primitive: str) -> tuple[str, str, str | None]:
    modules, function = list[Any](), None
    frame: Any = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        is_method = code.co_name == "__call__" or code.co_varnames[:1] == ("self",)
        if is_method and code.co_argcount and not is_detsdk_file(code.co_filename):
            owner = frame.f_locals.get(code.co_varnames[0])
            if _is_module(owner) and not any(owner is each for each in modules):
                modules.insert(0, owner)
        if function is None and is_user_file(code.co_filename):
            function = f"{code.co_name}, line {frame.f_lineno}"
        frame = frame.f_back
    if not modules:
        return f"{primitive} in {function}" if function else primitive, "", None
    if (scope := getattr(modules[-1], "scope", None)) is not None:  # Flax's linen keeps the path
        path = ".".join(scope.path)
    else:
        path = ".".join(map(_part_name, modules, modules[1:]))
    kind = type(modules[-1])
    is_library = kind.__module__.startswith(_MODULE_PACKAGES)
    return f"{path or 'the model'} ({kind.__name__})", path, None if is_library else primitive


def _is_number(value: Any) -> bool:
    return isinstance(value, (jax.Array, np.ndarray)) and "key" not in value.dtype.name


class JaxLayers(Layers):
    """The primitives of JAX."""

    @contextmanager
    def watching(self, objects: Sequence[Any], watcher: Watcher) -> Iterator[None]:
        keys = Keys()

        def told(output: Any, primitive: Any, args: Any, params: Any) -> Any:
            if not _is_number(output):
                return output
            inputs, dtype = list(filter(_is_number, args)), output.dtype.name
            wide = "float64" if dtype == "float64" else "float32"
            values = np.asarray(output).astype(wide, copy=False) if "float" in dtype else None
            weights = (each for each in inputs if not watcher.knows(keys.of(each)))
            found = rounding.of_floats(dtype).with_weights(
                (e.dtype.name, e) for e in weights if rounding.is_coarse(e.dtype.name) and e.size
            )
            names = _names(primitive.name)
            call = partial(LayerCall, "jax", names[0], primitive, tuple(args), params)
            computed = Computed(
                *names, values, found, keys.of(output), [*map(keys.of, inputs)], call
            )
            if (other := watcher.tell(computed)) is None:
                return output
            new = jax.device_put(np.array(other, output.dtype), output.sharding)
            if output.weak_type:  # or it would widen what it meets
                new = import_module("jax._src.lax.lax")._convert_element_type(new, weak_type=True)
            watcher.rename(keys.of(output), keys.of(new))
            return new

        def process(
            original: Callable[..., Any], trace: Any, primitive: Any, args: Any, params: Any
        ) -> Any:
            if not watcher.is_listening or primitive.name == "stage":  # that brings in a constant
                return original(trace, primitive, args, params)
            with watcher.muted():
                result = original(trace, primitive, args, params)
                if primitive.multiple_results:
                    return [told(each, primitive, args, params) for each in result]
                return told(result, primitive, args, params)

        evaluating = import_module("jax._src.core").EvalTrace
        with jax.disable_jit(), patched(evaluating, "process_primitive", around(process)):
            yield
