"""Generators that the program makes without a seed."""

from __future__ import annotations

import weakref
from types import FrameType
from typing import Any

from detsdk._random import draw_purposes, lock_state, scopes
from detsdk._random.draw_sources import Asker, asker_of
from detsdk._random.keys import Key

# By id(), since a generator need not be hashable.
_known: dict[int, tuple[weakref.ref[Any], Key]] = {}


def key_for(kind: str, *through: str) -> Key | None:
    """None if the caller is to get real entropy."""
    frame = scopes.asking_frame(*through)
    site = scopes.site_of(frame)
    if frame is not None and lock_state.settings is not None:
        is_exempt = site.is_in(tuple(lock_state.settings.exempt))
        if is_exempt or (kind == "numpy" and _is_for_labels(frame)):
            draw_purposes.note_left_random(frame, is_known=is_exempt)
            return None
    return scopes.next_key(kind, site)


def _is_for_labels(frame: FrameType) -> bool:
    is_library = asker_of(frame.f_globals) is not Asker.COMPUTES
    return is_library and draw_purposes.is_generator_for_labels(frame)


def track(generator: object, key: Key) -> None:
    """A generator goes by its first key: a resumed run makes it again, but skips what followed."""
    address, known = id(generator), _known
    if address not in known and type(generator).__weakrefoffset__:
        known[address] = weakref.ref(generator, lambda _: known.pop(address, None)), key


def forget(generator: object) -> None:
    """It was made without a seed only to be given another's state."""
    _, own = _known.pop(id(generator), (None, None))
    scopes.give_back(lambda key: key == own)


def is_tracked(generator: object) -> bool:
    return id(generator) in _known


def tracked(kind: type) -> list[tuple[str, Any]]:
    alive = [(str(key), reference()) for reference, key in list(_known.values())]
    return [(name, each) for name, each in alive if isinstance(each, kind)]
