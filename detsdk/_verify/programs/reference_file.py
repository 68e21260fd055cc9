"""The receipt that is a program's reference: how far it reaches, and replacing it."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from detsdk._receipt.reader import Receipt, Series
from detsdk._system import JOB_START_VARIABLE
from detsdk._system.files import atomic_write
from detsdk.errors import UsageError


class Reach(NamedTuple):
    """How far a receipt's steps go."""

    last: int
    #: The step up to which it is whole, if its job was killed or stopped.
    cut_at: int | None


def series_of_steps(receipt: Receipt) -> list[Series]:
    """The series that are not of recorded values."""
    return [each for key, each in receipt.series.items() if key.name is None and each.steps]


def reach_of(receipt: Receipt) -> Reach:
    """See `Reach`. Threads and workers never mark an end."""
    series = series_of_steps(receipt)
    cut = (each.steps[-1] for each in series if each.key.scope is None and not each.is_ended)
    return Reach(max((each.steps[-1] for each in series), default=0), min(cut, default=None))


class ReferenceFile:
    """A reference as it is before the run. It raises now for all that it can foresee."""

    def __init__(self, path: Path, stack: contextlib.ExitStack, *, update: bool) -> None:
        self.path, self._state = path, self._state_of(path)
        is_new = update and self._state is None
        if self._state is None and not update:
            fix = "Store it once with update=True (--update)."
            raise UsageError(f"The reference {path} does not exist. {fix}", code="no-reference")
        self.receipt = None if is_new else stack.enter_context(Receipt(path))
        if self.receipt is not None and not reach_of(self.receipt).last:
            self.receipt = None
            if not update:
                message = (
                    f"The reference {path} holds no step. Store one with update=True (--update)."
                )
                raise UsageError(message, code="no-reference")
        if update:
            self._check_replaceable()

    @staticmethod
    def _state_of(path: Path) -> tuple[int, ...] | None:
        if not os.path.exists(path):
            return None
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _check_replaceable(self) -> None:
        folder = next(filter(os.path.exists, Path(os.path.realpath(self.path)).parents))
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            message = f"Cannot write {self.path}: {folder} is not a folder that can be written."
            raise UsageError(message, code="cannot-write")
        is_open = self.receipt is None or reach_of(self.receipt).cut_at is not None
        if self._state_of(self.path) != self._state or (is_open and _has_job(self.path)):
            raise UsageError(
                f"Another job is writing to {self.path}, so it is not replaced. Wait until that "
                "has ended, or name another receipt.",
                code="receipt-in-use",
            )

    def replace(self, new: Path, opened: Receipt) -> None:
        """Put this receipt in its place, whole or not at all."""
        if not reach_of(opened).last:
            raise no_steps(opened.path, f"{self.path} was not stored")
        with atomic_write(self.path, makes_folders=True) as file, new.open("rb") as source:
            shutil.copyfileobj(source, file)
            self._check_replaceable()


def no_steps(program: str, consequence: str) -> UsageError:
    """The error for a run in which there was no step."""
    return UsageError(
        f"No training step was found in {program}, so {consequence}. Call "
        "detsdk.step(loss=loss, weights=weights) at the end of each step.",
        code="no-steps",
    )


def _has_job(path: Path) -> bool:
    """Whether Linux shows a process that `detsdk run` has started with this receipt."""
    start, real = f"{JOB_START_VARIABLE}=".encode(), os.fsencode(os.path.realpath(path))
    for each in glob.glob("/proc/[0-9]*/environ"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            entries = (e for e in Path(each).read_bytes().split(b"\0") if e.startswith(start))
            if any(os.path.realpath(entry.partition(b":")[2]) == real for entry in entries):
                return True
    return False
