"""Putting one object's items and attributes back, without looking inside them."""

from __future__ import annotations

import operator
from typing import Any

from detsdk._contracts.arrays import Saved
from detsdk._python.objects import builtin_base, filled_slots, instance_dict
from detsdk._python.walker import CONTAINERS, children

SAVED_BY_ITEMS = (*CONTAINERS, bytearray)


def save_items(value: Any) -> Saved:
    """Save which items a container holds. For any other value it saves nothing."""
    base = builtin_base(value, SAVED_BY_ITEMS)
    if base is None:
        return Saved()
    is_mapping = issubclass(base, dict)

    def read() -> list[object]:
        if (inside := children(value)) is None:
            return list(bytearray.__iter__(value))
        return [*(inside.keys if is_mapping else ()), *inside.values]

    kept = read()

    def restore() -> bool:
        if _are_same(read(), kept):
            return False
        base.clear(value)
        if is_mapping:
            for key, item in zip(kept, kept[len(kept) // 2 :]):
                base.__setitem__(value, key, item)
        else:
            getattr(base, "update" if base is set else "extend")(value, kept)
        return True

    return Saved(restore, kept)


def save_attributes(value: object) -> Saved:
    """Save which objects its attributes are."""
    in_dict, in_slots = save_items(instance_dict(value)), filled_slots(value)

    def restore() -> bool:
        now = filled_slots(value)
        changed = list(now) != list(in_slots) or not _are_same(now.values(), in_slots.values())
        if changed:
            for slot in now.keys() - in_slots.keys():
                slot.__delete__(value)
            for slot, item in in_slots.items():
                slot.__set__(value, item)
        return in_dict.restore() or changed

    return Saved(restore, [*in_dict.parts, *in_slots.values()])


def _are_same(ours: Any, theirs: Any) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
