"""Sending each draw that a library makes either to the seeded stream or to the system."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from detsdk._python.patches import StandIn
from detsdk._random import draw_purposes, lock_state
from detsdk._random.draw_sources import Asker, asker_of

#: The methods of `random.Random` that draw.
METHODS = tuple(
    name
    for name in random.__all__
    if name not in ("seed", "getstate", "setstate") and hasattr(random.Random, name)
)
_SYSTEM = random.SystemRandom()


class Judge:
    """Decides once for each place and caller, under each lock."""

    def __init__(self) -> None:
        self._settings: object = None
        # By id(), since code is slow to hash. The value keeps the code alive.
        self._verdicts: dict[tuple[int, int, int], tuple[bool | None, object]] = {}
        self._named: set[tuple[int, int, int]] = set()

    def is_seeded(
        self, frame: FrameType, method: str, args: tuple[Any, ...], is_explicit: Callable[[], bool]
    ) -> bool:
        if lock_state.settings is not self._settings:
            self._settings, self._verdicts, self._named = lock_state.settings, {}, set()
        caller = frame.f_back and frame.f_back.f_code
        place = id(frame.f_code), frame.f_lasti, id(caller)
        if (known := self._verdicts.get(place)) is None:
            asker = asker_of(frame.f_globals)
            verdict: bool | None = asker is Asker.COMPUTES
            if asker is Asker.UNKNOWN:
                verdict = draw_purposes.is_computation(frame, method, args)
            known = self._verdicts[place] = verdict, (frame.f_code, caller)
        if known[0] or (known[0] is None and is_explicit()):
            return True
        if place not in self._named:
            self._named.add(place)
            is_known = asker_of(frame.f_globals) is Asker.KEEPS_BOOKS
            draw_purposes.note_left_random(frame, is_known=is_known)
        return False


JUDGE = Judge()


def from_system(method: str) -> Any:
    return getattr(_SYSTEM, method)


class _OwnDraw(StandIn):
    """A method of a generator that an unknown library has made without a seed."""

    def __init__(self, method: Any, has_seed: Callable[[], bool]) -> None:
        super().__init__(method)
        self._has_seed = has_seed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame, method = sys._getframe(1), self.__wrapped__
        if frame.f_globals is not _RANDOM and not self._has_seed():  # else one method calls another
            name = method.__name__
            if not JUDGE.is_seeded(frame, name, args, bool):
                method = from_system(name)
        return method(*args, **kwargs)


_RANDOM = vars(random)


def judge_each_draw(generator: Any, has_seed: Callable[[], bool]) -> None:
    """What it is for shows only when it is used, and one generator can serve several purposes."""
    for name in METHODS:
        is_standard = getattr(type(generator), name) is getattr(random.Random, name)
        if is_standard and name not in vars(generator):
            vars(generator)[name] = _OwnDraw(getattr(generator, name), has_seed)
