"""A call's arguments, as rows that can be picked and varied."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from detsdk._python import trees
from detsdk._python.objects import type_name
from detsdk._values.batching import (
    AnyArrays,
    Arguments,
    BatchAxis,
    axes_of,
    by_key,
    changed,
    is_texts,
    rows_in,
    shape_of,
)
from detsdk.errors import UsageError

#: How far a made-up row moves from the user's. Less would vanish in bfloat16.
_NOISE = 1 / 16
_TEXT_LENGTH = 100


def holds_floats(value: Any) -> bool:
    """Whether an array or a list has values that can be rounded."""
    if isinstance(value, list):
        return bool(trees.leaves(value, lambda each: isinstance(each, float)))
    return any(kind in str(value.dtype) for kind in ("float", "complex"))


def _varied(item: Any, by: float) -> Any:
    """A float moved a little, or a text at another length, since tokenizers pad to the longest."""
    if type(item) is str:
        length = 1 + int(by * max(len(item), _TEXT_LENGTH))
        return "".join(itertools.islice(itertools.cycle(f"{item} "), length))
    return _nudged(item, by) if type(item) is float else item


def _nudged(values: Any, by: float) -> Any:
    return values * (1 - _NOISE * by) + _NOISE * by * by


def _length(value: Any) -> object:
    """The length of what could have an item for each row."""
    if isinstance(value, (list, tuple, range)):
        return len(value)
    shape = getattr(value, "shape", None)  # as of a DataFrame
    return shape[0] if isinstance(shape, tuple) and shape else None


class Rows:
    """One call's arguments, and which of their parts have a row for each input."""

    def __init__(self, arguments: Arguments, batch_axis: BatchAxis, arrays: AnyArrays) -> None:
        self.arguments, self._batch_axis, self.arrays = arguments, batch_axis, arrays
        self._named = by_key(arguments)
        axes = axes_of(list(self._named), batch_axis)
        self._axes = {key: axis for key, axis in axes.items() if key in self._named}
        self._is_list_of_rows = self._choose_lists()
        self.size = self._common_size()

    def _is_plain_list(self, value: Any) -> bool:
        is_array = self.arrays.is_array
        return isinstance(value, list) and not (
            any(map(is_array, value)) or trees.leaves(value[:1], is_array)
        )

    def _choose_lists(self) -> Callable[[Any], bool]:
        """The test for a list of rows. Beside arrays or texts, a list may be an option."""
        if isinstance(self._batch_axis, Mapping):
            return self._is_plain_list
        if trees.leaves(self.arguments, self.arrays.is_array):
            return lambda _: False
        return is_texts if trees.leaves(self.arguments, is_texts) else self._is_plain_list

    def _has_rows(self, value: Any, axis: int) -> bool:
        is_batch = self.arrays.is_array(value) or self._is_list_of_rows(value)
        return is_batch and rows_in(value, axis) is not None

    def _outermost(self, value: Any, is_wanted: Callable[[Any], bool]) -> Iterator[Any]:
        if is_wanted(value):
            yield value
        else:
            for part in trees.parts_of(value).values():
                yield from self._outermost(part, is_wanted)

    def batched(self) -> Iterator[tuple[Any, Any, int]]:
        """Each argument's key, with each array in it and its batch axis."""
        for key, axis in self._axes.items():
            for part in self._outermost(self._named[key], partial(self._has_rows, axis=axis)):
                yield key, part, axis % len(shape_of(part))

    def _common_size(self) -> int:
        sizes = {shape_of(part)[axis]: key for key, part, axis in self.batched()}
        keys = {key for key, _, _ in self.batched()}
        rest = [key for key in self._axes if key not in keys and self._named[key] is not None]
        if not sizes or (rest and isinstance(self._batch_axis, Mapping)):
            kinds = ", ".join(f"{key!r} is of type {type_name(self._named[key])}" for key in rest)
            raise UsageError(
                f"{'A named argument has no' if sizes else 'No argument has'} rows along "
                f"batch_axis{f' ({kinds})' if kinds else ''}. Pass arrays or lists, and wrap a "
                "function that makes anything else of them.",
                code="unclear-rows",
            )
        if len(sizes) > 1:
            found = " and ".join(f"{size} in argument {key!r}" for size, key in sizes.items())
            raise UsageError(
                f"The arguments have different numbers of rows: {found}. Name the batched ones by "
                "position or keyword, as in batch_invariant(model, batch_axis={1: 0}).",
                code="unclear-rows",
            )
        return int(next(iter(sizes)))

    def may_have_taken_too_much(self) -> bool:
        """Whether a shared array could have had the batch's length by chance."""
        return not isinstance(self._batch_axis, Mapping) and len(list(self.batched())) > 1

    def may_have_left_rows(self) -> bool:
        """Whether something that every tile gets whole has the batch's length."""
        if isinstance(self._batch_axis, Mapping):
            return False
        taken = {id(part) for _, part, _ in self.batched()}

        def is_suspect(value: Any) -> bool:
            if id(value) in taken:
                return False
            is_whole = not trees.leaves(value, lambda part: id(part) in taken)
            parts = trees.parts_of(value).values()
            return (is_whole and _length(value) == self.size) or any(map(is_suspect, parts))

        return any(map(is_suspect, self._named.values()))

    def _changed(self, change: Callable[[Any, int], Any]) -> Arguments:
        def of(part: Any, axis: int) -> Any:
            return change(part, axis % len(shape_of(part))) if self._has_rows(part, axis) else part

        return changed(self.arguments, self._axes, of)

    def tile(self, rows: Sequence[int]) -> Arguments:
        """These rows in new memory, whose order and alignment do not follow the caller's."""
        arrays = self.arrays
        return self._changed(lambda part, axis: arrays.join([arrays.take(part, rows, axis)], axis))

    def made_up(self, count: int, seed: int) -> Rows:
        """Rows like these. One row, or a warm-up's zeros, would leave a check little to see."""
        draw = random.Random(seed).random
        picks = [(int(draw() * self.size), draw()) for _ in range(count)]

        def vary(part: Any, axis: int) -> Any:
            rows = [self._moved(self.arrays.take(part, [row], axis), axis, by) for row, by in picks]
            return self.arrays.join(rows, axis)

        return Rows(self._changed(vary), self._batch_axis, self.arrays)

    def _moved(self, row: Any, axis: int, by: float) -> Any:
        if isinstance(row, list):
            return trees.replaced(row, partial(_varied, by=by))
        if holds_floats(row):
            return _nudged(row, by)
        # Tokens, and their masks with them, change places.
        others = [each for each in enumerate(shape_of(row)) if each[0] != axis and each[1]]
        for other, length in others[-1:]:
            draw = random.Random(by).random
            order = sorted(range(length), key=lambda _: draw())
            row = self.arrays.take(row, order, other)
        return row

    def signature(self, *, with_lengths: bool) -> Hashable:
        """What can change the kernels that the model runs, apart from the number of rows."""
        axes = {id(part): axis for _, part, axis in self.batched()}

        def of(value: Any) -> Any:
            if id(value) in axes or self.arrays.is_array(value):
                shape = tuple(n for a, n in enumerate(shape_of(value)) if a != axes.get(id(value)))
                shape = shape if with_lengths else tuple(min(n, 2) for n in shape)
                place = getattr(value, "device", None)
                return type(value), shape, str(getattr(value, "dtype", "")), str(place)
            if parts := trees.parts_of(value):
                return tuple((repr(key), of(part)) for key, part in parts.items())
            return value if type(value) in (bool, int, str) else type(value)

        return (of(self._named),)
