"""What stands in for a caller where there is none: in a thread, a task or a new process."""

from __future__ import annotations

import functools
import os
import threading
from types import FrameType

from xxhash import xxh3_64_intdigest

from detsdk._run_context import process_role
from detsdk._tracing import events
from detsdk._tracing.digests import Fingerprints
from detsdk._tracing.events import Values
from detsdk._tracing.statement_run import StatementRun


@functools.lru_cache(maxsize=1024)
def number_of(text: str) -> int:
    return xxh3_64_intdigest(os.fsencode(text)) >> 1


class _Latest(threading.local):
    name = ""
    root: StatementRun


class Roots:
    def __init__(self, prints: Fingerprints) -> None:
        #: Two calls in one process get other keys from the lock, so its names cannot pair them.
        self.uses_locks_names = True
        self._prints, self._latest = prints, _Latest()
        self._shared: dict[str, StatementRun] = {}

    def for_call(
        self, rank: str | None, frame: FrameType | None, *, is_child: bool
    ) -> StatementRun:
        name = process_role.scope_name() if self.uses_locks_names else None
        if name is None:
            return self._shared_root(f"{rank} {is_child} {self._arguments(frame) if frame else ''}")
        if " thread " in name:  # a native library's threads share a name, and take turns
            return self._shared_root(f"{rank} {name}")
        if self._latest.name != name:
            self._latest.name = name
            self._latest.root = StatementRun(number_of(f"{rank} {name}"), None, None)
        return self._latest.root

    def _shared_root(self, name: str) -> StatementRun:
        return self._shared.setdefault(name, StatementRun(number_of(name), None, None))

    def _arguments(self, frame: FrameType) -> list[str | None]:
        """Without the lock, only its arguments tell one task from another."""
        entries: Values = {}
        for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
            self._prints.describe(name, frame.f_locals.get(name), entries)
        whole = [each for name, each in entries.items() if events.ITEM not in name]
        plain = [each for each in whole if not each.identity]
        return [each.digest for each in plain or whole]
