"""`random`. Every way to seed it, under any alias, ends in one method of its base class."""

from __future__ import annotations

import functools
import random
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from detsdk._contracts.controls import (
    Undo,
)
from detsdk._contracts.generators import Generators
from detsdk._libraries.python import draws
from detsdk._python.patches import Patch
from detsdk._random import draw_purposes, scopes, unseeded
from detsdk._random.draw_sources import Asker, asker_of
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator

_BASE: Any = random.Random.__mro__[1]


SHARED: random.Random = vars(random)["_inst"]


# By id(), the generators that the program has seeded under the lock.
_given_a_seed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Instance(ManagedGenerator):
    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator

    def reseed(self, key: Key) -> None:
        self._generator.seed(key.wide(self.name))

    def get_state(self) -> Any:
        return self._generator.getstate()

    def set_state(self, state: Any) -> None:
        self._generator.setstate(state)

    def is_explicit(self) -> bool:
        return id(self._generator) in _given_a_seed

    def set_explicit(self, is_explicit: bool) -> None:
        if is_explicit:
            _given_a_seed[id(self._generator)] = self._generator
        else:
            _given_a_seed.pop(id(self._generator), None)


class _Global(Instance):
    is_inherited = False  # Python seeds it from the system in a forked child

    def watch(self) -> list[Patch]:
        return [Patch(_BASE, "seed", _noting), Patch(_BASE, "setstate", _noting_state)]


GLOBAL = _Global("python", SHARED)


def _noting(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def seed(generator: Any, n: object = None, /) -> None:
        original(generator, n)
        if n is None or isinstance(n, _Derived):
            _given_a_seed.pop(id(generator), None)
        elif isinstance(generator, random.Random):
            _given_a_seed[id(generator)] = generator

    return seed


class _Derived(int):
    """A seed that is not the program's."""


def _deriving(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def seed(generator: Any, n: object = None, /) -> None:
        original(generator, _derived_seed(generator) if n is None else n)

    return seed


def _derived_seed(generator: Any) -> _Derived | None:
    frame = None if generator is SHARED else scopes.asking_frame("random")
    asker = asker_of(frame.f_globals) if frame else Asker.COMPUTES
    if frame and asker is Asker.KEEPS_BOOKS:
        if frame.f_globals["__name__"] != "tempfile":  # the docs promise it, like `secrets`
            draw_purposes.note_left_random(frame, is_known=True)
        return None
    if (key := unseeded.key_for("random", "random")) is None:
        return None
    if generator is not SHARED:
        unseeded.track(generator, key)
    if asker is Asker.UNKNOWN and isinstance(generator, random.Random):
        address = id(generator)
        draws.judge_each_draw(generator, lambda: address in _given_a_seed)
    return _Derived(key.wide("python"))


def _noting_copies(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def setstate(self: Any, state: Any) -> None:
        original(self, state)
        unseeded.forget(self)
        _given_a_seed[id(self)] = self

    return setstate


def _noting_state(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def setstate(generator: Any, state: Any, /) -> None:
        is_new = generator is SHARED and state != _BASE.getstate(generator)
        original(generator, state)
        if is_new:
            GLOBAL.set_explicit(True)
        elif generator is not SHARED and "random" in getattr(generator, "__dict__", ()):
            _given_a_seed[id(generator)] = generator  # its draws are judged no longer

    return setstate


def patch_entropy() -> list[Patch]:
    return [Patch(_BASE, "seed", _deriving), Patch(random.Random, "__setstate__", _noting_copies)]


class PythonGenerators(Generators):
    """The generators of Python."""

    imports_draw = True
    global_generator = GLOBAL

    def save_random(self) -> Undo:
        return GLOBAL.saved()

    def as_managed(self, value: object, name: str) -> Instance | None:
        is_seedable = isinstance(value, random.Random) and not isinstance(
            value, random.SystemRandom
        )
        return Instance(name, value) if is_seedable else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return unseeded.tracked(random.Random)
