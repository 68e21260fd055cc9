"""Keeping writes aside where namespaces are blocked, by tracing the run's system calls."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from detsdk._workspace.layers import SHARED_MEMORY, Layer, LayeredWorkspace


class TracedWorkspace(LayeredWorkspace):
    protection = "ptrace"
    description = (
        "Each run's writes were kept aside by tracing its system calls, and no file was changed."
    )

    def plan(self, layer: Layer, records: str) -> dict[str, Any]:
        layer.cover("/")
        # Of verify's own folders, the run sees only the way to its records.
        way = Path(records).relative_to(self.folder).parts[0]
        hidden = {self.folder: {*os.listdir(self.folder)} - {way}}
        layer.prepare(self.folder)
        if layer.memory:
            layer.cover(SHARED_MEMORY)
            hidden[SHARED_MEMORY] = {os.path.basename(layer.memory)}
        self.caches.lend(layer.prepare)
        return {
            "uppers": {_plain(path): _plain(upper) for path, upper in layer.uppers.items()},
            "merged": [_plain(path) for path in layer.prepared if os.path.isdir(path)],
            "hidden": {_plain(path): [*map(_plain, names)] for path, names in hidden.items()},
            "records": _plain(records),
            "log": _plain(f"{layer.folder}/log"),
        }

    def hidden(self, layer: Layer, entries: Mapping[str, os.DirEntry[str]]) -> Iterable[str]:
        records = os.fsdecode(Path(layer.folder, "log").read_bytes()).split("\0")[:-1]
        latest = {record[1:]: record[0] for record in records}
        return [path for path, sign in latest.items() if sign == "-"]


def _plain(path: str) -> bytes:
    return os.fsencode(path).rstrip(b"/")
