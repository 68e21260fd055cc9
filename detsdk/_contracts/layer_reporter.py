"""Watching a library whose layers all go through one `__call__`."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detsdk._contracts import rounding
from detsdk._contracts.layers import Computed, Keys, LayerCall, Watcher
from detsdk._contracts.rounding import Rounding
from detsdk._python import trees
from detsdk._python.wrappers import around, patched

#: A layer is several operations, each of which rounds.
_ROUNDINGS = 2
_INT8_LEVELS = 127


class LayerReporter(ABC):
    """Reports the outputs of each layer, an inner layer's before the outer one's."""

    def __init__(self, library: str, watcher: Watcher) -> None:
        self._library, self._watcher = library, watcher
        self._depth = self._calls = 0
        self._thread, self._keys = threading.get_ident(), Keys()

    @abstractmethod
    def is_array(self, value: Any) -> bool:
        """Whether it is one of the library's arrays, and has values."""

    @abstractmethod
    def to_numpy(self, array: Any) -> Any: ...

    @abstractmethod
    def like(self, array: Any, values: Any) -> Any:
        """An array of the same kind with these values."""

    @abstractmethod
    def weights_of(self, layer: Any) -> Iterable[Any]:
        """A layer's own weights, without those of the layers in it."""

    def scope_of(self, layer: Any) -> str:
        return str(layer.name)

    def patching(self, kind: type) -> AbstractContextManager[None]:
        """A context in which the instances of a class report."""

        def call(original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_own = self._watcher.is_listening or (
                self._depth and self._thread == threading.get_ident()
            )
            if not is_own:
                return original(layer, *args, **kwargs)
            self._depth += 1
            self._calls = calls = self._calls + 1
            try:
                with self._watcher.muted():  # the library that computes for this one keeps quiet
                    output = original(layer, *args, **kwargs)
                    has_inner = self._calls > calls
                    return trees.replaced(
                        output, lambda each: self._told(each, layer, args, kwargs, has_inner)
                    )
            finally:
                self._depth -= 1

        return patched(kind, "__call__", around(call))

    def _told(self, output: Any, layer: Any, args: Any, kwargs: Any, has_inner: bool) -> Any:
        if not self.is_array(output):
            return output
        name, inputs = (
            f"{layer.name} ({type(layer).__name__})",
            trees.leaves((args, kwargs), self.is_array),
        )
        values = self.to_numpy(output)
        found = self._rounding(layer, values.dtype.name, inputs)
        is_float = "float" in values.dtype.name
        values = (
            values.astype("f8" if values.dtype == "f8" else "f4", copy=False) if is_float else None
        )
        # A layer that ends with an inner one returns that one's array. An unknown key stands for
        # the step before.
        is_known = self._watcher.knows(self._keys.of(output))
        keys = [self._keys.of(output)] if is_known else [*map(self._keys.of, inputs)]
        keys += [None] * (has_inner and not is_known)
        call = partial(LayerCall, self._library, name, layer, args, kwargs)
        key = self._keys.of(output)
        computed = Computed(name, self.scope_of(layer), None, values, found, key, keys, call)
        if (other := self._watcher.tell(replace(computed, is_whole_layer=True))) is None:
            return output
        new = self.like(output, np.array(other))
        self._watcher.rename(key, self._keys.of(new))
        return new

    def _rounding(self, layer: Any, dtype: str, inputs: list[Any]) -> Rounding:
        found = rounding.of_floats(dtype)
        found = found.plus(found.precision, _ROUNDINGS * found.own)
        weights = (each for each in self.weights_of(layer) if rounding.is_coarse(_dtype(each)))
        found = found.with_weights((_dtype(each), self.to_numpy(each)) for each in weights)
        if found.is_quantized and inputs:
            found = found.quantizing(self.to_numpy(inputs[0]).astype("f4"), _INT8_LEVELS)
        return found


def _dtype(array: Any) -> str:
    kind = array.dtype
    return str(getattr(kind, "name", None) or getattr(kind, "__name__", kind))
