"""Numbering the Pythons that one shell command starts, in the order in which they start."""

from __future__ import annotations

import atexit
import contextlib
import os

_folder = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
# Made by the first Python that needs it. Children share it, since a worker runs no exit handler.
path = os.path.join(os.path.abspath(_folder), f"detsdk-{os.urandom(12).hex()}")


def issue() -> tuple[str, str]:
    return path, os.urandom(8).hex()


def take(file: str, word: str) -> int:
    """How many have taken this ticket before."""
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0)
    with open(os.open(file, flags, 0o600), "r+b", buffering=0) as lines:
        lines.write(f"{word}\n".encode())
        end = lines.tell()
        lines.seek(0)
        return lines.read(end).count(word.encode()) - 1


def host() -> str:
    return os.uname().nodename if hasattr(os, "uname") else ""


@atexit.register
def _remove(file: str = path, owner: int = os.getpid()) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.remove(file)
