"""What a run has changed, and copying that to the folder that `--keep` names."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from detsdk.errors import DetsdkError, UsageError

#: The subfolder for files from outside the working folder.
_ELSEWHERE = "outside-working-folder"


@dataclass(frozen=True)
class Change:
    """Something that a run wrote, made or deleted. A deleted folder stands for all that it held."""

    #: Absolute, and with the links in its folders resolved.
    path: str
    kind: Literal["file", "link", "folder", "deleted"]
    #: Where the file or link can be read until `Run.discard()`.
    stored: Path | None = None
    #: Bytecode, a compiler's cache or a download, which is no result of the program.
    is_cache: bool = False


def check_keep_folder(path: str | os.PathLike[str]) -> None:
    """Fail before any run unless `path` is an empty folder or can become one. Nothing is made."""
    folder = Path(path).absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise UsageError(f"Kept files need a folder, and {nearest} is not one.", code="cannot-keep")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"Kept files cannot be written to {nearest}.", code="cannot-keep")
    if nearest == folder and os.listdir(folder):
        message = f"Kept files need a new or empty folder, and {folder} holds files."
        raise UsageError(message, code="cannot-keep")


def copy(changes: Iterable[Change], home: str, directory: Path) -> None:
    """Copy the files, links and folders among the changes, except caches."""
    stored = {e.path: e.stored for e in changes if not e.is_cache and e.kind != "deleted"}
    elsewhere = _ELSEWHERE
    while os.path.join(home, elsewhere) in stored:
        elsewhere += "_"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, source in sorted(stored.items()):
            path = Path(name)
            if path.is_relative_to(home):
                _copy_one(source, directory / path.relative_to(home))
            else:
                _copy_one(source, directory / elsewhere / path.relative_to(path.anchor))
    except OSError as error:
        message = f"The run's files could not be kept in {directory}: {error}"
        raise DetsdkError(message, code="cannot-keep") from error


def _copy_one(source: Path | None, target: Path) -> None:
    (target if source is None else target.parent).mkdir(parents=True, exist_ok=True)
    if source is None:
        return
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    else:
        target.touch(exist_ok=False)
        shutil.copyfile(source, target)
        shutil.copymode(source, target)
