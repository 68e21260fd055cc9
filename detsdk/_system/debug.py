"""The output of DETSDK_DEBUG: what the lock does, and when. It is imported only if that is set."""

from __future__ import annotations

import contextlib
import os
import time

from detsdk._system import DEBUG_START_VARIABLE, DEBUG_VARIABLE
from detsdk.errors import UsageError, choices_hint

TOPICS = ("options", "restart", "controls", "imports", "streams", "children", "undo")


class DebugOutput:
    """Writes the lines of some topics to the standard error."""

    def __init__(self, text: str) -> None:
        """`text` is the variable's value: 1 for every topic, or topics with commas between."""
        self._topics = TOPICS if text == "1" else tuple(text.lower().replace(",", " ").split())
        for topic in self._topics:
            if topic not in TOPICS:
                raise UsageError(
                    f"The environment variable {DEBUG_VARIABLE} must be 0, 1 or a list of topics, "
                    f"and {topic!r} is no topic. {choices_hint(topic, TOPICS)}",
                    code="bad-option",
                )
        # In a variable, so that a restart and the children count from the same moment.
        self._start = float(os.environ.setdefault(DEBUG_START_VARIABLE, repr(time.time())))

    def __call__(self, topic: str, text: str) -> None:
        if topic in self._topics:
            line = f"detsdk [{time.time() - self._start:.3f}s pid {os.getpid()}] {topic}: {text}\n"
            # Past sys.stderr, whose text is the program's, and whose lock a fork may find held.
            with contextlib.suppress(OSError):  # the program has closed it
                os.write(2, line.encode(errors="backslashreplace"))
