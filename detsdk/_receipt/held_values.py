"""The recorded values that wait for a job's first step, of which there can be any number."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from typing import IO

from detsdk._random import lock_state
from detsdk._receipt.records import StepRecord
from detsdk.errors import Message

_MOST_IN_MEMORY = 1 << 16
_CANNOT_HOLD = Message(
    "The receipt {} may lack some recorded values, since they could not be kept beside it until "
    "the first step: {}. Free some space there, and let the job write to that folder.",
    code="cannot-write",
)


class HeldValues:
    """Holds the latest in memory, and the others in a nameless file beside the receipt."""

    def __init__(self, receipt: str) -> None:
        self._receipt, self._latest = receipt, bytearray()
        self._file: IO[bytes] | None = None
        #: Where the file's whole lines end.
        self._size = 0

    def add(self, record: StepRecord) -> None:
        """Hold a record, without the texts that can show its value."""
        self._latest += record._replace(digests={}).as_line().encode()
        if len(self._latest) > _MOST_IN_MEMORY:
            lines, self._latest = self._latest, bytearray()
            try:
                self._write(lines)
            except OSError as error:
                lock_state.report_problem(_CANNOT_HOLD.format(self._receipt, error.strerror))

    def _write(self, lines: bytearray) -> None:
        if self._file is None:  # without a buffer, which a forked child would write too
            folder = os.path.dirname(self._receipt)
            self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._file.seek(self._size)
        while lines:
            del lines[: self._file.write(lines)]
        self._size = self._file.tell()

    def __iter__(self) -> Iterator[StepRecord]:
        for line in self._lines():
            record = StepRecord(**json.loads(line))
            yield record._replace(names={part: tuple(n) for part, n in record.names.items()})

    def _lines(self) -> Iterator[bytes]:
        if self._file is not None:
            self._file.truncate(self._size)
            with open(self._file.fileno(), "rb", closefd=False) as lines:
                lines.seek(0)
                yield from lines
        yield from bytes(self._latest).splitlines()

    def clear(self) -> None:
        """Let go of them all."""
        if self._file is not None:
            self._file.close()
        self._file, self._size, self._latest = None, 0, bytearray()
