"""Whether a version is in an advisory's range, as a person would judge it.

lock() runs this, so it does without `packaging`, whose import takes longer than a whole lock.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable

Release = tuple[int, ...]

_RELEASE = re.compile(r"[vV]?(?:\d+!)?(\d{1,30}(?:\.\d{1,30})*)", re.ASCII)
_CLAUSE = re.compile(r"\s*([<>]=?|[=!]=)\s*([\d.]+?)(\.\*)?\s*", re.ASCII)
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def release_of(version: str | None) -> Release | None:
    """Only the release numbers, so 2.1.0a0+git1, 2.1.0rc2 and 2.1.0+cpu are all 2.1.0."""
    match = _RELEASE.match((version or "").strip())
    return tuple(map(int, match[1].split("."))) if match else None


def padded(release: Release, length: int) -> Release:
    return release + (0,) * (length - len(release))


def is_affected(version: str | None, ranges: Iterable[str]) -> bool | None:
    """None if the version cannot be read."""
    release = release_of(version)
    if release is None:
        return None
    return any(all(_meets(release, clause) for clause in each.split(",")) for each in ranges)


def _meets(release: Release, clause: str) -> bool:
    match = _CLAUSE.fullmatch(clause)
    if match is None:
        raise ValueError(f"{clause!r} is not a comparison with a release number")
    bound = tuple(map(int, match[2].split(".")))
    length = len(bound) if match[3] else max(len(bound), len(release))
    return bool(_OPERATORS[match[1]](padded(release, length)[:length], padded(bound, length)))
