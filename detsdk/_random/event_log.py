"""What the processes of one run tell their ancestors, and `detsdk verify`: one JSON object a line.

The file is made only when there is something to tell.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
from typing import Any

from detsdk._random import start_order
from detsdk.errors import Message

#: `detsdk verify` names the file in it.
VARIABLE = "_DETSDK_RECORD"
#: The same for the children of the process that has taken `VARIABLE`.
_CHILDRENS_VARIABLE = "_DETSDK_LEDGER"


class EventLog:
    def __init__(self) -> None:
        self._path = self._temporary = f"{start_order.path}-ledger"
        self._is_verified = False
        #: The process that `detsdk verify` has started, if this is the one or a fork of it.
        self._verified_process: int | None = None
        #: A word for each process from the first locked one to this one. Process ids are reused.
        self._lineage = [os.urandom(8).hex()]
        self._own: list[dict[str, Any]] = []
        self._read_up_to = 0
        self._descendants: list[dict[str, Any]] = []
        atexit.register(self._remove, os.getpid())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def open(self) -> None:
        """As a lock begins, find out whether `detsdk verify` is listening."""
        if path := os.environ.pop(VARIABLE, None):
            os.environ[_CHILDRENS_VARIABLE], self._verified_process = path, os.getpid()
        if path := os.environ.get(_CHILDRENS_VARIABLE):
            self._path, self._is_verified = path, True

    @property
    def is_of_verified_process(self) -> bool:
        return self._verified_process == os.getpid()

    def can_be_written(self) -> bool:
        return os.access(os.path.dirname(self._path), os.W_OK)

    def for_child(self) -> list[Any]:
        return [self._path, self._lineage]

    def continue_from(self, path: str, lineage: list[str]) -> None:
        """In a child that was not forked, with what `for_child` gave its parent."""
        self._path, self._lineage = path, [*lineage, self._lineage[-1]]

    def write(self, **event: Any) -> None:
        if event not in self._own:
            self._own.append(event)
            self.send(**event)

    def keep(self, **event: Any) -> None:
        """As `write`, for what is not worth making a file for."""
        if event not in self._own:
            self._own.append(event)
            self.send_if_verified(**event)

    def send_if_verified(self, **event: Any) -> None:
        if self._is_verified:
            self.send(**event)

    def send(self, **event: Any) -> None:
        """Tell the others only."""
        if self._is_verified or len(self._lineage) > 1:
            line = json.dumps({**event, "ancestors": self._lineage[:-1]}) + "\n"
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0)
            # Without a temporary folder that can be written, the process's own warning must do.
            with (
                contextlib.suppress(OSError),
                open(os.open(self._path, flags, 0o600), "wb") as file,
            ):
                file.write(line.encode())

    def values(self, field: str) -> list[Any]:
        """What this process and its descendants have written under `field`, each value once."""
        self._catch_up()
        events = [*self._own, *self._descendants]
        return list(dict.fromkeys(value for event in events for value in event.get(field, ())))

    def problems(self) -> list[Message]:
        """Return the problems of this process and its descendants, each once."""
        self._catch_up()
        events = [*self._own, *self._descendants]
        return list(
            dict.fromkeys(Message(*e) for event in events for e in event.get("problems", ()))
        )

    def forget(self) -> None:
        """What happened under a lock that has ended is no fault of the next."""
        self._catch_up()
        self._own, self._descendants = [], []

    def _catch_up(self) -> None:
        try:
            with open(self._path, "rb") as file:
                file.seek(self._read_up_to)
                text = file.read()
        except OSError:  # nobody has written
            return
        whole = text[: text.rfind(b"\n") + 1]
        self._read_up_to += len(whole)
        events = map(json.loads, whole.splitlines())
        self._descendants += [each for each in events if self._lineage[-1] in each["ancestors"]]

    def _after_fork(self) -> None:
        self._lineage = [*self._lineage, os.urandom(8).hex()]

    def _remove(self, owner: int) -> None:
        if os.getpid() == owner:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.remove(self._temporary)


EVENT_LOG = EventLog()
