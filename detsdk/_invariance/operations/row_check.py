"""The one test of a model: that a row alone gives what it gave in a batch.

Invariant operations cannot show a model that mixes its rows, or that computes elsewhere.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from detsdk._contracts.invariance import Invariance
from detsdk._contracts.model import Function
from detsdk._invariance.operations.state import State
from detsdk._invariance.rows import Rows, holds_floats
from detsdk._python import trees
from detsdk._python.objects import ATOMS
from detsdk._random import lock_state, requests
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
_MIXES = (
    "A row's result depends on the other rows ({} against {} alone). If the rows are on another "
    "axis, or an argument has none, pass batch_axis=, as in batch_axis={{0: 1}}, or "
    "batch_axis={{}} for no rows at all. If the model also computes outside PyTorch or in other "
    "threads, pass tile=8. To compute each row as if it were alone, pass tile=1."
)


def rows_among(arguments: Arguments, batch_axis: BatchAxis) -> Rows | None:
    """The call's rows, if they can be told. The operations themselves need not know them."""
    if batch_axis == {}:
        return None
    try:
        return Rows(arguments, batch_axis, AnyArrays())
    except UsageError:
        if isinstance(batch_axis, int):
            return None
        raise


class _Single(NamedTuple):
    """One row's call."""

    row: int
    arguments: Arguments
    seeds: requests.RequestSeeds | None

    @classmethod
    def of(cls, rows: Rows, row: int, seeds: requests.RequestSeeds | None) -> _Single:
        own = seeds and requests.RequestSeeds([seeds.seeds[row]], seeds.draws)
        return cls(row, rows.tile([row]), own)


class RowCheck:
    """Runs the calls, and repeats a row or two of the first batch that it can repeat."""

    def __init__(self, model: Any, batch_axis: BatchAxis) -> None:
        self._model, self._batch_axis = model, batch_axis
        self._tries_left = _TRIES
        self._refusal: str | None = None

    def run(self, function: Function, arguments: Arguments, libraries: Sequence[Invariance]) -> Any:
        """The function's result. Raises if its rows are seen to mix, now or in an earlier call."""
        if self._refusal:
            raise DetsdkError(self._refusal, code="rows-mix")
        # A wrapper around this one may be testing it.
        is_due = self._tries_left > 0 and requests.shared_draws.get() is None
        rows = rows_among(arguments, self._batch_axis) if is_due else None
        if rows is None or not (singles := _singles(rows, libraries)) or self._tries_left <= 0:
            return function(*arguments[0], **arguments[1])
        self._tries_left -= 1
        roots = [self._model, *trees.leaves(arguments, lambda each: not trees.parts_of(each))]
        before, draws = State(roots, libraries), requests.SharedDraws()
        seeds = copy.copy(requests.request_seeds.get())
        with requests.holding(requests.shared_draws, draws):
            result = function(*arguments[0], **arguments[1])
            if draws.has_others or not before.is_as(State(roots, libraries)):
                return result
            if isinstance(result, (Iterator, Awaitable, AsyncIterator)):  # its work is to come
                return result
            self._tries_left = 0
            first = _Single.of(rows, 0, seeds)
            refusals = [_refusal(function, each, result, rows, first) for each in singles]
            if not before.is_as(State(roots, libraries)):
                # It remembers its last call, or another thread has changed it meanwhile.
                draws.taken = 0
                with requests.holding(requests.request_seeds, seeds):
                    function(*arguments[0], **arguments[1])
                return result
        if refusal := next(filter(None, refusals), None):
            self._refusal = refusal
            raise DetsdkError(refusal, code="rows-mix")
        return result


