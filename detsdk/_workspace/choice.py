"""Choosing the best protection that this system allows, by trying each."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from detsdk._workspace.clones import ClonedWorkspace
from detsdk._workspace.in_place import InPlaceWorkspace
from detsdk._workspace.interface import Workspace
from detsdk._workspace.overlays import OverlayWorkspace
from detsdk._workspace.processes import UnavailableError
from detsdk._workspace.staging import StagedWorkspace
from detsdk._workspace.traced import TracedWorkspace
from detsdk.errors import UsageError


def open_workspace(folder: Path, *, in_place: bool) -> Workspace:
    """Return the safest workspace that this system allows.

    `folder` is `verify`'s own. The caller removes it, unless it is killed during a run.
    """
    if in_place:
        return InPlaceWorkspace(folder)
    reasons = []
    for workspace in _candidates(folder):
        try:
            workspace.try_out()
        except (UnavailableError, OSError) as error:
            reasons.append(f"{workspace.protection}: {error}")
        else:
            return workspace
    raise UsageError(
        f"This system cannot keep a run's writes aside ({'; '.join(reasons) or sys.platform}). "
        "Pass --allow-overwrite or allow_overwrite=True to let the program change your files, "
        "or verify a copy of them.",
        code="no-isolation",
    )


def _candidates(folder: Path) -> Iterator[StagedWorkspace | ClonedWorkspace]:
    if sys.platform == "linux":
        # In a user namespace, root would lose its rights over other users' files.
        yield OverlayWorkspace(folder, as_user=os.geteuid() != 0)
        yield TracedWorkspace(folder)
    elif sys.platform == "darwin":
        yield ClonedWorkspace(folder)
