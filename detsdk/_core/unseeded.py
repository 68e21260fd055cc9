"""Generators that the program makes without a seed."""

from __future__ import annotations

import weakref
from typing import Any

from detsdk._core import heritage, scopes
from detsdk._core.seeds import Key

# By id(), since a generator need not be hashable.
_known: dict[int, tuple[weakref.ref[Any], Key]] = {}


def key_for(kind: str, *through: str) -> Key | None:
    """None if the caller is to get real entropy."""
    asker = scopes.site(*through)
    exempt = heritage.settings.exempt if heritage.settings else ()
    return None if asker.is_in(("tempfile", *exempt)) else scopes.next_key(kind, asker)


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
