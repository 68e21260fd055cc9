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
from detsdk._values.flatten import Leaves
from detsdk._verify.calls.call_under_test import Arguments, BatchAxis, CallUnderTest
from detsdk.errors import UsageError

_MOST_GUESSES = 6

#: The batch axis of each batched argument, by its position or keyword.
Axes = dict[Any, int]


class Batches:
    def __init__(self, trial: CallUnderTest, batch_axis: BatchAxis) -> None:
        """Raises NotRunError if the function is not batched."""
        self._trial, self.is_fixed = trial, False
        guesses = list(self._guesses(batch_axis))[:_MOST_GUESSES]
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
        self.is_fixed, self.why_fixed = True, str(reasons[0])

    def notes(self) -> Iterator[str]:
        """What was guessed, where there was a choice."""
        args, kwargs = self._trial.inputs.fresh()
        if len(args) + len(kwargs) > len(self._axes):
            names = [f"{key!r} along axis {axis}" for key, axis in self._axes.items()]
            yield f"Taken for the batch: argument {', '.join(names)}. batch_axis= names others."
        if others := [
            place for place in _arrays(self._trial.baseline) if place not in self._outputs
        ]:
            more = f" and {len(others) - 3} more" if len(others) > 3 else ""
            yield f"Not batched, so not compared row by row: {', '.join(others[:3])}{more}."

    def _is_batch(self, value: Any) -> bool:
        is_texts = isinstance(value, list) and value and all(type(each) is str for each in value)
        return bool(is_texts or self._trial.is_array(value))

    def _guesses(self, batch_axis: BatchAxis) -> Iterator[tuple[Axes, int]]:
        """All arguments with one number of rows, then each alone: a square weight looks alike."""
        args, kwargs = self._trial.inputs.fresh()
        named: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        if isinstance(batch_axis, Mapping):
            for key in batch_axis.keys() - named.keys():
                raise UsageError(f"batch_axis names the argument {key!r}, which was not given.")
            axes = {key: axis for key, axis in batch_axis.items() if axis is not None}
        else:
            axes = dict.fromkeys(named, batch_axis)
        sizes = {
            key: [_rows_in(each, axis) for each in trees.leaves(named[key], self._is_batch)]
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
        shapes = [tuple(each.shape) for each in trees.leaves(value, self._trial.is_array)]
        axes = {axis for shape in shapes for axis, length in enumerate(shape) if length == size}
        return axes.pop() if len(axes) == 1 else None

    def _call(self, rows: Sequence[int]) -> Leaves:
        def cut(key: Any, value: Any) -> Any:
            def take(part: Any) -> Any:
                if not self._is_batch(part) or _rows_in(part, self._axes[key]) != self.size:
                    return part
                arrays = self._trial.arrays_of(part)
                return (
                    arrays.take(part, rows, self._axes[key]) if arrays else [part[n] for n in rows]
                )

            return trees.replaced(value, take) if key in self._axes else value

        def change(arguments: Arguments) -> Arguments:
            args, kwargs = arguments
            return tuple(map(cut, range(len(args)), args)), {
                k: cut(k, v) for k, v in kwargs.items()
            }

        return self._trial.attempt(change=change)

    def _batched_outputs(self) -> dict[str, int]:
        """Those in which one axis, and no other, follows the number of rows."""
        sizes = 2, 3
        try:
            small, large = (_arrays(self._call([0] * size)) for size in sizes)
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
        arrays = _arrays(self._trial.baseline).items() if self.size > 1 else ()
        return {place: axis for place, each in arrays if _rows_in(each.data, axis) == self.size}

    def run(self, rows: Sequence[int]) -> dict[str, Array]:
        """The batched outputs for these rows of the inputs, each with its rows first."""
        arrays, found = _arrays(self._call(rows)), {}
        for place, axis in self._outputs.items():
            if place not in arrays:
                raise CheckSkippedError(f"With {len(rows)} rows it gives no {place}.")
            data = arrays[place].data
            if _rows_in(data, axis) != len(rows) or data.ndim < self._dimensions(place):
                if len(rows) > 1:
                    raise CheckSkippedError(
                        f"With {len(rows)} rows, {place} has the shape {data.shape}."
                    )
                data = np.expand_dims(data, min(axis, data.ndim))  # it squeezes a single row
            found[place] = dataclasses.replace(arrays[place], data=np.moveaxis(data, axis, 0))
        return found

    def _dimensions(self, place: str) -> int:
        given = self._trial.baseline.get(place)
        return int(given.data.ndim) if isinstance(given, Array) else 0

    def samples(self) -> list[int]:
        return list(dict.fromkeys((0, self.size // 2, self.size - 1)))

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        """One row's output can be near zero by chance, so the whole batch gives the scale."""
        scales = {place: scale_of(each) for place, each in _arrays(self._trial.baseline).items()}
        return dataclasses.replace(self._trial.tolerance, scales=scales)


def _arrays(leaves: Leaves) -> dict[str, Array]:
    return {place: leaf for place, leaf in leaves.items() if isinstance(leaf, Array)}


def _rows_in(batch: Any, axis: int) -> int | None:
    shape = (len(batch),) if isinstance(batch, list) else tuple(batch.shape)
    return int(shape[axis]) if -len(shape) <= axis < len(shape) else None


def picked(outputs: Mapping[str, Array], rows: Sequence[int]) -> Leaves:
    return {place: dataclasses.replace(a, data=a.data[list(rows)]) for place, a in outputs.items()}
