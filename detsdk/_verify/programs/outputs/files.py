"""A run's changes to files, as listings."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from detsdk._run_context.run_config import shown_path
from detsdk._verify.programs.outputs.formats import contents
from detsdk._verify.programs.outputs.known_values import NAME
from detsdk._verify.programs.run_result import Listing, Mode, RunResult
from detsdk._workspace import Change

_CACHES = "what is compiled or downloaded is no result"
_BYTECODE = "Python's bytecode"
#: Files whose contents are read with another's, each with what turns its name into the other's.
_COMPANIONS = {r"-(wal|shm|journal)$": "", r"\.data-\d{5}-of-\d{5}$": ".index"}
_SAVED_MODEL = ("saved_model.pb", "fingerprint.pb")
_ABOUT_SAVED_MODEL = "TensorFlow writes a graph differently each time; its variables are compared"
_ABOUT_WANDB = "Weights & Biases keeps its own times there; what it is given to log is compared"


class Files:
    def __init__(self) -> None:
        #: The listing of each content that has been read, by its digest and its file's extension.
        self._known: dict[tuple[str, str], tuple[RunResult, Listing]] = {}

    def add(
        self,
        outcome: RunResult,
        changes: Sequence[Change],
        shared_logs: Collection[str],
        earlier: Mapping[str, int],
    ) -> None:
        """`shared_logs` are the files to which several threads or processes have logged.

        `earlier` says how many of a file's first bytes are from earlier runs, and do not count.
        """
        starts = {os.path.realpath(path): size for path, size in earlier.items()}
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
            if reason := _why_left_out(Path(name), outcome):
                outcome.leave_out(name, reason)
                continue
            try:
                mode: Mode = "unordered" if change.path in logs else "ordered"
                outcome.files[name] = self._listing(
                    change, mode, outcome, starts.get(change.path, 0)
                )
            except OSError as error:
                outcome.leave_out(name, f"it cannot be read: {error.strerror}")

    def _listing(self, change: Change, mode: Mode, outcome: RunResult, start: int) -> Listing:
        target = outcome.folder / outcome.new_file()
        if change.kind != "file" or change.stored is None:
            text = {"deleted": "deleted", "folder": "an empty folder"}.get(change.kind)
            text = text or f"a link to {os.readlink(str(change.stored))}"
            target.write_bytes(os.fsencode(f"{NAME}{text}\n"))
            return Listing("file", mode, target.name, digest=text)
        if start:
            with (
                change.stored.open("rb") as file,
                (added := outcome.folder / "added").open("wb") as copy,
            ):
                file.seek(start)
                shutil.copyfileobj(file, copy)
            change = dataclasses.replace(change, stored=added)
        assert change.stored
        digest = contents.digest_of_file(change.stored)
        key = digest, os.path.splitext(change.path)[1]
        if key in self._known:  # a checkpoint is taken apart only once
            run, listing = self._known[key]
            os.link(run.path_of(listing), target)
        else:
            contents.write_listing(change.stored, os.path.basename(change.path), target)
        self._known[key] = outcome, Listing("file", mode, target.name, digest=digest)
        return self._known[key][1]


def _why_left_out(path: Path, outcome: RunResult) -> str | None:
    if path.name in _SAVED_MODEL:
        return _ABOUT_SAVED_MODEL
    return _ABOUT_WANDB if "wandb" in outcome.libraries and "wandb" in path.parts[:-1] else None


def _is_companion(path: str, changes: Mapping[str, Change]) -> bool:
    for ending, replacement in _COMPANIONS.items():
        owner = changes.get(re.sub(ending, replacement, path))
        if owner and owner.path != path and owner.kind == "file" and owner.stored:
            return contents.stands_for_others(owner.stored)
    return False
