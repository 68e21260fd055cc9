"""Keeping writes aside where namespaces are blocked, by tracing the run's system calls."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from detsdk._workspace.staging import SHARED_MEMORY, Stage, StagedWorkspace


class TracedWorkspace(StagedWorkspace):
    """A workspace in which the warden sends a run's writes to its stage, with ptrace."""

    protection = "ptrace"
    description = (
        "Each run's writes were kept aside by tracing its system calls, and no file was changed."
    )

    def plan(self, stage: Stage, records: str) -> dict[str, Any]:
        stage.cover("/")
        # Of verify's own folders, the run sees only the way to its records.
        way = Path(records).relative_to(self.folder).parts[0]
        hidden = {self.folder: {*os.listdir(self.folder)} - {way}}
        stage.prepare(self.folder)
        if stage.memory:
            stage.cover(SHARED_MEMORY)
            hidden[SHARED_MEMORY] = {os.path.basename(stage.memory)}
        self.caches.lend(stage.prepare)
        return {
            "uppers": {_plain(path): _plain(upper) for path, upper in stage.uppers.items()},
            "merged": [_plain(path) for path in stage.prepared if os.path.isdir(path)],
            "hidden": {_plain(path): [*map(_plain, names)] for path, names in hidden.items()},
            "records": _plain(records),
            "log": _plain(f"{stage.folder}/log"),
        }

    def hidden(self, stage: Stage, entries: Mapping[str, os.DirEntry[str]]) -> Iterable[str]:
        records = os.fsdecode(Path(stage.folder, "log").read_bytes()).split("\0")[:-1]
        latest = {record[1:]: record[0] for record in records}
        return [path for path, sign in latest.items() if sign == "-"]


def _plain(path: str) -> bytes:
    return os.fsencode(path).rstrip(b"/")
