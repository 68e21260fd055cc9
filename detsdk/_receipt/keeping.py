"""Which receipt this process keeps: beginning and ending one as locks come and go."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from detsdk._random import lock_state
from detsdk._receipt import api, watching
from detsdk._receipt.session import Session
from detsdk._receipt.writer import ReceiptWriter, begin_job
from detsdk._system import JOB_START_VARIABLE


class Keeper:
    """Only `KEEPER` exists."""

    def __init__(self) -> None:
        self.session: Session | None = None
        #: By path: those that go on if an inner lock with another receipt ends.
        self._paused: dict[str, Session] = {}
        self._used: set[str] = set()
        #: What a snapshot has brought before there was a receipt.
        self._counts: Mapping[str, int] | None = None
        self.on_resume: Callable[[], None] = lambda: None
        atexit.register(self._at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def keep(self, path: str) -> None:
        """Record into this receipt from now on, or into none if the path is empty."""
        earlier = self.session
        if path == (earlier.path if earlier else ""):
            return
        session = (self._paused.pop(path, None) or self._begin(path)) if path else None
        if earlier is not None:
            self._stop(earlier, is_orderly=True)
            self._paused[earlier.path] = earlier
        if session is not None:
            self.session, lock_state.on_fact = session, session.note
            watching.follow(session)
            session.gatherer.start()

    def _begin(self, path: str) -> Session:
        writer = ReceiptWriter(path)
        size, _, shared = os.environ.get(JOB_START_VARIABLE, "").partition(":")
        is_same_job = shared == path and size.isdecimal() and path not in self._used
        session = Session(writer, int(size) if is_same_job else begin_job(path))
        if self._counts is not None:
            session.go_on_from(self._counts)
        self._used.add(path)
        self._counts = None
        return session

    def begin_anew(self, path: str) -> None:
        """Take the next steps for another run's, as lock() does when it is handed the receipt."""
        self._paused.pop(path, None)
        if self.session is not None and self.session.path == path and self.session.has_steps:
            self._stop(self.session, is_orderly=True)

    def cut_off(self) -> None:
        """Record no more, and mark no end, however the program ends."""
        if self.session is not None:
            self._stop(self.session, is_orderly=False)

    def _stop(self, session: Session, *, is_orderly: bool) -> None:
        session.gatherer.stop()
        self.session = lock_state.on_fact = None
        watching.unfollow(session)
        session.end(is_orderly=is_orderly)

    def _after_fork(self) -> None:
        self._paused.clear()
        if self.session is not None:
            self.session.after_fork()

    def _at_exit(self) -> None:
        if self.session is not None:
            has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
            self.session.gatherer.stop()
            self.session.end(is_orderly=not has_crashed)

    def save(self) -> dict[str, Any]:
        """What a snapshot keeps, so that a resumed job continues the receipt."""
        if self.session is None or api.watch is None:
            return {}
        step = api.watch.under_way()
        return {"receipt": self.session.counts(), **({"step_under_way": step} if step else {})}

    def go_on_from(self, snapshot: Mapping[str, Any]) -> None:
        """Take a snapshot, which may hold what `save` has returned."""
        if "receipt" not in snapshot:
            return
        if self.session is not None:
            self.session.go_on_from(snapshot["receipt"])
            self.on_resume()
        else:
            self._counts = snapshot["receipt"]
        if api.watch is not None:
            api.watch.restored = dict(snapshot.get("step_under_way", {}))


KEEPER = Keeper()
