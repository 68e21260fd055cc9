"""Where a program runs under `verify`: it sees the user's files, and its writes are kept aside."""

from detsdk._workspace.choice import open_workspace
from detsdk._workspace.interface import Change, Run, Workspace
from detsdk._workspace.keeping import check_keep_folder

__all__ = ["Change", "Run", "Workspace", "check_keep_folder", "open_workspace"]
