"""Keeping the seeded streams where they are while a library is imported.

TensorFlow, Keras and JAX all draw from `random` or NumPy on import, through their dependencies.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from detsdk._contracts.controls import SeedControl, Undo
from detsdk._lock.frame import BoundControl, LockFrame
from detsdk._python import thread_basics
from detsdk._python.frames import users_frame
from detsdk._python.modules import is_user_file
from detsdk._random import blocks
from detsdk._random.managed import load_waiting, saved_explicit


class StreamKeeper(thread_basics.local):
    _restores: list[Undo] | None = None

    @contextmanager
    def kept(self, layer: LockFrame | None) -> Iterator[None]:
        """Only the outermost import restores: the inner ones are part of it."""
        if self._restores is not None:
            yield
            return
        restores: list[Undo] = []
        self._restores = restores
        others = other_threads_in_users_code()
        try:
            self.keep_too(layer.active_slots() if layer else ())
            yield
        finally:
            self._restores = None
            # Rewinding past another thread's draws would give it the same numbers twice.
            if blocks.current() or _have_only_waited(others):
                for restore in restores:
                    restore()
        load_waiting()

    def keep_too(self, slots: Iterable[BoundControl]) -> None:
        """For a library that is seeded in the middle of another's import."""
        for slot in slots:
            if slot.is_tried and not slot.failure and isinstance(slot.control, SeedControl):
                generators = slot.library.generators
                restore = generators.save_random() if generators.imports_draw else None
                if restore and generators.global_generator and self._restores is not None:
                    self._restores += [restore, saved_explicit(generators.global_generator)]


def other_threads_in_users_code() -> dict[int, FrameType]:
    """The innermost frame of each. A notebook's service threads are not among them."""
    frames = sys._current_frames()
    del frames[thread_basics.get_ident()]
    return {thread: frame for thread, frame in frames.items() if users_frame(frame)}


def _have_only_waited(before: dict[int, FrameType]) -> bool:
    """Whether each is still in the same call of a library, such as `Thread.join`."""
    now = other_threads_in_users_code()
    return now == before and not any(is_user_file(f.f_code.co_filename) for f in now.values())
