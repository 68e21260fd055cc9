"""Calling the model on tiles, and putting their outputs together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from detsdk._contracts.model import Function
from detsdk._invariance.rows import Rows, holds_floats
from detsdk._python import trees
from detsdk._python.objects import type_name
from detsdk._values.arrays import SAME_WAY, Tolerance
from detsdk._values.batching import AnyArrays, shape_of
from detsdk._values.compare import compare
from detsdk._values.difference import Difference
from detsdk._values.flatten import flatten
from detsdk.errors import UsageError

_PLAIN = (type(None), bool, int, float, str, bytes)
_RETURN_ROWS = "Wrap a function that returns only what has a row for each row of the input."


class Output(NamedTuple):
    """A model's output, taken apart so that rows can be picked from it."""

    #: What the model returned for one tile, which gives the structure.
    whole: Any
    #: Its arrays, lists and plain values, with the rows that were asked for.
    parts: list[Any]


def _unbatchable(message: str) -> UsageError:
    return UsageError(message, code="unbatchable-output")


class Tiles:
    """Runs one function on chosen rows of one signature, and knows its output's layout."""

    def __init__(self, function: Function, arrays: AnyArrays, pad_token: int | None) -> None:
        self._function, self._arrays, self._pad_token = function, arrays, pad_token
        #: The batch axis and the dimensions of each part of the output. None if it has no rows.
        self._layout: list[tuple[int, int] | None] = []

    def _is_part(self, value: Any) -> bool:
        is_plain_list = isinstance(value, list) and not trees.leaves(value, self._arrays.is_array)
        return is_plain_list or self._arrays.is_array(value) or not trees.parts_of(value)

    def _replaced(self, whole: Any, parts: Sequence[Any] | None = None) -> tuple[Any, list[Any]]:
        """`whole` with these parts, and the ones that it has."""
        found: list[Any] = []

        def visit(value: Any) -> Any:
            if not self._is_part(value):
                return value
            found.append(value)
            new = parts[len(found) - 1] if parts else value
            return list(new) if isinstance(new, list) else new  # or its items would be visited

        return trees.replaced(whole, visit), found

    def _call(self, rows: Rows, chosen: Sequence[int]) -> Output:
        args, kwargs = rows.tile(chosen)
        whole = self._function(*args, **kwargs)
        return Output(whole, self._replaced(whole)[1])

    def _shape(self, part: Any) -> tuple[int, ...]:
        if isinstance(part, list) or self._arrays.is_array(part):
            return shape_of(part)
        if not isinstance(part, (*_PLAIN, tuple, dict)) and not hasattr(part, "dtype"):
            raise _unbatchable(
                f"The model returns one {type_name(part)}, which has no rows. {_RETURN_ROWS} "
                "For a cache, pass use_cache=False."
            )
        return ()

    def find_layout(self, rows: Rows, tile: int) -> bool:
        """Find the outputs' batch axes, and return whether it takes other sizes than `tile`."""
        try:
            outputs, is_flexible = [self._call(rows, [0] * count) for count in (2, 3)], True
        except Exception:  # noqa: BLE001  # if it is not for the size, the next call raises it too
            is_flexible = False
        if not is_flexible:
            outputs = [self._call(rows, [0] * tile)]
        self._layout, counts = [], (2, 3) if is_flexible else (tile,)
        for parts in zip(*(each.parts for each in outputs)):
            lengths = list(zip(*map(self._shape, parts)))
            has_rows = counts in lengths
            self._layout.append((lengths.index(counts), len(lengths)) if has_rows else None)
        if not any(self._layout):
            raise _unbatchable(
                "No output has exactly one row for each row of the input. If the rows are on "
                "another axis, pass batch_axis= to batch_invariant()."
            )
        self.require_same_rest(outputs[0], outputs[-1])
        return is_flexible

    def run(self, rows: Rows, chosen: Sequence[int]) -> Output:
        whole, parts = self._call(rows, chosen)
        if len(parts) != len(self._layout):
            raise _unbatchable(f"The model's outputs change in number. {_RETURN_ROWS}")
        for number, layout in enumerate(self._layout):
            if layout and len(chosen) == 1 and len(self._shape(parts[number])) == layout[1] - 1:
                parts[number] = parts[number][(*[slice(None)] * layout[0], None)]  # it squeezes
            if layout and (shape := self._shape(parts[number]))[layout[0] :][:1] != (len(chosen),):
                raise _unbatchable(f"{len(chosen)} rows give an output of shape {shape}.")
        # A copy, since a runtime may write its next result to the same memory.
        return self.picked(Output(whole, parts), range(len(chosen)))

    def picked(self, output: Output, rows: Sequence[int]) -> Output:
        parts = [
            self._arrays.take(part, list(rows), layout[0]) if layout else part
            for part, layout in zip(output.parts, self._layout)
        ]
        return Output(output.whole, parts)

    def batched(self, output: Output) -> list[Any]:
        return list(itertools.compress(output.parts, self._layout))

    def differences(
        self, a: Output, b: Output, tolerance: Tolerance = SAME_WAY
    ) -> list[Difference]:
        return list(compare(flatten(self.batched(a)), flatten(self.batched(b)), tolerance))

    def require_same_rest(self, a: Output, b: Output) -> None:
        for layout, ours, theirs in zip(self._layout, a.parts, b.parts):
            if layout is None and any(compare(flatten(ours), flatten(theirs))):
                raise _unbatchable(
                    f"The model returns one {type_name(ours)} for the batch as a whole, such as a "
                    f"loss. {_RETURN_ROWS}"
                )

    def rebuilt(self, output: Output) -> Any:
        return self._replaced(output.whole, output.parts)[0]

    def joined(self, outputs: Sequence[Output]) -> Output:
        first = outputs[0]
        for other in outputs[1:]:
            self.require_same_rest(first, other)
        parts = [
            self._join(pieces, layout[0]) if layout else pieces[0]
            for layout, *pieces in zip(self._layout, *(each.parts for each in outputs))
        ]
        return Output(first.whole, parts)

    def _padded(self, tokens: Any, length: int) -> Any:
        if not (missing := length - shape_of(tokens)[1]):
            return tokens
        padding = self._arrays.take(tokens, [0] * missing, 1) * 0 + self._pad_token
        return self._arrays.join([tokens, padding], 1)

    def _join(self, pieces: Sequence[Any], axis: int) -> Any:
        are_tokens = axis == 0 and len(shape_of(pieces[0])) == 2 and not holds_floats(pieces[0])
        if are_tokens and self._pad_token is not None:
            length = max(shape_of(each)[1] for each in pieces)
            pieces = [self._padded(each, length) for each in pieces]
        shapes = {(*shape[:axis], *shape[axis + 1 :]) for shape in map(shape_of, pieces)}
        if len(shapes) > 1:
            raise _unbatchable(
                f"The rows' outputs differ in shape ({', '.join(map(str, sorted(shapes)))}), so "
                "they cannot be joined. Have the model pad them to a fixed length."
            )
        return self._arrays.join(pieces, axis)
