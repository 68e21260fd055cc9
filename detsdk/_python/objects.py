"""Looking inside any object without running its code, which could wake a lazy proxy."""

from __future__ import annotations

import gc
import itertools
import sys
from types import FunctionType, MemberDescriptorType
from typing import Any

from detsdk._python.modules import is_user_file

ATOMS = {type(None), bool, int, float, str, bytes}
_STATELESS_BASES = ("builtins.object", "typing.Generic", "typing.Protocol", "abc.ABC")


def type_name(value: object) -> str:
    return _qualified(type(value)).removeprefix("builtins.")


def _qualified(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def builtin_base(value: object, bases: tuple[type, ...]) -> Any:
    """The first that it derives from, or None. A subclass may forbid or redefine its methods."""
    return next((base for base in bases if issubclass(type(value), base)), None)


def instance_dict(value: object) -> dict[str, Any] | None:
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):  # it has slots, or is a proxy written in C
        return None
    return found if issubclass(type(found), dict) else None


def slots(kind: type) -> list[MemberDescriptorType]:
    members = (
        each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values()
    )
    return [member for member in members if type(member) is MemberDescriptorType]


def filled_slots(value: object) -> dict[MemberDescriptorType, Any]:
    filled = {}
    for slot in slots(type(value)):
        try:
            filled[slot] = slot.__get__(value)
        except AttributeError:  # not assigned yet
            continue
    return filled


def attributes(value: object) -> dict[str, Any]:
    in_slots = {slot.__name__: item for slot, item in filled_slots(value).items()}
    return {**dict(dict.items(instance_dict(value) or {})), **in_slots}


def is_users_class(kind: type) -> bool:
    """Whether the program defines it, and not a library."""
    module = sys.modules.get(kind.__module__)
    path = getattr(module, "__file__", None)
    return is_user_file(path) if path else module is None or kind.__module__ == "__main__"


def is_wholly_users(kind: type) -> bool:
    """Whether no library and no C code has a share in its state."""
    constructor: object = kind.__new__
    is_python = constructor is object.__new__ or type(constructor) is FunctionType
    bases = kind.__mro__
    return is_python and all(_qualified(b) in _STATELESS_BASES or is_users_class(b) for b in bases)


def instances_of(*kinds: type) -> list[Any]:
    """Every live one that the garbage collector knows of.

    All in one native call: a thread that is building a tuple raises SystemError if it runs while
    the list of all objects is held.
    """
    everything, found = list[object](), list[Any]()
    is_wanted = map(issubclass, map(type, everything), itertools.repeat(kinds))
    steps = itertools.chain(
        map(everything.extend, itertools.starmap(gc.get_objects, [()])),
        map(found.extend, [itertools.compress(everything, is_wanted)]),
        map(list.clear, [everything]),
    )
    list(steps)
    return found
