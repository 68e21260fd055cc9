"""The audit's keys in [tool.detsdk]."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from detsdk._config import project_table
from detsdk.errors import UsageError


@dataclass(frozen=True)
class AuditConfig:
    """A project's own advisories, and those that it ignores."""

    origin: str
    folders: tuple[Path, ...]
    #: Reasons, by id.
    ignored: Mapping[str, str]


def audit_config() -> AuditConfig:
    """Return the checked keys of the nearest [tool.detsdk]."""
    project = project_table()
    folders, ignored = project.values.get("advisories", []), project.values.get("ignore", {})
    folders = [folders] if isinstance(folders, str) else folders
    if not isinstance(folders, list) or not all(isinstance(each, str) and each for each in folders):
        message = f"advisories in {project.origin} must list folders, not {folders!r}."
        raise UsageError(message, code="bad-config")
    if not isinstance(ignored, dict):
        raise UsageError(
            f"ignore in {project.origin} must give each id a reason, as in "
            f'ignore = {{ some-id = "why" }}, not {ignored!r}.',
            code="bad-config",
        )
    for name, reason in ignored.items():
        if not isinstance(reason, str) or not reason.strip():
            message = f"{project.origin} must give a reason for ignoring {name!r}."
            raise UsageError(message, code="bad-config")
    return AuditConfig(
        project.origin, tuple(Path(project.folder, each) for each in folders), ignored
    )
