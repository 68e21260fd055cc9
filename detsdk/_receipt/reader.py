"""Reading a receipt as far as it is whole. Only the place of each step's line is kept in memory."""

from __future__ import annotations

import bisect
import functools
import io
import json
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, repeat
from typing import Any, BinaryIO

from detsdk._receipt import file_format
from detsdk._receipt.file_format import LONGEST_LINE, RECEIPT, Names
from detsdk._receipt.packing import unpacked
from detsdk._receipt.records import Fact, SeriesKey, StepRecord
from detsdk.errors import UsageError, describe

_STEP = re.compile(
    rb'\{"step":(\d{1,18}),("rank":"[^"\\]*"(?:,"(?:scope|name)":"[^"\\]*")*),"(?!scope|name")'
)
_NEXT_KEY = re.compile(rb',"(?!scope"|name")\w+"')
_WHOLE_STEP = (b"}}\n", b"}}\r\n")
#: The most that is read at once.
_SPAN = 1 << 20
#: What parsing a line that has been cut or edited can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def _count(number: Any) -> int:
    if not 0 < number == int(number) < 1 << 63:  # a JSON tool may write 1.0
        raise ValueError("a step's number is not 1 or more")
    return int(number)


@dataclass
class Series:
    """Where the lines of one series are. Steps that a resumed job has taken anew are left out."""

    key: SeriesKey
    #: Rising, and with gaps where lines are missing.
    steps: array[int] = field(default_factory=lambda: array("Q"))
    offsets: array[int] = field(default_factory=lambda: array("Q"))
    #: The offset of each line of names, by its number.
    names: dict[int, int] = field(default_factory=dict)
    #: Whether its process has ended without an error. Never for recorded values.
    is_ended: bool = False
    #: The steps from which a resumed job has gone another way than before.
    forks: list[int] = field(default_factory=list)

    def add(self, step: int, offset: int) -> None:
        """Note a step's line, which replaces those of this step and all later ones."""
        if self.key.scope == "":  # several threads or processes count by themselves
            step = len(self.steps) + 1
        elif self.steps and step <= self.steps[-1]:
            kept = bisect.bisect_left(self.steps, step)
            del self.steps[kept:], self.offsets[kept:]
            self.forks.append(step)
        self.steps.append(step)
        self.offsets.append(offset)
        self.is_ended = False

    def reach(self, index: int) -> int:
        """Up to which index its lines are read in one go, from this one on."""
        return bisect.bisect_left(self.offsets, self.offsets[index] + _SPAN)

    def add_all(self, lines: Sequence[bytes], offset: int, text: bytes) -> bool:
        """Note these lines at once, if they are all its next steps. `text` is how they name it."""
        if not self.steps or self.key.scope == "":
            return False
        steps = range(self.steps[-1] + 1, self.steps[-1] + 1 + len(lines))
        key = _NEXT_KEY.match(lines[0], len(b'{"step":%d,%b' % (steps[0], text)))
        opening = b'{"step":%d,' + (text + (key[0] if key else b"\n")).replace(b"%", b"%%")
        is_each = all(map(bytes.startswith, lines, map(opening.__mod__, steps)))
        if not (is_each and all(map(bytes.endswith, lines, repeat(_WHOLE_STEP[0])))):
            return False
        self.steps.extend(steps)
        self.offsets.extend(accumulate(map(len, lines[:-1]), initial=offset))
        self.is_ended = False
        return True

    def offset_of(self, step: int) -> int | None:
        """Where a step's line is, if there is one."""
        index = bisect.bisect_left(self.steps, step)
        return self.offsets[index] if self.steps[index : index + 1].tolist() == [step] else None


