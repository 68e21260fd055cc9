"""Saving what an argument holds, to put it back in place.

Copies would not do: an optimizer's copy no longer trains the model, and a copied view no longer
shows its buffer, so the runs would agree without having done the work.
"""

from __future__ import annotations

import enum
import io
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from detsdk._contracts.arrays import Saved
from detsdk._contracts.controls import Undo
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import ATOMS, is_users_class, type_name
from detsdk._python.walker import Node, is_transparent, traverse
from detsdk._verify.calls.state.pickled import Pickled
from detsdk._verify.calls.state.shallow import SAVED_BY_ITEMS, save_attributes, save_items
from detsdk.errors import UsageTypeError, describe

_IMMUTABLE = {*ATOMS, complex, range, object}
#: Objects with their saved contents, each before its parts.
_SavedObjects = list[tuple[object, Saved]]


class Saver:
    """Saves each object once, however many arguments hold it."""

    def __init__(self) -> None:
        #: Why the runs share an object as the last one left it, by its type's name.
        self.shared: dict[str, str] = {}
        self.files: list[io.IOBase] = []
        self._arrays = [library.arrays for library in loaded_libraries()]
        self._generators = [library.generators for library in loaded_libraries()]
        self._seen: dict[int, object] = {}

    def save(self, argument: object) -> _SavedObjects:
        """Save all that an argument holds, for `restore`."""
        found: _SavedObjects = []

        def visit(value: object, is_direct: bool) -> list[Node] | None:
            """`is_direct` says that only containers lie between the value and the call."""
            if id(value) in self._seen or _is_left_alone(value):
                return None
            if is_direct:
                _refuse_if_used_up(value)
            try:
                steps = self._save_one(value, is_direct)
            except Exception as error:  # noqa: BLE001  # the report's notes carry it
                self.shared.setdefault(type_name(value), describe(error))
                steps = [Saved()]
            if steps:
                self._seen[id(value)] = value
            found.extend((value, saved) for saved in steps)
            is_direct = is_direct and issubclass(type(value), SAVED_BY_ITEMS)
            return [(p, is_direct) for saved in steps for p in saved.parts if not _is_constant(p)]

        traverse([(argument, True)], visit)
        return found

    def restore(self, objects: _SavedObjects) -> bool:
        """Put the objects back, and say whether any had changed."""
        changed = False
        for value, saved in reversed(objects):  # an object may be rebuilt from its parts
            try:
                changed |= saved.restore()
            except Exception as error:  # noqa: BLE001  # the report's notes carry it
                self.shared.setdefault(type_name(value), describe(error))
        return changed

    def _save_one(self, value: Any, is_direct: bool) -> list[Saved]:
        kind = type(value)
        if kind in SAVED_BY_ITEMS:
            return [save_items(value)]
        if saved := self._save_by_library(value):
            return [saved]
        if rewind := self._save_generator(value):
            # One inside an object is that object's noise, and rewinding it would hide that.
            return [Saved.unwatched(rewind)] if is_direct else []
        if issubclass(kind, io.IOBase):
            saved = _save_file(value)
            self.files.append(value)
            return [saved]
        if is_transparent(kind) or issubclass(kind, bytearray):
            return [save_items(value), save_attributes(value)]
        if issubclass(kind, Iterator):
            raise TypeError("an iterator cannot be rewound")
        pickled = Pickled(value, self._is_kept_apart).saved(self._save_by_library)
        # A library's __getstate__ can leave out what a subclass adds.
        return [pickled, save_attributes(value)] if is_users_class(kind) else [pickled]

    def _save_by_library(self, value: object) -> Saved | None:
        arrays = () if type(value) in SAVED_BY_ITEMS else self._arrays
        return next((each.save_value(value) for each in arrays if each.can_save(value)), None)

    def _save_generator(self, value: object) -> Undo | None:
        return next(filter(None, (each.save_generator(value) for each in self._generators)), None)

    def _is_kept_apart(self, value: object) -> bool:
        """Whether a library's object only refers to it, so that its pickle must not copy it."""
        if type(value) in _IMMUTABLE or type(value) in SAVED_BY_ITEMS:
            return False
        if _is_left_alone(value) or is_users_class(type(value)):
            return True
        is_known = any(each.can_save(value) for each in self._arrays)
        return is_known or self._save_generator(value) is not None


def _is_constant(value: Any) -> bool:
    """Whether it plainly cannot change. This is quick, since a data set holds millions."""
    kind = type(value)
    return kind in _IMMUTABLE or (kind is tuple and _IMMUTABLE.issuperset(map(type, value)))


def _is_left_alone(value: object) -> bool:
    # A model is the thing under test, not its input.
    kind = type(value)
    return kind in _IMMUTABLE or callable(value) or issubclass(kind, (ModuleType, enum.Enum))


def _refuse_if_used_up(value: object) -> None:
    if issubclass(type(value), Iterator) and not issubclass(type(value), io.IOBase):
        raise UsageTypeError(
            f"An argument is of type {type_name(value)}, which the first run would use up. "
            "Pass a list instead.",
            code="used-up-argument",
        )


def _save_file(file: Any) -> Saved:
    if not (file.readable() and file.seekable()):
        raise TypeError("only a file that can be read again is rewound")
    position = file.tell()
    is_in_memory = isinstance(file, (io.BytesIO, io.StringIO))
    contents = file.getvalue() if is_in_memory else None

    def rewind() -> None:
        if is_in_memory and file.getvalue() != contents:
            file.seek(0)
            file.truncate()
            file.write(contents)
        file.seek(position)

    return Saved.unwatched(rewind)
