"""Facts from a shared library, without loading it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


def linked_by(binary: Path) -> dict[str, Path | None] | None:
    """Return the libraries that a binary needs, with None for a missing one. None without ldd."""
    from pathlib import Path

    from detsdk._system.subprocesses import Job, run

    try:
        answer = run(Job(["ldd", str(binary.absolute())], seconds=30, is_confined=False))
    except OSError:
        return None
    if answer.failure:
        return None
    lines = answer.stdout.splitlines()
    rows = (re.fullmatch(r"\s*(\S+)(?: => (.*?))?( \(0x\w+\))?", line) for line in lines)
    return {row[1]: Path(row[2] or row[1]) if row[3] else None for row in rows if row}


def search(binary: Path, pattern: bytes) -> str | None:
    """Return a pattern's first group in a file, or None if it is absent or unreadable."""
    import mmap

    try:
        with (
            binary.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            match = re.search(pattern, data)
            return match[1].decode(errors="replace") if match else None
    except (OSError, ValueError):
        return None
