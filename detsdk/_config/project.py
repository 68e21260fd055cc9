"""The nearest [tool.detsdk] in or above the working directory."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from detsdk._config.settings import OPTIONS
from detsdk._system.toml import read_text, read_toml
from detsdk.errors import UsageError, choices_hint

_KEYS = (*OPTIONS, "advisories", "ignore")


class ProjectTable(NamedTuple):
    values: Mapping[str, Any]
    folder: str = ""
    #: For error messages.
    origin: str = "[tool.detsdk]"


def project_table() -> ProjectTable:
    """Empty if there is none. Its keys are checked, and its values are not."""
    try:
        folders = [os.getcwd()]
    except FileNotFoundError:  # it has been deleted, and any project with it
        return ProjectTable({})
    while (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    for path in (os.path.join(folder, "pyproject.toml") for folder in folders):
        # A file that does not mention detsdk is not ours to complain about.
        if os.path.isfile(path) and "detsdk" in read_text(path, errors="replace"):
            tools = read_toml(path).get("tool")
            if isinstance(tools, dict) and "detsdk" in tools:
                return _checked(tools["detsdk"], path)
    return ProjectTable({})


def _checked(table: object, path: str) -> ProjectTable:
    origin = f"[tool.detsdk] of {path}"
    if not isinstance(table, dict):
        raise UsageError(f"{origin} must be a table, not {table!r}.")
    for key in table:
        if key.replace("-", "_") not in _KEYS:
            raise UsageError(f"{origin} has an unknown option {key!r}. {choices_hint(key, _KEYS)}")
    return ProjectTable(table, os.path.dirname(path), origin)
