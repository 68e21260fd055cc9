"""Reading text and TOML as editors save it."""

from __future__ import annotations

import codecs
import os
import sys
from typing import TYPE_CHECKING, Any

from detsdk.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

_LARGEST = 50_000_000


def read_text(path: Path | str, *, errors: str = "strict", largest: int | None = _LARGEST) -> str:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            limit = largest or max(size, _LARGEST)
            # A pipe or a device has no size.
            data = b"" if size > limit else file.read(size + 1 if size else limit + 1)
        if max(size, len(data)) > limit:
            raise UsageError(f"{path} is larger than 50 MB, so it is not read.")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def read_toml(path: Path | str) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path | str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return dict(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
