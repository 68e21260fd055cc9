"""conda's names for packages, and its record of what it installed."""

from __future__ import annotations

from pathlib import Path

from detsdk._environment.packages import normalised
from detsdk._libraries import all_libraries


def distribution_name(conda_name: str) -> str:
    """Return the name that pip would give one of conda's packages, or a repository's."""
    name = normalised(conda_name)
    return next((e.packages[0] for e in all_libraries() if name in e.package_aliases), name)


def installed_version(package: str, prefix: str, folder: Path) -> str | None:
    """Return the version that conda installed, if it did and `folder` is in that environment."""
    if not folder.is_relative_to(prefix):
        return None
    for record in sorted(Path(prefix).glob("conda-meta/*-*-*.json")):
        name, version, _ = record.stem.rsplit("-", 2)
        if distribution_name(name) == package:
            return version
    return None
