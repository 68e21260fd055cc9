"""Saving a library's object, such as an optimizer or a DataFrame, by what it would pickle.

Pickling tells data from live machinery: it refuses a session or a thread pool, whose insides must
not be rewound. The bytes never leave this process.
"""

from __future__ import annotations

import copy
import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Saved
from detsdk._python.objects import ATOMS, instance_dict
from detsdk._verify.calls.state.shallow import save_attributes, save_items

_PROTOCOL = 4
_MANY_ITEMS = 1000


class Pickled:
    """An object's pickle, without the parts that are kept apart and saved by themselves."""

    def __init__(self, value: Any, is_kept_apart: Callable[[object], bool]) -> None:
        self._value, self._is_kept_apart = value, is_kept_apart
        self._apart: dict[str, object] = {}
        self._inside: dict[int, object] = {id(value): value}
        self._dump(self._inside, self._apart)
        for part in self._inside.values():
            instance_dict(part)  # looking creates it, which some pickles show
        self._bytes = self._dump({}, self._apart)
        if self._dump({}, {}) != self._bytes:
            raise TypeError("it pickles differently each time")

    def saved(self, save_array: Callable[[object], Saved | None]) -> Saved:
        """What puts the object back: in place if it can, and else through `__setstate__`."""

        def save_inside() -> list[Saved]:
            savers = save_array, save_items, save_attributes
            return [saved for part in self._inside.values() for s in savers if (saved := s(part))]

        as_found = save_inside()

        def restore() -> bool:
            if self._is_as_found():
                return False
            as_left = save_inside()
            for saved in as_found:  # in place first: others may hold these parts too
                saved.restore()
            try:
                if not self._is_as_found():
                    self._set_state()
            except Exception:
                for saved in as_left:  # half of it put back would be worse than none
                    saved.restore()
                raise
            return True

        return Saved(restore, list(self._apart.values()))

    def _key_if_apart(self, part: Any) -> object:
        # A small array or list is often made for the pickle, so only its contents can be compared.
        if isinstance(part, (np.ndarray, np.generic)):
            if part.size < _MANY_ITEMS or not isinstance(part, np.ndarray):
                return None
            return part.ctypes.data, part.shape, part.strides, str(part.dtype)
        is_large = type(part) in (list, dict) and len(part) >= _MANY_ITEMS
        return id(part) if is_large or part is self._value or self._is_kept_apart(part) else None

    def _is_as_found(self) -> bool:
        try:
            return self._dump({}, {}) == self._bytes
        except Exception:  # noqa: BLE001  # it could be pickled before, so it has changed
            return False

    def _dump(self, inside: dict[int, object], apart: dict[str, object]) -> bytes:
        def persistent_id(part: object) -> object:
            if type(part) in ATOMS:
                return None
            key = self._key_if_apart(part)
            if key is None:
                inside[id(part)] = part
                return None
            # As text, since the pickler would call back for each item of a tuple.
            apart[repr(key)] = part
            return repr(key)

        reduced = self._value.__reduce_ex__(_PROTOCOL)
        file = io.BytesIO()
        hooks = {"persistent_id": staticmethod(persistent_id)}
        pickler = type("Pickler", (pickle.Pickler,), hooks)(file, _PROTOCOL)
        pickler.dump(None if isinstance(reduced, str) else (*reduced, None)[1:3])
        return file.getvalue()

    def _set_state(self) -> None:
        def persistent_load(key: str) -> object:
            part = self._apart[key]
            # pandas would not know that a rebuilt frame shares this memory with another.
            is_writable = isinstance(part, np.ndarray) and part.flags.writeable
            return copy.copy(part) if is_writable else part

        hooks = {"persistent_load": staticmethod(persistent_load)}
        _, state = type("Unpickler", (pickle.Unpickler,), hooks)(io.BytesIO(self._bytes)).load()
        if state is None or not hasattr(type(self._value), "__setstate__"):
            raise TypeError("the function changes it, and it has no way to set its state")
        self._value.__setstate__(state)
