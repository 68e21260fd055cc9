"""Whether a version is in a range, as a person would judge it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

_RELEASE = re.compile(r"v?(\d+(?:\.\d+)*)", re.ASCII)


def is_affected(version: str | None, ranges: Iterable[str]) -> bool | None:
    """None if the version cannot be read.

    Only the release numbers count, so 2.1.0a0+git1, 2.1.0rc2 and 2.1.0+cpu are all 2.1.0.
    """
    release = _RELEASE.match((version or "").strip())
    if release is None:
        return None
    return any(release[1] in SpecifierSet(specifiers) for specifiers in ranges)