def _singles(rows: Rows, libraries: Sequence[Invariance]) -> list[_Single]:
    """The calls to compare with. There are none if they would show nothing, or could do harm."""
    arrays, seeds = rows.arrays, requests.request_seeds.get()

    def is_object(value: Any) -> bool:
        """Such as a cache or a streamer, which may be meant for the batch as a whole."""
        is_data = type(value) in ATOMS or type(value) in (tuple, list, dict)
        is_model = any(each.is_model(value) for each in libraries)
        return not (is_data or is_model or arrays.is_array(value) or trees.parts_of(value))

    if rows.size < 2 or (seeds and len(seeds.seeds) != rows.size):
        return []
    if trees.leaves(rows.arguments, is_object) or rows.may_have_left_rows():
        return []
    parts = [(part, axis) for _, part, axis in rows.batched()]
    is_ambiguous = any(shape_of(part).count(rows.size) > 1 for part, _ in parts)
    if is_ambiguous and rows.may_have_taken_too_much():
        return []
    ends = [[arrays.take(part, [row], axis) for part, axis in parts] for row in (0, rows.size - 1)]
    if not _differ(*ends):  # as in a warm-up
        return []
    # Among floats, one row could hold the batch's maximum. Tokens may take long to generate from.
    chosen = [rows.size - 1, *([0] * any(holds_floats(part) for part, _ in parts))]
    return [_Single.of(rows, row, seeds) for row in chosen]


def _differ(first: Any, second: Any) -> bool:
    try:
        return any(compare(flatten(first), flatten(second)))
    except UsageError:  # such as images, which cannot be compared
        return True


def _refusal(
    function: Function, single: _Single, result: Any, rows: Rows, first: _Single
) -> str | None:
    if draws := requests.shared_draws.get():
        draws.taken = 0
    try:
        with requests.holding(requests.request_seeds, single.seeds):
            alone = function(*single.arguments[0], **single.arguments[1])
    except Exception as error:  # noqa: BLE001  # the model need not accept a single row
        lock_state.warn_once(_UNTESTED.format(describe(error)))
        return None
    has_indices = False
    for ours, theirs in _pairs(result, alone, rows, single.row):
        for difference in compare(flatten(ours), flatten(theirs)):
            if not _counts_rows(ours, theirs, single.row):
                return _MIXES.format(difference.first, difference.second)
            has_indices = True
    # The first row has no rows before it to count.
    return _refusal(function, first, result, rows, first) if has_indices else None


def _counts_rows(ours: Any, theirs: Any, row: int) -> bool:
    """Whether they differ as indices into the whole batch do, such as those of a beam search."""
    if not (row and hasattr(ours, "tolist") and hasattr(theirs, "tolist")):
        return False
    whole, alone = np.array(ours.tolist()), np.array(theirs.tolist())
    if not whole.dtype.kind == alone.dtype.kind == "i":
        return False
    offsets = np.unique((whole - alone)[(whole >= 0) | (alone >= 0)])  # -1 is their padding
    return len(offsets) == 1 and bool(offsets[0] > 0 and offsets[0] % row == 0)


def _pairs(whole: Any, alone: Any, rows: Rows, row: int) -> Iterator[tuple[Any, Any]]:
    """That row of each part of the result that has one axis for the rows, with its counterpart."""
    arrays = rows.arrays

    def is_numbers(value: Any) -> bool:
        return isinstance(value, list) and all(type(each) is float for each in value)

    if arrays.is_array(whole) and arrays.is_array(alone):
        # A function that pads texts by itself may return the padding among their tokens.
        if not (holds_floats(whole) or trees.leaves(rows.arguments, arrays.is_array)):
            return
        ours, theirs = shape_of(whole), shape_of(alone)
        axes = [axis for axis, sizes in enumerate(zip(ours, theirs)) if sizes[0] != sizes[1]]
        if len(ours) == len(theirs) and [(ours[a], theirs[a]) for a in axes] == [(rows.size, 1)]:
            yield arrays.take(whole, [row], axes[0]), alone
        return
    own_parts, other_parts = trees.parts_of(whole), trees.parts_of(alone)
    if isinstance(whole, list) and (len(own_parts), len(other_parts)) == (rows.size, 1):
        both = whole[row], *other_parts.values()
        is_numeric = all(arrays.is_array(each) or is_numbers(each) for each in both)
        if is_numeric and len(set(map(shape_of, both))) == 1:
            yield both[0], both[1]
    elif own_parts.keys() == other_parts.keys():
        for key, part in own_parts.items():
            yield from _pairs(part, other_parts[key], rows, row)
