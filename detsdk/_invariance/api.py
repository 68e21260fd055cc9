"""`batch_invariant()`, and the wrapper that hands a model's calls to a strategy."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from detsdk._contracts.model import Function
from detsdk._invariance.choice import suits_operations
from detsdk._invariance.operations.strategy import Operations, call_method
from detsdk._invariance.tiling.strategy import Tiling
from detsdk._libraries import all_libraries
from detsdk._python.object_graph import reachable
from detsdk._python.objects import type_name
from detsdk._values.batching import Arguments, BatchAxis, check_axis
from detsdk._values.models import as_function
from detsdk.errors import UsageError, UsageTypeError, refuse_unknown

#: Part of the stored results. Fewer rows waste the CPU in a batch, and more waste it on one row.
_DEFAULT_TILE = 8
# Of every library, loaded or not, since users' own classes follow these conventions.
_INFERRING = {name for library in all_libraries() for name in library.inference_methods}
_PASSED_ON = tuple(name for library in all_libraries() for name in library.special_methods)


def batch_invariant(
    model: Any, /, *, tile: int | None = None, batch_axis: BatchAxis = 0, **unknown: NoReturn
) -> Any:
    """Wrap a model, so that a row has the same bits alone, in any batch and at any position.

    A PyTorch model gets invariant operations. Its rows also keep their bits with any padding, at
    any thread count and from a key-value cache, and gradients flow. Its calls take `seeds=`, with
    one for each request. Any other model gets tiles, which are batches of a fixed size.

    Args:
        model: A model or any other callable, an object with `predict` or a relative of it, an ONNX
            Runtime session, or a net of OpenCV's, Caffe's or Caffe2's.
        tile: Use tiles of this many rows, for PyTorch too. By default they have 8. It is part of
            the result.
        batch_axis: The inputs' batch axis, or each batched argument's, by position or keyword.

    Raises:
        DetsdkError: At bad input. From a call, if the model is in training mode, mixes its rows,
            or has an operation that cannot be made invariant.
    """
    refuse_unknown("batch_invariant", unknown, ("tile", "batch_axis"))
    if tile is not None and (type(tile) is not int or tile < 1):
        raise UsageError(f"tile must be an integer of 1 or more, not {tile!r}.", code="bad-option")
    check_axis(batch_axis)
    if isinstance(model, BatchInvariant):
        model = model.__wrapped__
    has_method = not isinstance(model, str) and any(hasattr(model, name) for name in _INFERRING)
    if not (has_method or callable(as_function(model))):
        message = f"batch_invariant() needs a model or another callable, not {type_name(model)}."
        raise UsageTypeError(message, code="not-callable")
    return BatchInvariant(model, tile, batch_axis)


class BatchInvariant:
    """A model whose calls, and methods such as `predict`, are invariant. It has its attributes."""

    __slots__ = ("__weakref__", "__wrapped__", "_function", "_options", "_strategy")

    def __init__(self, model: Any, tile: int | None, batch_axis: BatchAxis) -> None:
        self.__wrapped__, self._function = model, as_function(model)
        self._options = tile, batch_axis
        self._strategy: Tiling | Operations | None = None

    def _chosen(self, arguments: Arguments) -> Tiling | Operations:
        """The strategy. It waits for the first call, by which a function has what it refers to."""
        if self._strategy is None:
            model, (tile, batch_axis) = self.__wrapped__, self._options
            if tile is None and suits_operations(objects := reachable([model]), arguments):
                self._strategy = Operations(model, objects, batch_axis)
            else:
                self._strategy = Tiling(model, tile or _DEFAULT_TILE, batch_axis)
        return self._strategy

    @property
    def tile(self) -> int | None:
        """The rows in each call of the model, the last time. None where there were no tiles."""
        return self._strategy.last_tile if isinstance(self._strategy, Tiling) else None

    def _infer(self, function: Function, name: str, arguments: Arguments) -> Any:
        strategy = self._chosen(arguments)
        if isinstance(strategy, Operations):
            return strategy.infer(function, arguments)
        if name and not any(arguments):
            message = f"{name}() needs the rows. For a net, call the wrapper itself."
            raise UsageError(message, code="unclear-rows")
        return strategy.infer(function, name, arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._infer(self._function, "", (args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not name.startswith(_PASSED_ON):
            raise AttributeError(name)
        model = self.__wrapped__
        value = getattr(model, name)

        def infer(*args: Any, **kwargs: Any) -> Any:
            return self._infer(value, name, (args, kwargs))

        def method(*args: Any, **kwargs: Any) -> Any:
            strategy = self._chosen((args, kwargs))
            is_covered = isinstance(strategy, Operations)
            result = call_method(value, (args, kwargs)) if is_covered else value(*args, **kwargs)
            return self if result is model else result  # `model = model.eval()` keeps the wrapper

        if name in _INFERRING and callable(value):
            return functools.wraps(value)(infer)
        is_method = getattr(value, "__self__", None) is model
        return functools.wraps(value)(method) if is_method else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (*self.__slots__, "tile"):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchInvariant, (self.__wrapped__, *self._options)

    def __repr__(self) -> str:
        tile = self.tile or self._options[0]
        return f"<batch-invariant {type_name(self.__wrapped__)}{f', tile={tile}' if tile else ''}>"
