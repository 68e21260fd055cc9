"""Warning once, or raising under `strict`."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterable

from detsdk._core.errors import DeterminismWarning, DetsdkError
from detsdk._core.usage import Place, users_place

#: Checksums of what has been said. Children inherit them, so that workers do not all say it again.
said: set[int] = set()


def _checksum(message: str) -> int:
    return zlib.crc32(message.encode(errors="replace"))


def warn_once(messages: Iterable[str], place: Place | None = None) -> None:
    fresh = [message for message in dict.fromkeys(messages) if _checksum(message) not in said]
    if fresh:
        warnings.warn_explicit("\n".join(fresh), DeterminismWarning, *(place or users_place()))
        said.update(map(_checksum, fresh))  # not if a filter made it an error: a retry must fail


def complain(messages: list[str], *, strict: bool) -> None:
    if strict and messages:
        raise DetsdkError("\n".join([*messages, "This is an error because strict is on."]))
    warn_once(messages)
