"""Noticing when a library that portable mode does not cover computes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from detsdk._contracts import Library
from detsdk._python.patches import NativeTypePatch, Patch, Reversible
from detsdk._random import lock_state
from detsdk._random.event_log import EVENT_LOG


def watch(library: Library) -> Iterator[Any]:
    has_computed = False

    def announcing(original: Any) -> Any:
        if isinstance(original, classmethod):
            return classmethod(announcing(original.__func__))

        @functools.wraps(original)
        def compute(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_computed
            if not (has_computed or _is_locks_own_trial()):
                lock_state.report_not_portable(library.name, library.not_portable)
                has_computed = True  # not under strict, so that the next use fails too
            return original(*args, **kwargs)

        return compute

    entry_points = library.controls.entry_points()
    if entry_points is None:  # nothing imports these libraries unless it uses them
        EVENT_LOG.write(not_portable=[library.name])
        yield Reversible(lambda: None)
    for owner, name in entry_points or ():
        is_native = isinstance(owner, type) and type(vars(owner).get(name)) is type(str.join)
        yield (NativeTypePatch if is_native else Patch)(owner, name, announcing)


def _is_locks_own_trial() -> bool:
    """Some seeds are read back by drawing."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != "detsdk._lock.frame":
        frame = frame.f_back
    return frame is not None
