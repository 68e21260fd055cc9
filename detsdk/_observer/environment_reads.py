"""Noting in a trace which inherited environment variables each of the program's statements reads.

The fact "environment" holds a digest of each. Between two saved runs, it can name the cause.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest

from detsdk._python.patches import Patch
from detsdk._run_context.program_code import is_program_file

if TYPE_CHECKING:
    from detsdk._tracing.tracer import Tracer

#: These only pass the name on.
_RELAYS = {each.__code__ for each in (os.getenv, Mapping.get, Mapping.__contains__)}


class EnvironmentReads:
    """Watches `os.environ`. What the program sets is no input, and a whole copy tells nothing."""

    def __init__(self, tracer: Tracer) -> None:
        self._thread, self._inherited = tracer.thread, dict(os.environ)

    def start(self) -> None:
        """Watch until the process ends."""
        Patch(type(os.environ), "__getitem__", self._noting_reads)
        Patch(type(os.environ), "__iter__", self._noting_copies)

    def _facts(self) -> dict[str, Any]:
        running = None if self._thread.is_busy else self._thread.running
        return running.facts if running else {}

    def _noting_reads(self, original: Callable[..., str]) -> Callable[..., str]:
        def read(environ: object, name: str) -> str:
            value = None
            try:
                return (value := original(environ, name))
            finally:
                if environ is os.environ and isinstance(name, str):
                    self._note(name, value, sys._getframe().f_back)

        return read

    def _note(self, name: str, value: str | None, frame: FrameType | None) -> None:
        while frame and frame.f_code in _RELAYS:
            frame = frame.f_back
        if frame and is_program_file(frame.f_code.co_filename):
            read = self._facts().setdefault("environment", {})
            if read is not None and value == self._inherited.get(name):
                read[name] = xxh3_64_hexdigest(ascii(value).encode())

    def _noting_copies(self, original: Callable[..., object]) -> Callable[..., object]:
        def iterate(environ: object) -> object:
            self._facts()["environment"] = None
            return original(environ)

        return iterate
