"""Calling a model with arguments that were meant for another: moved, renamed and converted."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._contracts.model import Function
from detsdk._libraries import by_name, loaded_libraries
from detsdk._python import trees
from detsdk._values.batching import AnyArrays, Arguments
from detsdk._values.flatten import flatten
from detsdk.errors import UsageError, UsageTypeError

_SCALARS = (bool, int, float, str)
_MASK = -0.99e9


@dataclass(frozen=True)
class Slot:
    """Stands for one leaf of the user's arguments, and says what to make of it."""

    index: int
    #: None for what cannot become an array.
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    #: Whose array it is. Empty for Python's numbers and lists.
    library: str = ""
    #: The dtype in which it is handed over, or None to hand over the very object.
    target: str | None = None
    #: A new order of its axes.
    axes: tuple[int, ...] | None = None


def family(dtype: str) -> str:
    """Return "float", "integer", which includes booleans, or else the name."""
    if "float" in dtype:
        return "float"
    return "integer" if "int" in dtype or dtype == "bool" else dtype


def layouts(rank: int) -> list[tuple[int, ...]]:
    """The orders of axes that move the channels from the end to the front, and back."""
    if not 3 <= rank <= 5:
        return []
    return list(dict.fromkeys([(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)]))


def _is_table(value: Any) -> bool:
    """Whether it is a list of numbers or texts, or a list of such lists, as tokenizers give."""
    if type(value) is not list or not value:
        return False
    return all(type(each) in _SCALARS for each in value) or all(map(_is_table, value))


def _mapped(arguments: Arguments, change: Callable[[Any], Any]) -> Arguments:
    """The arguments with `change(leaf)` in the place of each leaf."""

    def of(part: Any) -> Any:
        is_leaf = isinstance(part, Slot) or _is_table(part) or not trees.parts_of(part)
        return _Done(change(part)) if is_leaf else part

    def whole(value: Any) -> Any:
        return trees.replaced(trees.replaced(value, of), _Done.opened)

    args, kwargs = arguments
    return tuple(map(whole, args)), {key: whole(value) for key, value in kwargs.items()}


class _Done:
    """Holds a leaf, so that a list that stays as it is does not get entered."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @staticmethod
    def opened(part: Any) -> Any:
        return part._value if type(part) is _Done else part


def slots_in(value: Any) -> list[Slot]:
    """The slots in a part of a template, in order."""
    return trees.leaves(value, lambda part: isinstance(part, Slot))


def with_slots(template: Arguments, change: Callable[[Slot], Any]) -> Arguments:
    """The template with `change(slot)` in the place of each slot."""
    return _mapped(template, change)


def template_of(arguments: Arguments) -> Arguments:
    """The arguments with a slot for each leaf."""
    numbers, libraries = itertools.count(), loaded_libraries()

    def slot(leaf: Any) -> Slot:
        index = next(numbers)
        # Variables and the like count too.
        library = next((each.name for each in libraries if each.arrays.can_save(leaf)), "")
        is_numbers = library or isinstance(leaf, _SCALARS) or _is_table(leaf)
        if (found := _read(leaf) if is_numbers else None) is None:
            return Slot(index)
        return Slot(index, found.data.shape, found.dtype, library)

    return _mapped(arguments, slot)


def _read(leaf: Any) -> Array | None:
    if isinstance(leaf, (np.ndarray, np.generic, list, *_SCALARS)):
        try:
            array = np.asarray(leaf)
        except ValueError:  # rows of several lengths
            return None
        is_text = array.dtype.kind in "USO"
        return Array("object", array.astype(object)) if is_text else Array(array.dtype.name, array)
    try:
        found = flatten(leaf).get("output")
    except UsageTypeError:  # it has no values, as an optimizer
        return None
    return found if isinstance(found, Array) else None


def outline(arguments: Arguments) -> str:
    """What tells two conversions of the same arguments apart."""

    def of(leaf: Any) -> str:
        is_array = arrays.is_array(leaf)
        facts = (getattr(leaf, each, None) for each in ("dtype", "shape", "device") if is_array)
        return " ".join(map(str, (type(leaf), *facts)))

    arrays = AnyArrays()
    return repr(_mapped(arguments, of))


class Fitted:
    """A model that takes the user's arguments, whatever it needs itself."""

    def __init__(self, fn: Function, template: Arguments, library: str, model: Any) -> None:
        self.fn, self.template = fn, template
        self._library, self._model = library, model
        self.__name__ = getattr(fn, "__name__", None) or type(fn).__name__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self.arguments((args, kwargs))
        return self.fn(*args, **kwargs)

    def arguments(self, given: Arguments) -> Arguments:
        """The model's own arguments."""
        leaves: list[Any] = []
        _mapped(given, leaves.append)
        return with_slots(self.template, lambda slot: self._converted(leaves[slot.index], slot))

    def _converted(self, leaf: Any, slot: Slot) -> Any:
        if slot.target is None or (found := _read(leaf)) is None:
            return leaf
        # A check that widens the inputs has widened the model too.
        is_real = family(found.dtype) in ("float", "integer")
        dtype = slot.target if is_real and found.dtype == slot.dtype else found.dtype
        given = found.data
        if found.decode or found.dtype == "bfloat16":
            given = np.asarray(found.decode(given) if found.decode else given).astype("float32")
        given = given.transpose(slot.axes) if slot.axes else given
        is_native = dtype != "bfloat16" and family(dtype) in ("float", "integer")
        with np.errstate(all="ignore"):  # always a copy, since a model may write to its input
            array = np.array(given, dtype if is_native else None, order="C")
        own = by_name()[self._library].model.as_input(self._model, array, dtype)
        if is_real and (made := _read(own)):
            _require_kept(given, found.dtype, made)
        return own


def _require_kept(given: Any, dtype: str, made: Array) -> None:
    """Raise unless the values are the same, or for floats only rounded."""
    if made.dtype in (dtype, "bfloat16"):
        return
    if family(dtype) == family(made.dtype) == "float":
        is_lost = np.isfinite(given) & ~np.isfinite(made.data)
        is_lost &= given > _MASK  # a mask stays one as -inf
    else:
        with np.errstate(all="ignore"):
            is_lost = (made.data != given) | (made.data.astype(given.dtype) != given)
    if is_lost.any():
        raise UsageError(
            f"An input holds {given[is_lost].flat[0]}, which a model that takes {made.dtype} "
            "cannot be given. Pass values that fit both models.",
            code="bad-model-input",
        )
