"""Saving what an argument holds, to put it back in place.

Copies would not do: an optimizer's copy no longer trains the model, and a copied view no longer
shows its buffer, so the runs would agree without having done the work.
"""

from __future__ import annotations

import dataclasses
import enum
import io
from collections import UserDict, UserList
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from detsdk._contracts.arrays import Saved
from detsdk._contracts.controls import Undo
from detsdk._libraries import loaded_libraries
from detsdk._python.objects import ATOMS, is_users_class, is_wholly_users, type_name
from detsdk._verify.calls.state.pickled import Pickled
from detsdk._verify.calls.state.shallow import CONTAINERS, save_attributes, save_items
from detsdk.errors import UsageTypeError, describe

_IMMUTABLE = {*ATOMS, complex, range, object}
_OPEN = (*CONTAINERS, UserDict, UserList, SimpleNamespace)


class Saver:
    """Saves each object once, however many arguments hold it."""

    def __init__(self) -> None:
        #: Why the runs share an object as the last one left it, by its type's name.
        self.shared: dict[str, str] = {}
        self.files: list[io.IOBase] = []
        self._arrays = [library.arrays for library in loaded_libraries()]
        self._generators = [library.generators for library in loaded_libraries()]
        self._seen: dict[int, object] = {}

    def save(self, argument: object) -> list[tuple[object, Saved]]:
        found = []
        # The flag says that only lists, tuples and dicts lie between the value and the call.
        waiting = [(argument, True)]
        while waiting:
            value, is_direct = waiting.pop()
            if id(value) in self._seen or _is_left_alone(value):
                continue
            if is_direct:
                _refuse_if_used_up(value)
            try:
                steps = self._save_one(value, is_direct)
            except Exception as error:  # noqa: BLE001  # the report's notes carry it
                self.share(value, error)
                steps = [Saved()]
            if steps:
                self._seen[id(value)] = value
            is_direct = is_direct and issubclass(type(value), CONTAINERS)
            for saved in steps:
                found.append((value, saved))
                waiting += [(part, is_direct) for part in saved.parts if not _is_constant(part)]
        return found

    def share(self, value: object, error: Exception) -> None:
        self.shared.setdefault(type_name(value), describe(error))

    def _save_one(self, value: Any, is_direct: bool) -> list[Saved]:
        kind = type(value)
        if kind in CONTAINERS:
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
        if issubclass(kind, _OPEN) or dataclasses.is_dataclass(kind) or is_wholly_users(kind):
            return [save_items(value), save_attributes(value)]
        if issubclass(kind, Iterator):
            raise TypeError("an iterator cannot be rewound")
        pickled = Pickled(value, self._is_kept_apart).saved(self._save_by_library)
        # A library's __getstate__ can leave out what a subclass adds.
        return [pickled, save_attributes(value)] if is_users_class(kind) else [pickled]

    def _save_by_library(self, value: object) -> Saved | None:
        arrays = () if type(value) in CONTAINERS else self._arrays
        return next((each.save_value(value) for each in arrays if each.can_save(value)), None)

    def _save_generator(self, value: object) -> Undo | None:
        return next(filter(None, (each.save_generator(value) for each in self._generators)), None)

    def _is_kept_apart(self, value: object) -> bool:
        """What a library's object only refers to, and its pickle must not copy."""
        if type(value) in _IMMUTABLE or type(value) in CONTAINERS:
            return False
        if _is_left_alone(value) or is_users_class(type(value)):
            return True
        is_known = any(each.can_save(value) for each in self._arrays)
        return is_known or self._save_generator(value) is not None


def _is_constant(value: Any) -> bool:
    """Quick, since a data set holds millions of these."""
    kind = type(value)
    return kind in _IMMUTABLE or (kind is tuple and _IMMUTABLE.issuperset(map(type, value)))


def _is_left_alone(value: object) -> bool:
    # A model is the thing under test, not its input.
    kind = type(value)
    return kind in _IMMUTABLE or callable(value) or issubclass(kind, (ModuleType, enum.Enum))


def _refuse_if_used_up(value: object) -> None:
    if issubclass(type(value), Iterator) and not issubclass(type(value), io.IOBase):
        raise UsageTypeError(
            f"An argument is a {type_name(value)}, which the first run would use up. "
            "Pass a list instead."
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
