"""A run's changes to files, as listings."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from detsdk._verify.programs import contents
from detsdk._verify.programs.handed import NAME
from detsdk._verify.programs.outcome import Listing, Mode, Outcome
from detsdk._verify.watch.plan import shown_path
from detsdk._verify.workspace import Change

_CACHES = "what is compiled or downloaded is no result"
_BYTECODE = "Python's bytecode"
#: What they hold is read with their database.
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


class Files:
    def __init__(self) -> None:
        #: The listing of each content that has been read, by its digest and its file's extension.
        self._known: dict[tuple[str, str], tuple[Outcome, Listing]] = {}

    def add(
        self, outcome: Outcome, changes: Sequence[Change], shared_logs: Collection[str]
    ) -> None:
        """`shared_logs` are the files to which several threads or processes have logged."""
        logs, by_path = (
            set(map(os.path.realpath, shared_logs)),
            {each.path: each for each in changes},
        )
        parents = {str(parent) for each in changes for parent in Path(each.path).parents}
        for change in changes:
            name = shown_path(change.path, outcome.home)
            if change.path in parents or _is_companion(change.path, by_path):
                continue
            if change.is_cache:
                outcome.leave_out(_BYTECODE if name.endswith(".pyc") else name, _CACHES)
                continue
            try:
                mode: Mode = "unordered" if change.path in logs else "ordered"
                outcome.files[name] = self._listing(change, mode, outcome)
            except OSError as error:
                outcome.leave_out(name, f"it cannot be read: {error.strerror}")

    def _listing(self, change: Change, mode: Mode, outcome: Outcome) -> Listing:
        target = outcome.folder / outcome.new_file()
        if change.kind != "file" or change.stored is None:
            text = {"deleted": "deleted", "folder": "an empty folder"}.get(change.kind)
            text = text or f"a link to {os.readlink(str(change.stored))}"
            target.write_bytes(os.fsencode(f"{NAME}{text}\n"))
            return Listing("file", mode, target.name, digest=text)
        digest = contents.digest_of_file(change.stored)
        key = digest, os.path.splitext(change.path)[1]
        if key in self._known:  # a checkpoint is taken apart only once
            run, listing = self._known[key]
            os.link(run.path_of(listing), target)
        else:
            contents.write_listing(change.stored, os.path.basename(change.path), target)
        self._known[key] = outcome, Listing("file", mode, target.name, digest=digest)
        return self._known[key][1]


def _is_companion(path: str, changes: Mapping[str, Change]) -> bool:
    owners = (path.removesuffix(each) for each in _SQLITE_COMPANIONS if path.endswith(each))
    stored = (
        changes[each].stored for each in owners if each in changes and changes[each].kind == "file"
    )
    return any(each and contents.is_sqlite(each) for each in stored)
