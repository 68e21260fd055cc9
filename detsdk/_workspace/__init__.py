"""Where a program runs under `verify`: it sees the user's files, and its writes are kept aside."""

from detsdk._workspace.changes import Change, check_keep_folder
from detsdk._workspace.choice import open_workspace
from detsdk._workspace.interface import Run, Workspace

__all__ = ["Change", "Run", "Workspace", "check_keep_folder", "open_workspace"]
