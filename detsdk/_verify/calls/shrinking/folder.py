"""Writing the script where the user wants it, beside whatever is there. It needs no NumPy."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from detsdk._verify.report import VerifyReport
from detsdk._verify.shrunk import Shrunk
from detsdk.errors import UsageError, UsageTypeError


def checked(folder: object) -> Path | None:
    """The option `shrink` as a path at which a folder can be made."""
    if folder is None:
        return None
    text = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageTypeError(f"shrink must be a folder's path, not {folder!r}.", code="bad-option")
    path = Path(text).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        message = f"Cannot write into {text}: {nearest} is no folder that can be written to."
        raise UsageError(f"{message} Name another.", code="cannot-write")
    return path


def written(report: VerifyReport, folder: Path | None) -> VerifyReport:
    """The report, once the files that it carries are in the folder."""
    shrunk = report.shrunk
    if folder is None or shrunk is None or not shrunk._contents:
        return report
    try:
        paths = _write(shrunk._contents, folder)
    except OSError as error:
        reason = f"Cannot write into {folder}: {error.strerror}."
        return replace(report, shrunk=Shrunk(shrunk.check, reason=reason))
    files = tuple(map(_shown, paths))
    return replace(report, shrunk=replace(shrunk, script=files[0], files=files, _contents={}))


def _shown(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def _write(contents: Mapping[str, bytes], folder: Path) -> list[Path]:
    """All the files or none. Where one of their names is taken, they get a new folder inside."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        if any(os.path.lexists(folder / name) for name in contents):
            inner = (folder / f"repro-{number}" for number in itertools.count(2))
            (folder := next(each for each in inner if not os.path.lexists(each))).mkdir()
            undo.callback(folder.rmdir)
        for name, data in contents.items():
            with (folder / name).open("xb") as file:
                undo.callback((folder / name).unlink)
                file.write(data)
        undo.pop_all()
    return [folder / name for name in contents]
