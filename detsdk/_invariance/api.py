"""`batch_invariant()`, and the wrapper that hands a model's calls to a strategy."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from detsdk._invariance.tiling.strategy import Tiling
from detsdk._libraries import all_libraries
from detsdk._python.objects import type_name
from detsdk._values.batching import BatchAxis, check_axis
from detsdk._values.models import as_function
from detsdk.errors import UsageError, UsageTypeError, refuse_unknown

#: Part of the stored results. Fewer rows waste the CPU in a batch, and more waste it on one row.
_DEFAULT_TILE = 8
# Of every library, loaded or not, since users' own classes follow these conventions.
_INFERRING = {name for library in all_libraries() for name in library.inference_methods}
_PASSED_ON = tuple(name for library in all_libraries() for name in library.special_methods)


def batch_invariant(
    model: Any, /, *, tile: int = _DEFAULT_TILE, batch_axis: BatchAxis = 0, **unknown: NoReturn
) -> Any:
    """Wrap a model, so that a row has the same bits alone, in any batch and at any position.

    The model always gets `tile` rows, padded with copies. At the first call with each shape the
    wrapper tests that this is enough, and otherwise computes single rows. It is for inference.

    Args:
        model: A model or any other callable, an object with `predict` or a relative of it, an ONNX
            Runtime session, or a net of OpenCV's, Caffe's or Caffe2's.
        tile: The rows in one call of the model. It is part of the result.
        batch_axis: The inputs' batch axis, or each batched argument's, by position or keyword.

    Raises:
        DetsdkError: At bad input. From a call, if the model is in training mode, does not repeat,
            or mixes its rows.
    """
    refuse_unknown("batch_invariant", unknown, ("tile", "batch_axis"))
    if type(tile) is not int or tile < 1:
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

    __slots__ = ("__weakref__", "__wrapped__", "_function", "_strategy")

    def __init__(self, model: Any, tile: int, batch_axis: BatchAxis) -> None:
        self.__wrapped__, self._function = model, as_function(model)
        self._strategy = Tiling(model, tile, batch_axis)

    @property
    def tile(self) -> int | None:
        """The rows in each call of the model, the last time. 1 where tiles were not enough."""
        return self._strategy.last_tile

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._strategy.infer(self._function, "", (args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not name.startswith(_PASSED_ON):
            raise AttributeError(name)
        model = self.__wrapped__
        value = getattr(model, name)

        def infer(*args: Any, **kwargs: Any) -> Any:
            if not (args or kwargs):
                message = f"{name}() needs the rows. For a net, call the wrapper itself."
                raise UsageError(message, code="unclear-rows")
            return self._strategy.infer(value, name, (args, kwargs))

        def method(*args: Any, **kwargs: Any) -> Any:
            result = value(*args, **kwargs)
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
        return BatchInvariant, (self.__wrapped__, self._strategy.tile, self._strategy.batch_axis)

    def __repr__(self) -> str:
        tile = self.tile or self._strategy.tile
        return f"<batch-invariant {type_name(self.__wrapped__)}, tile={tile}>"
