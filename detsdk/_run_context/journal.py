"""One file of JSON lines for each process. Nothing is buffered, so a kill loses nothing."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Journal:
    """Appends entries to the file of whichever process calls it."""

    def __init__(self, folder: str, kind: str) -> None:
        self._start = os.path.join(folder, kind)
        self._process, self._descriptor = 0, -1

    def _open(self) -> int:
        return os.open(f"{self._start}-{os.getpid()}.jsonl", _FLAGS, 0o600)

    def write(self, entry: object) -> None:
        """Append one entry, opening the file anew, since a program may close any descriptor."""
        descriptor = self._open()
        try:
            os.write(descriptor, f"{_encode(entry)}\n".encode())
        finally:
            os.close(descriptor)

    def write_fast(self, entries: Sequence[object]) -> None:
        """Append entries through a descriptor that stays open."""
        if self._process != os.getpid():
            self._descriptor, self._process = self._open(), os.getpid()
        os.write(self._descriptor, "\n".join([*map(_encode, entries), ""]).encode())

    def close(self) -> None:
        """Close the descriptor of `write_fast`."""
        if self._process:
            os.close(self._descriptor)
            self._process = 0
