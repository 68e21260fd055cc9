from __future__ import annotations

from dataclasses import dataclass

from detsdk._render.document import Section


@dataclass(frozen=True)
class Finding:
    """An advisory that matches an installed package."""

    id: str
    package: str
    version: str
    severity: str
    probe: str
    summary: str
    fix: str
    sources: tuple[str, ...]


def section_for(finding: Finding) -> Section:
    heading = f"{finding.severity}: {finding.package} {finding.version} ({finding.id})"
    sources = [("source", source) for source in finding.sources]
    return Section(heading, [("fault", finding.summary), ("cure", finding.fix), *sources])
