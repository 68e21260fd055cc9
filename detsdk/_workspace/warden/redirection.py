"""Keeping writes aside without namespaces, by redirecting the run's system calls."""

from __future__ import annotations

from . import filters
from .calls import CONDITIONS, Calls
from .view import KERNEL, Merged, View
from .writes import Writes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Redirection:
    """The supervisor of a traced run, which points its system calls at the stage."""

    def __init__(self, plan: dict[str, Any]) -> None:
        view = View(plan["uppers"], [plan["records"]])
        view.merged.update({path: Merged(path) for path in plan["merged"]})
        for folder, names in plan["hidden"].items():
            view.merged[folder].hidden.update(names)
        self.handlers = Calls(view, Writes(view, plan["log"])).handlers()
        # Landlock is the backstop: with it, no mistake here can change what a real file holds.
        # Its first version forbids moves between folders, which the tracer has to make.
        self._writable = [*plan["uppers"].values(), plan["records"], *KERNEL]
        self._landlock = filters.landlock_version()
        if self._landlock > 1:
            filters.write_only_in(self._writable)

    def confine(self) -> None:
        """Make the calls stop for the tracer. The program's process calls it, once traced."""
        if self._landlock == 1:
            filters.write_only_in(self._writable)
        filters.stop_at({name: CONDITIONS.get(name) for name in self.handlers}, is_only_guard=True)
