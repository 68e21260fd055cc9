"""The keys of calls that have no traced caller: in a thread, a task or a new process."""

from __future__ import annotations

import threading
from types import FrameType

from detsdk._run_context import process_role
from detsdk._tracing.digests import Digester
from detsdk._tracing.statement_run import StatementRun
from detsdk._values.digest import number_of


class _Latest(threading.local):
    name = ""
    root: StatementRun


class Roots:
    """Hands out what counts as the caller of such a call."""

    def __init__(self, digester: Digester) -> None:
        #: Two calls in one process get other keys from the lock, so its names cannot pair them.
        self.uses_locks_names = True
        self._digester, self._latest = digester, _Latest()
        self._shared: dict[str, StatementRun] = {}

    def for_call(
        self, rank: str | None, frame: FrameType | None, *, is_child: bool
    ) -> StatementRun:
        """A root with the same key in each run."""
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
        """The arguments' digests, which alone tell one task from another without the lock."""
        names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
        entries = (self._digester.entries(name, frame.f_locals.get(name)) for name in names)
        whole = [each[name] for name, each in zip(names, entries) if each]
        plain = [each for each in whole if not each.identity]
        return [each.digest for each in plain or whole]
