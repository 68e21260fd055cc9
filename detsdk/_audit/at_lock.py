"""The audit that `lock()` runs of one library, once its version is suspect."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from detsdk._audit.catalogue import ignored_by, read_checked
from detsdk._audit.finding import Finding
from detsdk._audit.matching import findings_for
from detsdk._config import project_table
from detsdk._contracts import Library
from detsdk._environment import current, installs, machine


def findings_among(paths: Iterable[str], library: Library) -> list[Finding]:
    """Return the findings of these advisories, but for those that are ignored or fixed."""
    advisories = [read_checked(Path(path)) for path in paths]
    here = replace(current.in_brief(()), cpu=machine.cpu())
    found = [
        finding
        for install in installs.from_files(library, installs.HERE)
        for finding in findings_for(install, advisories, here)
        if not finding.cured_by_lock
    ]
    ignored = ignored_by(project_table()) if found else {}
    return [finding for finding in found if finding.id not in ignored]
