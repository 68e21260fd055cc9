"""Whether a version is in an advisory's range, as a person would judge it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

Release = tuple[int, ...]

_RELEASE = re.compile(r"[vV]?(?:\d+!)?(\d{1,30}(?:\.\d{1,30})*)", re.ASCII)
_specifiers = functools.cache(SpecifierSet)


def release_of(version: str | None) -> Release | None:
    """Return the release numbers, so 2.1.0a0+git1, 2.1.0rc2 and 2.1.0+cpu are all 2.1.0."""
    match = _RELEASE.match((version or "").strip())
    return tuple(map(int, match[1].split("."))) if match else None


def padded(release: Release, length: int) -> Release:
    return release + (0,) * (length - len(release))


def is_affected(version: str | None, ranges: Iterable[str]) -> bool | None:
    """Return whether a version is in one of the ranges, or None if it cannot be read."""
    release = release_of(version)
    if release is None:
        return None
    plain = Version(".".join(map(str, release)))
    return any(plain in _specifiers(each) for each in ranges)
