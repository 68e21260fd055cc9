"""Numbering one series of records, and appending those that the receipt lacks."""

from __future__ import annotations

import re

from detsdk._random import lock_state
from detsdk._receipt import file_format
from detsdk._receipt.file_format import Names
from detsdk._receipt.mismatch import difference_between
from detsdk._receipt.reader import Receipt, Series
from detsdk._receipt.records import SeriesKey, StepRecord
from detsdk._receipt.writer import ReceiptWriter
from detsdk.errors import Message, UsageError

_MOST_NAMES = 64
#: Only this rank looks out for another job, or each would read the lines of all the others.
_WATCHED = SeriesKey("0")
_WATCHED_STEP = re.compile(rb'\n\{"step":\d+,"rank":"0","(?!scope|name").*\}\}\n')
_WENT_ANOTHER_WAY = Message(
    "The resumed job differs from what {} holds for {}, first in the {}. From there on the receipt "
    "follows the resumed job. To resume exactly, save detsdk.snapshot() with each checkpoint and "
    "pass it to detsdk.restore().",
    code="resume-differs",
)


def refusal(path: str, why: str) -> UsageError:
    """The error for a job that would replace another in a receipt."""
    return UsageError(
        f"{path} already holds a run, and this one does not continue it: {why}. Nothing in it was "
        "replaced. Name another receipt, or delete this one. To resume that run, call "
        "detsdk.restore() with a snapshot of it before the first step.",
        code="receipt-exists",
    )


class SeriesLog:
    """A job that was stopped takes some steps again. Those that come out the same add nothing."""

    def __init__(self, writer: ReceiptWriter, earlier: tuple[Receipt, Series] | None) -> None:
        #: The number of the last record.
        self.step = 0
        #: Whether the job has begun anew, and so must repeat what is stored.
        self.may_only_repeat = False
        self._writer, self._earlier = writer, earlier
        self._names: dict[int, Names] = {}
        self._next_names = max(earlier[1].names, default=-1) + 1 if earlier else 0
        #: If it has joined another job's steps: up to where that job is known to have kept still.
        self._still_to = earlier[0].read_to if earlier and earlier[1].key == _WATCHED else None

    @property
    def stored(self) -> Series | None:
        """What the receipt held of the series, until the job has got past that or left it."""
        return self._earlier[1] if self._earlier else None

    @property
    def is_behind(self) -> bool:
        """Whether the receipt has later records than the last one."""
        return self.stored is not None and self.step < self.stored.steps[-1]

    def keep(self, record: StepRecord) -> None:
        """Take the next record. It raises if that shows the receipt to be another run's."""
        if self._still_to is None:
            self._keep(record)
            return
        with self._writer.alone():
            if _WATCHED_STEP.search(self._writer.lines_since(self._still_to)[0]):
                raise UsageError(
                    f"Another job is still writing to {self._writer.path}. Give each job a receipt "
                    "of its own, or end the other one before you resume it.",
                    code="receipt-exists",
                )
            self._keep(record)
            self._still_to = self._writer.lines_since(self._still_to)[1]

    def _keep(self, record: StepRecord) -> None:
        self.step += 1
        record = record._replace(step=self.step)
        if not self._is_stored(record):
            self._append(record)
            self._earlier = None

    def _is_stored(self, record: StepRecord) -> bool:
        if self._earlier is None:
            return False
        (receipt, series), path = self._earlier, self._writer.path
        noun = "step" if record.name is None else f"the record {record.name!r}, value"
        what = f"{noun} {record.step:,}"
        if (offset := series.offset_of(record.step)) is None:
            if self.may_only_repeat and self.is_behind:
                raise refusal(path, f"it begins anew, and that run lacks {what}")
            return False
        stored = receipt.record_at(series, offset)
        if not (found := difference_between(stored, record)):
            return True
        if self.may_only_repeat:
            raise refusal(path, f"it begins anew, and differs at {what}")
        lock_state.warn_or_raise(_WENT_ANOTHER_WAY.format(path, what, found.part))
        return False

    def _append(self, record: StepRecord) -> None:
        number = next((n for n, each in self._names.items() if each == record.names), None)
        if number is not None:
            self._writer.append(file_format.step_line(record, number))
            return
        number, self._next_names = self._next_names, self._next_names + 1
        names = file_format.names_line(record.series, number, record.names)
        if self._writer.append(names + file_format.step_line(record, number)):
            if len(self._names) >= _MOST_NAMES:
                self._names.clear()
            self._names[number] = record.names
