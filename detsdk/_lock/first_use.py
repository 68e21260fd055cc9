"""Noticing that a library computes which an option of the lock does not cover."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from detsdk._contracts import Library
from detsdk._lock.frame import BoundControl, LockFrame
from detsdk._python.patches import Change, NativeTypePatch, Patch, Reversible
from detsdk._random import lock_state, requests
from detsdk.errors import Message

_OF_CONTROLS = {each.__code__ for each in (BoundControl.attempt, BoundControl.read, LockFrame.undo)}
_NOT_INVARIANT = Message(
    "The option batch_invariant covers only PyTorch, and {0} is in use, whose results can still "
    "depend on the batch. Wrap its models with detsdk.batch_invariant(). If you have, or if it "
    "computes no results, pass skip=['{0}.batch-use'] to lock().",
    code="not-batch-invariant",
)


def announcing(
    entry_points: Iterable[tuple[object, str]], purpose: str, announce: Callable[[], bool]
) -> Iterator[Change]:
    """Yield the patches that call `announce` before each computation, until that returns True."""
    is_told = False

    def wrap(original: Any) -> Any:
        if isinstance(original, classmethod):
            return classmethod(wrap(original.__func__))

        @functools.wraps(original)
        def compute(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_told
            if not (is_told or _is_locks_own_trial()):
                is_told = announce()  # not under strict, so that the next use fails too
            return original(*args, **kwargs)

        return compute

    wrap.__qualname__ = purpose  # by which two patches of one function are told apart
    for owner, name in entry_points:
        is_native = isinstance(owner, type) and type(vars(owner).get(name)) is type(str.join)
        yield (NativeTypePatch if is_native else Patch)(owner, name, wrap)


def _is_locks_own_trial() -> bool:
    """Return whether a control is computing, as some do to read a seed back."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code not in _OF_CONTROLS:
        frame = frame.f_back
    return frame is not None


def watch_models(library: Library) -> Iterator[Change]:
    """Yield the patches that report when a library without invariant operations runs a model."""
    message = _NOT_INVARIANT.format(library.name)

    def announce() -> bool:
        if not requests.in_tiles.get():
            lock_state.report_problem(message)
        return not requests.in_tiles.get()

    entry_points = library.model.entry_points()
    if entry_points is None:  # nothing imports these libraries unless it uses them
        lock_state.log.write(problems=[message])
        yield Reversible(lambda: None)
    yield from announcing(entry_points or (), "batch_invariant", announce)
