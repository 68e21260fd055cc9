"""A snapshot as plain data and as a file. docs/reference/formats.md describes both."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detsdk._system.files import write_atomically
from detsdk._system.stored_files import Envelope

_SNAPSHOT = Envelope(
    "a snapshot from detsdk.snapshot()",
    "format",
    1,
    fix="Use another. If it is a checkpoint, load it and pass the snapshot inside.",
    marks={"kind": "detsdk-snapshot"},
)
_LARGEST_FILE = 2**30


def _checksum(body: Mapping[str, Any]) -> str:
    rest = {key: value for key, value in body.items() if key != "sha256"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"), default=dict)
    return hashlib.sha256(text.encode()).hexdigest()


def sealed(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return a snapshot with these contents, its header and its checksum."""
    snapshot = {**_SNAPSHOT.header, **body}
    return {**snapshot, "sha256": _checksum(snapshot)}


def check(value: object, origin: str) -> Mapping[str, Any]:
    """Return a value if it is a whole snapshot. `origin` is the error's subject."""
    if isinstance(value, Mapping) and not _SNAPSHOT.holds(value):
        for key in (key for key, each in value.items() if _SNAPSHOT.holds(each)):
            raise _SNAPSHOT.foreign(origin, f"There is one under its key {key!r}.")
    snapshot = _SNAPSHOT.check(value, origin)
    try:
        is_whole = snapshot.get("sha256") == _checksum(snapshot)
    except (TypeError, ValueError, RecursionError):  # something in it is not plain data
        is_whole = False
    if not is_whole:
        raise _SNAPSHOT.damaged(origin, "its checksum does not match")
    return snapshot


def read(path: str) -> Mapping[str, Any]:
    """Return the snapshot in a file."""
    return check(_SNAPSHOT.read(path, largest=_LARGEST_FILE), path)


def write(snapshot: Mapping[str, Any], path: str) -> None:
    """Write a file whole or not at all, so that a kill or a full disk keeps the last one."""
    write_atomically(Path(path), f"{json.dumps(snapshot, separators=(',', ':'))}\n".encode())
