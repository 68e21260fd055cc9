"""What `verify()` and `batch_invariant()` both need to cut a call's arguments into rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Union

from detsdk._contracts.arrays import Arrays
from detsdk._contracts.model import Arguments as Arguments
from detsdk._libraries import loaded_libraries
from detsdk._python import trees
from detsdk.errors import UsageTypeError

BatchAxis = Union[int, Mapping[Union[int, str], Union[int, None]]]
#: The batch axis of each batched argument, by its position or keyword.
Axes = dict[Any, int]


def check_axis(batch_axis: Any) -> None:
    """Raise unless the value is a `BatchAxis`."""
    axes = axes_of([0], batch_axis).values()
    if any(not isinstance(axis, int) or isinstance(axis, bool) for axis in axes):
        raise UsageTypeError(
            "batch_axis must be an integer, or map arguments' positions and keywords to integers "
            f"or None, not {batch_axis!r}.",
            code="bad-option",
        )


def axes_of(keys: Sequence[Any], batch_axis: BatchAxis) -> Axes:
    """The axes that a mapping names, or one axis for each of the keys."""
    if isinstance(batch_axis, Mapping):
        return {key: axis for key, axis in batch_axis.items() if axis is not None}
    return dict.fromkeys(keys, batch_axis)


def by_key(arguments: Arguments) -> dict[Any, Any]:
    """The arguments by position or keyword."""
    return {**dict(enumerate(arguments[0])), **arguments[1]}


def changed(arguments: Arguments, axes: Axes, change: Callable[[Any, int], Any]) -> Arguments:
    """The arguments, with `change(part, axis)` in the place of each part of the batched ones."""

    def of(key: Any, value: Any) -> Any:
        return trees.replaced(value, lambda part: change(part, axes[key])) if key in axes else value

    args = tuple(of(*each) for each in enumerate(arguments[0]))
    return args, {key: of(key, value) for key, value in arguments[1].items()}


def shape_of(batch: Any) -> tuple[int, ...]:
    """An array's shape, or a list's length."""
    return (len(batch),) if isinstance(batch, list) else tuple(map(int, batch.shape))


def rows_in(batch: Any, axis: int) -> int | None:
    """The length along an axis, or None if there is no such axis."""
    shape = shape_of(batch)
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def is_texts(value: Any) -> bool:
    """Whether the value is a batch of strings."""
    return isinstance(value, list) and bool(value) and all(type(each) is str for each in value)


class AnyArrays:
    """Picks and joins rows, of lists and of the arrays of any library that is loaded now."""

    def __init__(self) -> None:
        self._kinds = [library.arrays for library in loaded_libraries()]

    def kind_of(self, value: Any) -> Arrays | None:
        return next((each for each in self._kinds if each.is_array(value)), None)

    def is_array(self, value: Any) -> bool:
        return self.kind_of(value) is not None

    def take(self, batch: Any, rows: Sequence[int], axis: int) -> Any:
        kind = self.kind_of(batch)
        return kind.take(batch, rows, axis) if kind else [batch[row] for row in rows]

    def join(self, parts: Sequence[Any], axis: int) -> Any:
        kind = self.kind_of(parts[0])
        return kind.join(parts, axis) if kind else [row for part in parts for row in part]
