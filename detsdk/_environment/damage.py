"""Signs, in its files, that an installed distribution would not import."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement

from detsdk._environment import packages

_CODE = re.compile(r"(^[^/]+/__init__\.py|\.(so|dylib|pyd|dll)(\.\d+)*)$")


def damage_of(
    distribution: Path, installed: Mapping[str, str | None], markers: Mapping[str, str]
) -> str | None:
    """Return the first sign that a distribution would not import, if there is one."""
    if not packages.field_of(distribution, "Version"):
        return "its metadata is damaged"
    record = packages.record_of(distribution)
    # conda and Debian patch the binaries, and may drop the record.
    is_repackaged = packages.text_of(distribution / "INSTALLER").strip() in ("conda", "debian")
    if distribution.suffix != ".dist-info" or is_repackaged:
        return None
    if not record:
        return "its list of files is damaged"
    for name, _, size in record:
        if size and _CODE.search(name) and _size_of(distribution.parent / name) != size:
            return f"{name} is missing or has changed"
    for needed in requirements_of(distribution, markers):
        if not is_met(needed, installed.get(packages.normalised(needed.name))):
            return f"it needs {needed.name}{needed.specifier}"
    return None


def _size_of(path: Path) -> str | None:
    return str(path.stat().st_size) if path.is_file() else None


def requirements_of(distribution: Path, markers: Mapping[str, str]) -> Iterator[Requirement]:
    for text in packages.field_of(distribution, "Requires-Dist"):
        try:
            needed = Requirement(text)
            if not needed.marker or needed.marker.evaluate({**markers, "extra": ""}):
                yield needed
        except ValueError:  # old releases have forms that pip once let pass
            continue


def is_met(needed: Requirement, version: str | None) -> bool:
    try:
        return version is not None and needed.specifier.contains(version, prereleases=True)
    except ValueError:
        return not needed.specifier
