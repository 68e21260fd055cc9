"""What the user has asked for: the nearest [tool.detsdk], and in `settings` the lock's options."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from detsdk._config.settings import OPTIONS
from detsdk._system import project_files
from detsdk._system.toml import read_text, read_toml
from detsdk.errors import UsageError, choices_hint

_KEYS = (*OPTIONS, "advisories", "ignore")


class ProjectTable(NamedTuple):
    """A project's [tool.detsdk]."""

    values: Mapping[str, Any]
    folder: str = ""
    #: For error messages.
    origin: str = "[tool.detsdk]"


def project_table() -> ProjectTable:
    """Return the nearest table, or an empty one. Its keys are checked, and its values are not."""
    for path in project_files():
        # A file that does not mention detsdk is not ours to find fault with.
        if "detsdk" in read_text(path, errors="replace"):
            tools = read_toml(path).get("tool")
            if isinstance(tools, dict) and "detsdk" in tools:
                return _checked(tools["detsdk"], path)
    return ProjectTable({})


def _checked(table: object, path: str) -> ProjectTable:
    origin = f"[tool.detsdk] of {path}"
    if not isinstance(table, dict):
        raise UsageError(f"{origin} must be a table, not {table!r}.", code="bad-config")
    for key in table:
        if key.replace("-", "_") not in _KEYS:
            message = f"{origin} has an unknown option {key!r}. {choices_hint(key, _KEYS)}"
            raise UsageError(message, code="bad-config")
    return ProjectTable(table, os.path.dirname(path), origin)
