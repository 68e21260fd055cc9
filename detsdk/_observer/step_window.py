"""Tracing one step alone: from the end of the step before it to its own."""

from __future__ import annotations

import linecache
import sys
from typing import TYPE_CHECKING

from detsdk._observer import events
from detsdk._receipt.facts import program, secrecy
from detsdk._run_context.run_config import shown_path

if TYPE_CHECKING:
    from detsdk._observer.observer import Observer

_MOST_SOURCE = 8 << 20  # characters


class StepWindow:
    """Starts the observer's tracer when that is due."""

    def __init__(self, observer: Observer, step: int) -> None:
        self._observer, self.step = observer, step

    def after(self, steps: int) -> None:
        """Hear that this many steps have been taken, here or before a checkpoint."""
        if steps == self.step - 1 and self._observer.tracer is None:
            self._observer.start_tracing().join(sys._getframe())

    def report_sources(self) -> None:
        """Hand over the program's text, since the cause can be in a file that the step skips."""
        room = _MOST_SOURCE
        for path in sorted(program.own_modules()):
            text = "" if secrecy.holds_credentials(path) else "".join(linecache.getlines(path))
            if 0 < len(text) <= room:
                room -= len(text)
                name = shown_path(path, self._observer.config.home)
                self._observer.write(events.SourceText(name, text))
