"""The audit's keys in [tool.detsdk]."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from detsdk._config.project import project_table
from detsdk.errors import UsageError


@dataclass(frozen=True)
class AuditConfig:
    origin: str
    folders: tuple[Path, ...]
    #: Reasons, by id.
    ignored: Mapping[str, str]


def audit_config() -> AuditConfig:
    project = project_table()
    folders, ignored = project.values.get("advisories", []), project.values.get("ignore", {})
    folders = [folders] if isinstance(folders, str) else folders
    if not isinstance(folders, list) or not all(isinstance(each, str) and each for each in folders):
        raise UsageError(f"advisories in {project.origin} must list folders, not {folders!r}.")
    if not isinstance(ignored, dict):
        raise UsageError(
            f"ignore in {project.origin} must give each id a reason, as in "
            f'ignore = {{ some-id = "why" }}, not {ignored!r}.'
        )
    for name, reason in ignored.items():
        if not isinstance(reason, str) or not reason.strip():
            raise UsageError(f"{project.origin} must give a reason for ignoring {name!r}.")
    return AuditConfig(
        project.origin, tuple(Path(project.folder, each) for each in folders), ignored
    )
