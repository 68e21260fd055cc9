"""Finding which inputs and outputs are batched, and calling the function on chosen rows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._contracts.model import CheckSkippedError
from detsdk._python import trees
from detsdk._values.arrays import Tolerance, scale_of
from detsdk._values.batching import Axes, axes_of, by_key, changed, is_texts, rows_in, shape_of
from detsdk._values.flatten import Leaves
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import some
from detsdk.errors import UsageError

_MOST_GUESSES = 6


class Batches:
    """A call whose rows can be chosen. One that is not batched skips the check."""

    def __init__(self, call: CallUnderTest) -> None:
        call.require_repeatable()
        self._call = call
        #: Why it takes no other number of rows, if so.
        self.why_fixed: str | None = None
        self._find_axes()
        call.notes += self._notes()

    def _find_axes(self) -> None:
        guesses = list(self._guesses())[:_MOST_GUESSES]
        if not guesses:
            raise CheckSkippedError("No argument is an array with rows along batch_axis.")
        reasons, working = [], []
        for self._axes, self.size in guesses:
            try:
                self._outputs = self._batched_outputs()
            except CheckSkippedError as error:
                reasons.append(error)
                continue
            # A weight's rows can be varied too, but they come out on another axis.
            if {0, *self._axes.values()} & {*self._outputs.values()}:
                return
            working.append((self._axes, self.size, self._outputs))
        if working:
            self._axes, self.size, self._outputs = working[0]
            return
        self._axes, self.size = guesses[0]
        self._outputs = self._outputs_of_fixed_size()
        if not (self._outputs and reasons[0].__cause__):
            raise CheckSkippedError(f"It is not batched. {reasons[0]}")
        self.why_fixed = reasons[0].message

    def _notes(self) -> Iterator[str]:
        """What was guessed, where there was a choice."""
        if len(by_key(self._call.inputs.fresh())) > len(self._axes):
            names = [f"{key!r} along axis {axis}" for key, axis in self._axes.items()]
            yield f"Taken for the batch: argument {', '.join(names)}. batch_axis= names others."
        if others := [each for each in _arrays(self._call.baseline) if each not in self._outputs]:
            yield f"Not batched, so not compared row by row: {some(others)}."

    def _is_batch(self, value: Any) -> bool:
        return is_texts(value) or self._call.arrays.is_array(value)

    def _guesses(self) -> Iterator[tuple[Axes, int]]:
        """All arguments with one number of rows, then each alone: a square weight looks alike."""
        named, batch_axis = by_key(self._call.inputs.fresh()), self._call.options.batch_axis
        for key in batch_axis.keys() - named.keys() if isinstance(batch_axis, Mapping) else ():
            message = f"batch_axis names the argument {key!r}, which was not given."
            raise UsageError(message, code="bad-option")
        axes = axes_of(list(named), batch_axis)
        sizes = {
            key: [rows_in(each, axis) for each in trees.leaves(named[key], self._is_batch)]
            for key, axis in axes.items()
        }
        # Weights come in several sizes, and a batch in one.
        keys = sorted(sizes, key=lambda key: len(set(sizes[key])))
        for size in dict.fromkeys(size for key in keys for size in sizes[key] if size):
            fitting = [key for key in keys if size in sizes[key]]
            yield {key: axes[key] for key in fitting}, size
            if isinstance(batch_axis, Mapping):
                continue
            # A recurrent layer's state has its rows on another axis.
            others = {key: self._axis_with(named[key], size) for key in named if key not in fitting}
            if more := {key: axis for key, axis in others.items() if axis is not None}:
                yield {**{key: axes[key] for key in fitting}, **more}, size
            yield from (({key: axes[key]}, size) for key in fitting if len(fitting) > 1)

    def _axis_with(self, value: Any, size: int) -> int | None:
        shapes = map(shape_of, trees.leaves(value, self._call.arrays.is_array))
        axes = {axis for shape in shapes for axis, length in enumerate(shape) if length == size}
        return axes.pop() if len(axes) == 1 else None

    def _with_rows(self, rows: Sequence[int]) -> dict[str, Array]:
        def take(part: Any, axis: int) -> Any:
            fits = self._is_batch(part) and rows_in(part, axis) == self.size
            return self._call.arrays.take(part, rows, axis) if fits else part

        return _arrays(self._call.attempt(change=lambda given: changed(given, self._axes, take)))

    def _batched_outputs(self) -> dict[str, int]:
        """The axis of each output in which one axis, and no other, follows the number of rows."""
        sizes = 2, 3
        try:
            small, large = (self._with_rows([0] * size) for size in sizes)
        except CheckSkippedError as error:
            raise CheckSkippedError(f"With another number of rows: {error}") from error
        outputs = {}
        for place in small.keys() & large.keys():
            shapes = small[place].data.shape, large[place].data.shape
            moved = [axis for axis, (a, b) in enumerate(zip(*shapes)) if a != b]
            if len(moved) == 1 and tuple(shape[moved[0]] for shape in shapes) == sizes:
                outputs[place] = moved[0]
        if not outputs:
            raise CheckSkippedError("No output has one row for each row of the input.")
        return {place: outputs[place] for place in small if place in outputs}

    def _outputs_of_fixed_size(self) -> dict[str, int]:
        axis = next(iter(self._axes.values()))
        arrays = _arrays(self._call.baseline).items() if self.size > 1 else ()
        return {place: axis for place, each in arrays if rows_in(each.data, axis) == self.size}

    def run(self, rows: Sequence[int]) -> dict[str, Array]:
        """The batched outputs for these rows of the inputs, each with its rows first."""
        arrays, found = self._with_rows(rows), {}
        for place, axis in self._outputs.items():
            if place not in arrays:
                raise CheckSkippedError(f"With {len(rows)} rows it gives no {place}.")
            data = arrays[place].data
            usual = self._call.baseline.get(place)
            has_lost_axis = isinstance(usual, Array) and data.ndim < usual.data.ndim
            if rows_in(data, axis) != len(rows) or has_lost_axis:
                if len(rows) > 1:
                    reason = f"With {len(rows)} rows, {place} has the shape {data.shape}."
                    raise CheckSkippedError(reason)
                data = np.expand_dims(data, min(axis, data.ndim))  # it squeezes a single row
            found[place] = dataclasses.replace(arrays[place], data=np.moveaxis(data, axis, 0))
        return found

    def samples(self) -> list[int]:
        """The first, the middle and the last row."""
        return list(dict.fromkeys((0, self.size // 2, self.size - 1)))

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        """The call's, at the whole batch's scale, since one row can be near zero by chance."""
        scales = {place: scale_of(each) for place, each in _arrays(self._call.baseline).items()}
        return dataclasses.replace(self._call.tolerance, scales=scales)


def _arrays(leaves: Leaves) -> dict[str, Array]:
    return {place: leaf for place, leaf in leaves.items() if isinstance(leaf, Array)}


def picked(outputs: Mapping[str, Array], rows: Sequence[int]) -> Leaves:
    """These rows of each output."""
    return {place: dataclasses.replace(a, data=a.data[list(rows)]) for place, a in outputs.items()}
