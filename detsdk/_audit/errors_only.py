"""The part of the audit that lock() runs, which costs nothing for a library without `error`s."""

from __future__ import annotations

from detsdk._audit.advisory import advisories_for
from detsdk._audit.finding import Finding
from detsdk._libraries import Library


def error_findings(library: Library) -> list[Finding]:
    errors = [each for each in advisories_for(library.name) if each.severity == "error"]
    if not errors:
        return []
    from detsdk._audit.installs import from_metadata
    from detsdk._audit.matching import findings_for

    return list(findings_for(from_metadata(library), errors))
