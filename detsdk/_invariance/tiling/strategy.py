"""Tiling for one model: a `CheckedTiles` for each of its methods and each shape of its input."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any

from detsdk._contracts.model import Function
from detsdk._invariance.rows import Rows, holds_floats
from detsdk._invariance.tiling.checked_tiles import CheckedTiles
from detsdk._invariance.tiling.tiles import Tiles
from detsdk._libraries import computing_libraries
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._random import lock_state, requests
from detsdk._values.arrays import Tolerance
from detsdk._values.batching import AnyArrays, Arguments, BatchAxis, shape_of
from detsdk._values.models import bytes_in, tolerance_for
from detsdk.errors import Message, describe

_OTHER_LENGTH = Message(
    "batch_invariant has been given tokens of several lengths. A row that is padded to another "
    "length is another input, with other bits. Pad to one length, as with padding='max_length'.",
    code="length-varies",
)


class Tiling:
    """Makes a model's calls invariant by giving it `tile` rows at a time."""

    def __init__(
        self, model: Any, tile: int, batch_axis: BatchAxis, *, minds_padding: bool = True
    ) -> None:
        self._minds_padding = minds_padding
        self._model, self.tile, self.batch_axis = model, tile, batch_axis
        self._checked: dict[Hashable, CheckedTiles] = {}
        #: For each array of tokens: its first length, and the largest batch so far.
        self._token_shapes: dict[Hashable, tuple[int, int]] = {}
        self.last_tile: int | None = None

    @functools.cached_property
    def _objects(self) -> list[object]:
        return reachable([self._model])

    def infer(self, function: Function, method: str, arguments: Arguments) -> Any:
        """The result of the model's `method`, which is empty for a call of the model itself."""
        models = [library.model for library in computing_libraries().values()]
        rows, (args, kwargs) = Rows(arguments, self.batch_axis, AnyArrays()), arguments
        with ExitStack() as stack:
            stack.enter_context(requests.holding(requests.in_tiles, True))
            modes = tuple(stack.enter_context(each.inferring(self._objects)) for each in models)
            if not rows.size:
                return function(*args, **kwargs)
            # Single rows have no neighbours, so there is nothing to test again at another length.
            key = method, modes, rows.signature(with_lengths=self.tile > 1)
            if self._minds_padding:
                self._watch_lengths(rows)
            if key not in self._checked:
                pads = (each.pad_token(self._model, method, kwargs) for each in models)
                tiles = Tiles(function, rows.arrays, next((n for n in pads if n is not None), None))
                precisions = {name for each in models for name in each.precisions(self._objects)}
                tolerance = _tolerance(precisions, rows)
                checked = CheckedTiles(tiles, rows, self.tile, tolerance, self._bytes_of_weights())
                self._checked.setdefault(key, checked)
            output = self._checked[key].run(rows)
        self.last_tile = self._checked[key].tile
        return output

    def _bytes_of_weights(self) -> int:
        try:
            found = (
                each.weights.state_of(self._objects) for each in computing_libraries().values()
            )
            return sum(map(bytes_in, {id(part): part for each in found for part in each}.values()))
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


def _tolerance(precisions: set[str], rows: Rows) -> Tolerance:
    known = tolerance_for(precisions, trees.leaves(rows.arguments, rows.arrays.is_array))
    # Doubles and Python floats often come from float32 arithmetic that cannot be seen.
    return known if known.coarsest or "float64" in precisions else Tolerance("float32")
