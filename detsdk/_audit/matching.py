"""Which advisories apply to an installed package."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from detsdk._audit.advisory import Advisory
from detsdk._audit.conditions import suits_build, suits_host
from detsdk._audit.finding import Finding
from detsdk._environment import packages
from detsdk._environment.model import Environment, Install
from detsdk._environment.versions import is_affected

_DOUBT = "The version cannot be read, so this may not apply. "


def about(package: str, advisories: Iterable[Advisory], host: Environment) -> Iterator[Advisory]:
    """Yield the advisories that some build of a package could meet here."""
    for advisory in advisories:
        if packages.matches(package, advisory.packages) and suits_host(advisory.conditions, host):
            yield advisory


def findings_for(
    install: Install, advisories: Iterable[Advisory], host: Environment
) -> Iterator[Finding]:
    """Yield a finding for each advisory that matches an installed package."""
    for advisory in about(install.package, advisories, host):
        affected = bool(advisory.affected) and is_affected(install.version, advisory.affected)
        if affected is not False and suits_build(advisory.conditions, install.build):
            summary = ("" if affected else _DOUBT) + advisory.summary
            yield Finding.of(advisory, install.package, install.version, summary=summary)
