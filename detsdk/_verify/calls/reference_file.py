"""Reading and writing a reference. docs/reference/formats.md gives the format."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detsdk._system.files import write_atomically
from detsdk._system.toml import read_text
from detsdk.errors import UsageError

KEY, FORMAT = "detsdk_reference", 1
_SEAL = "sha256"
_CURE = "Restore it from version control, or store a new one with update=True (--update)."


def _seal(body: Mapping[str, Any]) -> str:
    """Of the parsed contents, so that line ends, indentation and 1 for 1.0 do not count."""
    plain = json.loads(json.dumps(body), parse_int=float)
    text = json.dumps(plain, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def read(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        raise UsageError(
            f"The reference {path} does not exist. Store it with update=True (--update)."
        )
    text = read_text(path, errors="replace", largest=None)
    if not (text.strip() and _looks_like_ours(text)):
        raise UsageError(
            f"{path} is not a reference of detsdk's{'' if text.strip() else ': it is empty'}."
        )
    try:
        body = dict(json.loads(text))
        _refuse_newer(path, body.get(KEY))
        is_whole = body.pop(_SEAL, None) == _seal(body) and body[KEY] == FORMAT
    except UsageError:
        raise
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UsageError(f"The reference {path} is cut short or damaged. {_CURE}") from None
    if not is_whole:
        raise UsageError(f"The reference {path} has been edited: its checksum differs. {_CURE}")
    return body


def _looks_like_ours(text: str) -> bool:
    """Also when it is cut off within its first key."""
    is_stub = f'{{"{KEY}":'.startswith("".join(text[:100].split()))
    return is_stub or bool(re.search(rf'"{KEY}":\s*\d', text))


def _refuse_newer(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"The reference {path} has the newer format {version}. Upgrade detsdk.")


def check_replaceable(path: Path) -> None:
    """A slip in the path must not cost the user another file."""
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise UsageError(f"The reference {path} must be a file.")
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"").decode(errors="replace")
    if not _looks_like_ours(start):
        raise UsageError(f"{path} is not a reference of detsdk's, so it is not replaced.")
    version = re.search(rf'"{KEY}":\s*(\d{{1,9}})', start)
    _refuse_newer(path, version and int(version[1]))


def write(path: Path, contents: Mapping[str, Any]) -> None:
    body = {KEY: FORMAT, **contents}
    # The values come last, so that the manifest can be read without scrolling past them.
    text = json.dumps({KEY: FORMAT, _SEAL: _seal(body), **contents}, indent=1, allow_nan=False)
    write_atomically(path, f"{text}\n".encode(), makes_folders=True)
