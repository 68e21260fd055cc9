"""When the facts are gathered, and by which of a job's processes.

They are gathered just before a record, so a launcher notes no arguments and no environment, and
what comes after the last record, which can explain nothing, is never looked at.
"""

from __future__ import annotations

import collections
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from detsdk._random import lock_state
from detsdk._receipt.facts import LAUNCH, RESUME, UNKNOWN
from detsdk._receipt.facts.reads import Reads
from detsdk._receipt.writer import ReceiptWriter
from detsdk._system import ranks

if TYPE_CHECKING:
    from detsdk._receipt.facts.program import Program

T = TypeVar("T")
Found = Iterable[tuple[str, str, object]]


class Gatherer:
    """Notes the facts of one process."""

    def __init__(self, writer: ReceiptWriter) -> None:
        self._writer, self._pid = writer, os.getpid()
        #: The receipt's size as this process came, if it held records then.
        self._continues_at = self._has_records() and os.path.getsize(writer.path)
        self._reads = Reads(writer.path, self._on_read)
        self._program: Program | None = None
        self._state: tuple[object, ...] = ()
        self._settings = lock_state.settings
        self._found: collections.deque[tuple[str, str, object]] = collections.deque()
        self._has_steps = self._is_late_fork = False

    def _has_records(self) -> bool:
        return os.path.isfile(self._writer.path) and self._writer.first_record() is not None

    def start(self) -> None:
        """Begin, or go on after `stop`."""
        self._reads.start()

    def stop(self) -> None:
        """End. A parent whose children have taken the steps adds the files that it has read."""
        self._reads.stop()
        if self._reads.waiting and self._program is None and not self._continues_at:
            self._find("file", lambda: self._files() if self._has_records() else ())
            self._note_found()

    def after_fork(self) -> None:
        """Begin a child's share. Only the workers of the first epoch look at their files."""
        self._is_late_fork |= self._has_steps
        self._has_steps, self._state = False, ()
        self._found.clear()
        self._reads.after_fork()

    def _is_worker(self) -> bool:
        return self._pid != os.getpid() or ranks.is_worker()

    def _on_read(self) -> None:
        """A worker may never record anything, and ends without notice."""
        if self._is_worker() and not (self._continues_at or self._is_late_fork):
            self._find("file", self._files)
            self._note_found()

    def before_record(self, *, is_step: bool) -> None:
        """Note what is new, just before a step or a recorded value is appended."""
        self.prepare(is_step=is_step)
        self._note_found()

    def prepare(self, *, is_step: bool) -> None:
        """Do the slow part of `before_record`, for which no other rank should have to wait."""
        if is_step and not self._has_steps:
            self._has_steps, self._state = True, ()
            if self._continues_at:
                self._found.append((RESUME, "at byte", self._continues_at))
        if not self._has_steps and self._is_worker():
            return
        is_new = self._state != self._present_state()
        if not self._state:
            self._reads.inherit()
            self._find("file", self._reads.look_at_open_files)
            self._find("arguments", lambda: self._own().arguments())
            self._find(LAUNCH, lambda: self._own().launch())
            self._find("code", lambda: self._own().commit())
        if is_new or self._settings is not lock_state.settings:
            self._settings = lock_state.settings
            self._find("environment", lambda: self._own().environment())
        if is_new:
            self._find("code", lambda: self._own().code(self._reads.sources))
            self._state = self._present_state()
        if self._reads.waiting:
            self._find("file", self._files)

    def _present_state(self) -> tuple[object, ...]:
        """What is cheap to ask at each step, and changes when there may be new facts."""
        cells = getattr(sys.modules.get("__main__"), "_ih", None)
        count = len(cells) if type(cells) is list else 0
        return len(sys.modules), len(self._reads.sources), count

    def _own(self) -> Program:
        from detsdk._receipt.facts.program import Program

        self._program = self._program or Program(self._reads.home)
        return self._program

    def _files(self) -> Found:
        from detsdk._receipt.facts import file_digests

        for each in _taken(self._reads.waiting):
            if value := file_digests.value_of(each, self._reads.is_input):
                yield "file", self._reads.name_of(each), value

    def _find(self, kind: str, find: Callable[[], Found | None]) -> None:
        try:
            with self._reads.unwatched():
                self._found.extend(find() or ())
        except Exception as error:  # noqa: BLE001  # the job goes on, and `compare` tells of it
            self._found.append((UNKNOWN, kind, type(error).__name__))

    def _note_found(self) -> None:
        for fact in _taken(self._found):
            lock_state.note_fact(*fact)


def _taken(queue: collections.deque[T]) -> Iterator[T]:
    while queue:
        try:
            yield queue.popleft()
        except IndexError:  # another thread has taken the last
            return
