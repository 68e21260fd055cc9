"""Reading text and TOML as editors and shells save it."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

from detsdk.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

_MEGABYTE = 1_000_000


def read_text(
    path: Path | str, *, errors: str = "strict", largest: int | None = 50 * _MEGABYTE
) -> str:
    """Return a file's text, decoded as `json.loads` would: UTF-8, or PowerShell's UTF-16."""
    try:
        with open(path, "rb") as file:
            data = file.read(largest + 1 if largest else -1)
        if largest and len(data) > largest:
            message = f"{path} is larger than {largest // _MEGABYTE} MB, so it is not read."
            raise UsageError(message, code="unreadable-file")
        return data.decode(json.detect_encoding(data), errors)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", code="unreadable-file") from None
    except UnicodeDecodeError as error:
        message = f"Cannot read {path}: {error}. Save it as UTF-8."
        raise UsageError(message, code="unreadable-file") from None


def read_toml(path: Path | str) -> dict[str, Any]:
    """Return the tables of a TOML file."""
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path | str) -> dict[str, Any]:
    """Return the tables of TOML text. `path` is for the error."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return dict(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", code="bad-syntax") from None
