"""The one test of a model: that a row alone gives what it gave in a batch.

Invariant operations cannot show a model that mixes its rows, or that computes elsewhere.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.invariance import Invariance
from detsdk._contracts.model import Function
from detsdk._invariance.rows import Rows
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._python.objects import ATOMS
from detsdk._random import lock_state
from detsdk._random.requests import ModelCall
from detsdk._values.batching import AnyArrays, Arguments, BatchAxis, shape_of
from detsdk._values.compare import compare
from detsdk._values.flatten import flatten
from detsdk.errors import DetsdkError, Message, UsageError, describe

#: A first call may fill a cache. A model that goes on changing itself cannot be called again.
_TRIES = 3
_UNTESTED = Message(
    "batch_invariant could not test that the model keeps its rows apart, since a single row gave "
    "{}. Name the batched arguments with batch_axis=, or pass batch_axis={{}} to skip the test.",
    code="rows-untested",
)


class RowCheck:
    """Runs the calls, and repeats the last row of the first batch that it can repeat."""

    def __init__(self, model: Any, batch_axis: BatchAxis) -> None:
        self._model, self._batch_axis = model, batch_axis
        self._tries_left = 0 if batch_axis == {} else _TRIES
        self._refusal: str | None = None

    def run(
        self,
        function: Function,
        arguments: Arguments,
        call: ModelCall,
        libraries: Sequence[Invariance],
    ) -> Any:
        """The function's result. Raises if its rows are seen to mix, now or in an earlier call."""
        if self._refusal:
            raise DetsdkError(self._refusal, code="rows-mix")
        rows = self._rows_of(arguments) if self._tries_left > 0 else None
        if rows is None:
            return function(*arguments[0], **arguments[1])
        self._tries_left -= 1
        args, kwargs = rows.tile([rows.size - 1])  # first, in case the model writes to its input
        before = reachable([self._model])
        versions = [each.versions(before) for each in libraries]
        result = function(*arguments[0], **arguments[1])
        after = reachable([self._model])
        if call.has_drawn or versions != [each.versions(after) for each in libraries]:
            return result
        self._tries_left = 0
        try:
            alone = function(*args, **kwargs)
        except Exception as error:  # noqa: BLE001  # the model need not accept a single row
            lock_state.warn_once(_UNTESTED.format(describe(error)))
            return result
        for ours, theirs in _last_rows(result, alone, rows):
            for difference in compare(flatten(ours), flatten(theirs)):
                self._refusal = (
                    f"A row's result depends on the other rows ({difference.first} against "
                    f"{difference.second} alone). If the rows are on another axis, pass "
                    "batch_axis=, or batch_axis={} if there are none. If the model also computes "
                    "outside PyTorch, pass tile=8. To compute each row as if it were alone, pass "
                    "tile=1."
                )
                raise DetsdkError(self._refusal, code="rows-mix")
        return result

    def _rows_of(self, arguments: Arguments) -> Rows | None:
        """The call's rows, if it has several, and no object that a second call could change."""
        arrays = AnyArrays()

        def is_object(value: Any) -> bool:
            is_data = type(value) in ATOMS or type(value) in (tuple, list, dict)
            return not (is_data or arrays.is_array(value) or trees.parts_of(value))

        try:
            rows = (
                None
                if trees.leaves(arguments, is_object)
                else Rows(arguments, self._batch_axis, arrays)
            )
        except UsageError:  # only this test needs to know the rows
            if isinstance(self._batch_axis, int):
                return None
            raise
        return rows if rows and rows.size > 1 else None


def _last_rows(whole: Any, alone: Any, rows: Rows) -> Iterator[tuple[Any, Any]]:
    """The last row of each array that has one axis for the rows, with its counterpart."""
    arrays = rows.arrays
    if arrays.is_array(whole) and arrays.is_array(alone):
        ours, theirs = shape_of(whole), shape_of(alone)
        axes = [axis for axis, sizes in enumerate(zip(ours, theirs)) if sizes[0] != sizes[1]]
        if len(ours) == len(theirs) and [(ours[a], theirs[a]) for a in axes] == [(rows.size, 1)]:
            yield arrays.take(whole, [rows.size - 1], axes[0]), alone
        return
    own_parts, other_parts = trees.parts_of(whole), trees.parts_of(alone)
    if isinstance(whole, list) and (len(own_parts), len(other_parts)) == (rows.size, 1):
        last, only = whole[-1], alone[0]
        if arrays.is_array(last) and arrays.is_array(only) and shape_of(last) == shape_of(only):
            yield last, only
    elif own_parts.keys() == other_parts.keys():
        for key, part in own_parts.items():
            yield from _last_rows(part, other_parts[key], rows)