class Receipt:
    """An open receipt. Use it in a `with` block."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.series: dict[SeriesKey, Series] = {}
        self.facts: list[Fact] = []
        #: How many lines were cut short or cannot be understood.
        self.damaged_lines = 0
        #: Whether the file ends in the middle of a line.
        self.is_cut = False
        self._by_text: dict[bytes, Series] = {}
        self.names_at = functools.lru_cache(maxsize=64)(self._names_at)
        try:
            if os.path.exists(path) and not os.path.isfile(path):
                raise RECEIPT.foreign(self.path)
            self._file: BinaryIO = open(path, "rb", buffering=1 << 16)  # noqa: SIM115
        except OSError as error:
            message = f"Cannot read {self.path}: {error.strerror}."
            raise UsageError(message, code="unreadable-file") from None
        try:
            file_format.check_header(self._file, self.path)
            status = os.fstat(self._file.fileno())
            #: Equal for two names of one file.
            self.identity = status.st_dev, status.st_ino
            #: The offset up to which the lines have been taken in.
            self.read_to = self._file.tell()
            self.read_on(is_growing=False)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Receipt:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def read_on(self, *, is_growing: bool = True) -> None:
        """Take in the lines that have come since. An unfinished one may yet be finished."""
        self._file.seek(self.read_to)
        self.damaged_lines -= self.is_cut
        self.is_cut = False
        while data := self._file.read(_SPAN // 4) + self._file.readline(LONGEST_LINE):
            lines = io.BytesIO(data).readlines()
            last = lines[-1]
            is_unfinished = not last.endswith(b"\n") and len(last) < LONGEST_LINE
            self._take_all(lines[:-1] if is_unfinished else lines)
            self.read_to += len(data) - len(last) * is_unfinished
            if is_unfinished:
                self.is_cut = not is_growing and not self._take(last, self.read_to, None)
                self.damaged_lines += self.is_cut
                self.read_to += 0 if is_growing or self.is_cut else len(last)
                break

    def _take_all(self, lines: Sequence[bytes]) -> None:
        """A million steps take too long to parse, so a line as detsdk writes it is only matched."""
        offset, by_text = self.read_to, self._by_text
        match = _STEP.match(lines[0]) if lines else None
        if match and match[2] in by_text and by_text[match[2]].add_all(lines, offset, match[2]):
            return
        for line, match in zip(lines, map(_STEP.match, lines)):
            text = match[2] if match and line.endswith(_WHOLE_STEP) else None
            if match and text in by_text:
                by_text[text].add(int(match[1]), offset)
            elif not self._take(line, offset, text):
                self.damaged_lines += 1
            offset += len(line)

    def _take(self, line: bytes, offset: int, series_text: bytes | None) -> bool:
        """Parse a line, and return whether it is whole."""
        if line.isspace():
            return True
        try:
            entry = json.loads(line)
            if "fact" in entry:
                self.facts.append(file_format.fact_of(entry))
                return True
            key = file_format.series_of(entry)
            series = self.series.get(key) or Series(key)
            if "digests" in entry:
                series.add(_count(entry["step"]), offset)
            elif "parts" in entry:
                series.names[int(entry["names"])] = offset
            else:
                series.is_ended = 0 <= entry["end"] <= (series.steps[-1] if series.steps else 0)
        except DAMAGE:
            return False
        self.series[key] = series
        if series_text:
            self._by_text[series_text] = series
        return True

    def line_at(self, offset: int) -> bytes:
        """The line that begins there."""
        self._file.seek(offset)
        return self._file.readline(LONGEST_LINE)

    def span_of(self, offsets: Sequence[int]) -> bytes:
        """The file from the first to the last of the lines that begin at these rising offsets."""
        self._file.seek(offsets[-1])
        size = offsets[-1] - offsets[0] + len(self._file.readline(LONGEST_LINE))
        self._file.seek(offsets[0])
        return self._file.read(size)

    def _names_at(self, offset: int) -> Names:
        return file_format.names_of(json.loads(self.line_at(offset)))

    def record_at(self, series: Series, offset: int) -> StepRecord:
        """The record of a series whose line begins there."""
        try:
            entry: Any = json.loads(self.line_at(offset))
            record = file_format.record_of(entry, self.names_at(series.names[entry["names"]]))
            record = record._replace(step=_count(record.step))
            for part, text in record.parts.items():
                unpacked(text, len(record.names[part]))
        except DAMAGE as error:
            why = f"the line at byte {offset:,} cannot be read ({describe(error)})"
            raise RECEIPT.damaged(self.path, why) from None
        return record

    def records(self, series: Series) -> Iterator[StepRecord]:
        """All the records of a series, in order."""
        return (self.record_at(series, offset) for offset in series.offsets)
