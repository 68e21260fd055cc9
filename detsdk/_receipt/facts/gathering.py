"""When the facts are gathered, and by which of a job's processes."""

from __future__ import annotations

import sys

from detsdk._random import lock_state
from detsdk._receipt.facts.secrecy import arguments_without_secrets


class Gatherer:
    """Notes the facts of one process. One that has nothing to record, as a launcher, notes none."""

    def __init__(self, receipt: str) -> None:
        self._receipt = receipt
        self._is_active = self._has_gathered = False

    def start(self) -> None:
        """Begin, or go on after `stop`."""
        self._is_active = True

    def stop(self) -> None:
        """Note what has happened since the last record."""
        self._is_active = False

    def after_fork(self) -> None:
        """Begin a child's share."""
        self._has_gathered = False

    def before_record(self, *, is_step: bool) -> None:
        """Note what is new, just before a step or a recorded value is appended."""
        if self._is_active and not self._has_gathered:
            self._has_gathered = True
            lock_state.note_fact("arguments", "command", arguments_without_secrets(sys.argv))
