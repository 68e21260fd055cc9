"""On macOS, running in an APFS clone of the working folder, with other writes denied. Untested."""

from __future__ import annotations

import ctypes
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from detsdk._system.subprocesses import Child, Job, ProcessTree, run
from detsdk._workspace.caches import Caches
from detsdk._workspace.changes import Change
from detsdk._workspace.in_place import Stamps, differences, stamps
from detsdk._workspace.interface import Launch, Run, Workspace
from detsdk._workspace.processes import UnavailableError
from detsdk._workspace.warden.family import remove_tree

_PROFILE = """(version 1) (allow default) (deny file-write*)
(allow file-write* (subpath (param "STAGE")) (subpath (param "RECORDS")) (subpath "/dev"))"""


class ClonedWorkspace(Workspace):
    """A workspace in which each run has its own clone of the working folder."""

    protection = "clone"
    description = "Each run had a clone of the working folder, and could write nowhere else."

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._stage = os.path.join(self.folder, "stage")

    def try_out(self) -> None:
        """Raise `UnavailableError` or `OSError` unless cloning works and other writes fail."""
        try:
            self._clone()
            script = ["/bin/sh", "-c", 'touch "$0/in" && ! touch "$0.out"', self._stage]
            if run(Job(self._confined(script, self._stage), 60, is_confined=False)).failure:
                raise UnavailableError("sandbox-exec does not confine a program")
        finally:
            remove_tree(self._stage)

    def _start(self, launch: Launch) -> Run:
        try:
            clone = self._clone()
            before, command = stamps(self._stage), self._confined(launch.command, launch.records)
            variables = {**launch.environment, "TMPDIR": f"{self._stage}/tmp", "PWD": clone}
            processes = Child(command, variables, *launch.outputs, clone)
        except BaseException:
            remove_tree(self._stage)
            raise
        return _ClonedRun(processes, self._stage, before, self.caches)

    def _confined(self, command: Sequence[str], records: str) -> list[str]:
        places = ["-D", f"STAGE={self._stage}", "-D", f"RECORDS={records}"]
        return ["/usr/bin/sandbox-exec", "-p", _PROFILE, *places, *command]

    def _clone(self) -> str:
        os.makedirs(f"{self._stage}/tmp")
        clone, library = f"{self._stage}/clone", ctypes.CDLL(None, use_errno=True)
        if library.clonefile(os.getcwdb(), os.fsencode(clone), 0):
            raise OSError(ctypes.get_errno(), "the working folder cannot be cloned")
        return clone


class _ClonedRun(Run):
    def __init__(self, processes: ProcessTree, stage: str, before: Stamps, caches: Caches) -> None:
        super().__init__(processes)
        self._stage, self._before, self._caches = stage, before, caches

    def changes(self, opened: Iterable[str] = ()) -> list[Change]:
        found = [
            dataclasses.replace(each, path=each.path.replace(f"{self._stage}/clone", self._home, 1))
            for each in differences(self._before, stamps(self._stage))
        ]
        return self._caches.marked(found)

    def discard(self) -> None:
        super().discard()
        remove_tree(self._stage)
