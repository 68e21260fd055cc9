"""Reading and writing a reference. docs/reference/formats.md gives the format."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detsdk._system.files import write_atomically
from detsdk._system.stored_files import Envelope
from detsdk._values.digest import sha256
from detsdk.errors import UsageError

_FIX = "Restore it from version control, or store a new one with update=True (--update)."
_REFERENCE = Envelope("a reference of detsdk's", "detsdk_reference", 1, _FIX)
_CHECKSUM = "sha256"
_OPENING = f'{{"{_REFERENCE.key}":'
# JSON, perhaps after a byte order mark or a merge's conflict. A model may hold the same words.
_HEADER = rf'[\ufeff\ufffd]*(?:<<<<<<< .*\n)?\s*{{(?s:.*?)"{_REFERENCE.key}":\s*(\d{{1,9}})'


def _checksum(body: Mapping[str, Any]) -> str:
    """A digest of the parsed contents, in which line ends, indentation and 1 for 1.0 are lost."""
    plain = json.loads(json.dumps(body), parse_int=float)
    return sha256(json.dumps(plain, sort_keys=True, separators=(",", ":")))


def read(path: Path) -> dict[str, Any]:
    """A reference's contents, if it is whole."""
    if not os.path.lexists(path):
        message = f"The reference {path} does not exist. Store it with update=True (--update)."
        raise UsageError(message, code="no-reference")
    body = dict(_REFERENCE.read(path))
    if body.pop(_CHECKSUM, None) != _checksum(body):
        raise _REFERENCE.damaged(path, "its checksum differs")
    return body


def _start(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(4096).replace(b"\0", b"").decode(errors="replace")


def _format_of(path: Path) -> int | None:
    """The format's number, if the file opens as a reference does, be it damaged further on."""
    found = re.match(_HEADER, _start(path))
    return int(found[1]) if found else None


def is_stored(path: Path) -> bool:
    """Whether it is a stored result, whatever its name."""
    return os.path.isfile(path) and os.access(path, os.R_OK) and _format_of(path) is not None


def check_usable(path: Path | None, *, update: bool) -> None:
    """Raise unless the file can be read or, for an update, replaced without losing other data."""
    if path and not update:
        read(path)
    elif path and os.path.lexists(path):
        if not path.is_file():
            raise UsageError(f"The reference {path} must be a file.", code="bad-option")
        if (number := _format_of(path)) is not None:
            _REFERENCE.check({_REFERENCE.key: max(1, number)}, path)
        # One that is cut off within its first key may be replaced too.
        elif path.stat().st_size > 100 or not _OPENING.startswith("".join(_start(path).split())):
            message = f"{path} is not {_REFERENCE.noun}, so it is not replaced."
            raise UsageError(message, code="file-exists")


def write(path: Path, contents: Mapping[str, Any]) -> None:
    """Store a reference, whole or not at all."""
    checksum = _checksum({**_REFERENCE.header, **contents})
    body = {**_REFERENCE.header, _CHECKSUM: checksum, **contents}
    text = json.dumps(body, indent=1, allow_nan=False)
    write_atomically(path, f"{text}\n".encode(), makes_folders=True)
