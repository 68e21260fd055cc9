"""`batch_invariant()`, and the wrapper that hands a model's calls to a strategy."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NoReturn

from detsdk._contracts.model import Function
from detsdk._invariance.choice import suits_operations
from detsdk._invariance.operations.calls import capable_libraries
from detsdk._invariance.operations.strategy import Operations, call_method, has_own_seeds
from detsdk._invariance.single_rows import SingleRows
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
#: How the names of methods begin that train, which dropout and its like belong in.
_TRAINING = "fit", "partial_fit", "train"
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
            the result. With 1 each row is computed alone, under invariant operations if it can be.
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


def _has_seeds(function: Function, arguments: Arguments) -> bool:
    return arguments[1].get("seeds") is not None and not has_own_seeds(function)


class BatchInvariant:
    """A model whose calls, and methods such as `predict`, are invariant. It has its attributes."""

    __slots__ = ("__weakref__", "__wrapped__", "_function", "_is_covered", "_options", "_strategy")

    def __init__(self, model: Any, tile: int | None, batch_axis: BatchAxis) -> None:
        self.__wrapped__, self._function = model, as_function(model)
        self._options = tile, batch_axis
        self._strategy: Tiling | SingleRows | Operations | None = None
        #: Whether a method that came before the first batch has found the model suited.
        self._is_covered = False
        for library in capable_libraries():
            library.keep_compiler_out(BatchInvariant._infer)

    def _choose(self, arguments: Arguments, has_seeds: bool) -> Tiling | SingleRows | Operations:
        model, (tile, batch_axis) = self.__wrapped__, self._options
        if tile in (None, 1):
            objects = reachable([model])
            if suits_operations(objects, arguments, has_seeds=has_seeds):
                if tile == 1:
                    return SingleRows(model, batch_axis)
                return Operations(model, objects, batch_axis)
        return Tiling(model, tile or _DEFAULT_TILE, batch_axis)

    @property
    def tile(self) -> int | None:
        """The rows in each call of the model, the last time. None where there were no tiles."""
        return self._strategy.last_tile if self._strategy else None

    def _infer(self, function: Function, name: str, arguments: Arguments) -> Any:
        if isinstance(self._strategy, Operations):
            return self._strategy.infer(function, name, arguments)
        has_seeds = _has_seeds(function, arguments)
        # Not before the first batch, by which a function or a service has what it refers to.
        strategy = self._strategy or self._choose(arguments, has_seeds)
        strategy = self._strategy = self._strategy or strategy  # another thread may have chosen
        if not isinstance(strategy, Operations):
            if has_seeds:
                raise UsageError(
                    "Seeds for each request need invariant operations, and this model gets tiles. "
                    "Wrap a PyTorch model by itself, and leave out tile=.",
                    code="bad-request-seeds",
                )
            if name and not any(arguments):
                message = f"{name}() needs the rows. For a net, call the wrapper itself."
                raise UsageError(message, code="unclear-rows")
        return strategy.infer(function, name, arguments)

    def _covers(self, method: Function, name: str, arguments: Arguments) -> bool:
        """Whether a method that is not known to infer runs under the operations."""
        if name.startswith(_TRAINING) or any(e.is_upkeep(name) for e in capable_libraries()):
            return False
        if self._strategy is None and not self._is_covered and capable_libraries():
            choice = self._choose(arguments, _has_seeds(method, arguments))
            self._is_covered = not isinstance(choice, Tiling)
        return not isinstance(self._strategy, Tiling) if self._strategy else self._is_covered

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
            is_covered = self._covers(value, name, (args, kwargs))
            result = call_method(value, (args, kwargs)) if is_covered else value(*args, **kwargs)
            return self if result is model else result  # `model = model.eval()` keeps the wrapper

        if name in _INFERRING and callable(value):
            return functools.wraps(value)(infer)
        # An adapter or a compiled model passes on the methods of the model inside it.
        owner = value.__self__ if inspect.ismethod(value) or inspect.isbuiltin(value) else None
        is_method = owner is model or any(each.is_model(owner) for each in capable_libraries())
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
