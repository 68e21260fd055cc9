"""Which advisories apply to an install."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator, Mapping

from detsdk._audit import packages
from detsdk._audit.advisory import Advisory
from detsdk._audit.finding import Finding
from detsdk._audit.installs import Install, companions_of, from_metadata
from detsdk._audit.versions import is_affected


def findings_for(install: Install, advisories: Iterable[Advisory]) -> Iterator[Finding]:
    """What is not known, be it a version or a build feature, never hides a finding."""
    for advisory in advisories:
        if not _conditions_hold(advisory, install):
            continue
        for package, version in _versions(advisory, install).items():
            affected = is_affected(version, advisory.affected) if advisory.affected else True
            if affected is False:
                continue
            doubt = "" if affected else "The version cannot be read, so this may not apply. "
            yield Finding(
                id=advisory.id,
                package=package,
                version=version or "unknown",
                severity=advisory.severity,
                probe="not-run",
                summary=doubt + advisory.summary,
                fix=advisory.fix,
                sources=advisory.sources,
            )


def _conditions_hold(advisory: Advisory, install: Install) -> bool:
    if advisory.machines and not packages.matches(platform.machine().lower(), advisory.machines):
        return False
    return all(install.build.get(feature, True) for feature in advisory.build)


def _versions(advisory: Advisory, install: Install) -> Mapping[str, str | None]:
    if packages.matches(install.library.packages[0], advisory.packages):
        return install.versions
    versions: dict[str, str | None] = {}
    for companion in companions_of(install.library):
        if companion.is_installed and packages.matches(companion.name, advisory.packages):
            own = install.build.get(companion.name)
            versions.update(
                {companion.name: str(own)} if own else from_metadata(companion).versions
            )
    return versions
