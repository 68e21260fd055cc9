"""batch_invariant()."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from typing import Any, NoReturn

from detsdk._contracts import Library
from detsdk._contracts.model import Function
from detsdk._invariance.plan import Plan
from detsdk._invariance.rows import Arrays, Rows, holds_floats, shape_of
from detsdk._invariance.tiles import Tiles
from detsdk._libraries import all_libraries, computing_libraries, loaded_libraries
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._python.objects import type_name
from detsdk._random import lock_state
from detsdk._values.arrays import Tolerance
from detsdk._verify.calls.call_under_test import BatchAxis, tolerance_for
from detsdk._verify.calls.options import check_axis
from detsdk._verify.calls.state.models import bytes_in
from detsdk.errors import Message, UsageError, UsageTypeError, describe, refuse_unknown

#: Part of the stored results. Fewer rows waste the CPU in a batch, and more waste it on one row.
_DEFAULT_TILE = 8
_INFERRING = frozenset(
    (
        *("forward", "call", "run", "generate", "encode", "transform", "predict"),
        *("predict_on_batch", "predict_proba", "predict_log_proba", "decision_function"),
    )
)
_OTHER_LENGTH = Message(
    "batch_invariant has been given tokens of several lengths. A row that is padded to another "
    "length is another input, with other bits. Pad to one length, as with padding='max_length'.",
    code="length-varies",
)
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
        raise UsageError(f"tile must be an integer of 1 or more, not {tile!r}.")
    check_axis(batch_axis)
    if isinstance(model, BatchInvariant):
        model = model.__wrapped__
    has_method = not isinstance(model, str) and any(hasattr(model, name) for name in _INFERRING)
    if not (has_method or callable(_as_function(model))):
        kind = type_name(model)
        raise UsageTypeError(f"batch_invariant() needs a model or another callable, not a {kind}.")
    return BatchInvariant(model, tile, batch_axis)


def _as_function(model: Any) -> Any:
    wrapped = (library.model.as_function(model) for library in computing_libraries().values())
    return next(filter(None, wrapped), model)


def _pad_token(model: Any, options: Mapping[str, Any]) -> int | None:
    """What transformers' `generate` puts after a text that has ended."""
    configs = options.get("generation_config"), getattr(model, "generation_config", None)
    for name in "pad_token_id", "eos_token_id":
        for found in options.get(name), *(getattr(each, name, None) for each in configs):
            if found is not None:
                return int(found[0] if isinstance(found, list) else found)
    return None


class BatchInvariant:
    """It has the model's attributes. Methods that infer, such as `predict`, are invariant too."""

    __slots__ = (
        *("__weakref__", "__wrapped__", "_function", "_objects", "_options", "_plans"),
        *("_token_shapes", "tile"),
    )

    def __init__(self, model: Any, tile: int, batch_axis: BatchAxis) -> None:
        self.__wrapped__, self._options = model, (tile, batch_axis)
        self._plans: dict[Hashable, Plan] = {}
        self._token_shapes: dict[Hashable, tuple[int, ...]] = {}
        self._function = _as_function(model)
        self._objects: list[object] = []
        #: The rows in each call of the model, the last time. 1 where tiles were not enough.
        self.tile: int | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._infer(self._function, "", *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not name.startswith(_PASSED_ON):
            raise AttributeError(name)
        model = self.__wrapped__
        value = getattr(model, name)
        if name in _INFERRING and callable(value):
            return functools.wraps(value)(lambda *a, **k: self._infer(value, name, *a, **k))
        if getattr(value, "__self__", None) is not model:
            return value

        @functools.wraps(value)
        def method(*args: Any, **kwargs: Any) -> Any:
            """`model = model.eval()` must not drop the wrapper."""
            result = value(*args, **kwargs)
            return self if result is model else result

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchInvariant, (self.__wrapped__, *self._options)

    def __repr__(self) -> str:
        return (
            f"<batch-invariant {type_name(self.__wrapped__)}, tile={self.tile or self._options[0]}>"
        )

    def _infer(self, function: Function, method: str, /, *args: Any, **kwargs: Any) -> Any:
        tile, batch_axis = self._options
        if method and not (args or kwargs):
            raise UsageError(f"{method}() needs the rows. For a net, call the wrapper itself.")
        libraries = list(computing_libraries().values())
        rows = Rows((args, kwargs), batch_axis, Arrays(loaded_libraries()))
        if not self._objects:
            self._objects = reachable([self.__wrapped__])
        with ExitStack() as stack:
            modes = tuple(
                stack.enter_context(each.model.inferring(self._objects)) for each in libraries
            )
            if not rows.size:
                return function(*args, **kwargs)
            key = method, modes, rows.signature()
            self._watch_lengths(rows)
            if key not in self._plans:
                pad_token = _pad_token(self.__wrapped__, kwargs) if method == "generate" else None
                tiles = Tiles(function, rows.arrays, pad_token)
                tolerance = self._tolerance(libraries, rows)
                plan = Plan(tiles, rows, tile, tolerance, self._weights(libraries))
                self._plans.setdefault(key, plan)
            output = self._plans[key].run(rows)
        self.tile = self._plans[key].tile
        return output

    def _tolerance(self, libraries: list[Library], rows: Rows) -> Tolerance:
        names = {name for library in libraries for name in library.model.precisions(self._objects)}
        known = tolerance_for(names, trees.leaves(rows.arguments, rows.arrays.is_array))
        if known.coarsest or "float64" in names:
            return known
        # Doubles and Python floats often come from float32 arithmetic that cannot be seen.
        return Tolerance("float32")

    def _weights(self, libraries: list[Library]) -> int:
        try:
            parts = {
                id(p): p for library in libraries for p in library.weights.state_of(self._objects)
            }
            return sum(map(bytes_in, parts.values()))
        except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
            text = f"batch_invariant tests this model as a small one: {describe(error)}."
            lock_state.warn_once(Message(text, code="model-size-unknown"))
            return 0

    def _watch_lengths(self, rows: Rows) -> None:
        for number, (key, part, axis) in enumerate(rows.batched()):
            if len(shape := shape_of(part)) == 2 and not holds_floats(part):
                length = shape[1 - axis]
                first, most = self._token_shapes.get((number, key), (length, 0))
                self._token_shapes[number, key] = first, max(most, rows.size)
                if length != first and max(most, rows.size) > 1:  # lone rows need no padding
                    lock_state.warn_once(_OTHER_LENGTH)
