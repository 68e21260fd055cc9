"""Warning once, or raising under `strict`."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterable

from detsdk._python.frames import Place, users_place
from detsdk.errors import DeterminismWarning, DetsdkError

#: Checksums of what has been said. Children inherit them, so that workers do not all say it again.
already_warned: set[int] = set()


def _checksum(message: str) -> int:
    return zlib.crc32(message.encode(errors="replace"))


def warn_once(messages: Iterable[str], place: Place | None = None) -> None:
    fresh = [
        message for message in dict.fromkeys(messages) if _checksum(message) not in already_warned
    ]
    if fresh:
        warnings.warn_explicit("\n".join(fresh), DeterminismWarning, *(place or users_place()))
        already_warned.update(
            map(_checksum, fresh)
        )  # not if a filter made it an error: a retry must fail


def warn_or_raise(messages: list[str], *, strict: bool) -> None:
    if strict and messages:
        raise DetsdkError("\n".join([*messages, "This is an error because strict is on."]))
    warn_once(messages)
