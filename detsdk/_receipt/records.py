"""What is kept of an optimizer step, of a value that the program records, and of its setting."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

#: In `digests`, the name of the one that covers all of a step's weights.
WEIGHTS = "weights"
#: The only part of a recorded value.
VALUE = "value"


class SeriesKey(NamedTuple):
    """Names the records that follow each other: one rank's steps, or its values of one name."""

    rank: str | None
    scope: str | None = None
    name: str | None = None


class StepRecord(NamedTuple):
    """The digests of one optimizer step, or of one call of `record()`."""

    #: Counts from 1, within its series.
    step: int
    rank: str | None
    #: What `detsdk verify` has in addition, and a receipt never: a text for each place in a
    #: recorded value, which can show it, and in a traced run the digest `WEIGHTS`.
    digests: Mapping[str, str] = {}
    #: The name that was passed to `record()`. None for an optimizer step.
    name: str | None = None
    #: Stands for its thread or task: None for the main one, and "" for one that has no key.
    scope: str | None = None
    #: The `packed` digests of each part.
    parts: Mapping[str, str] = {}
    #: The names of each part's tensors.
    names: Mapping[str, Sequence[str]] = {}
    #: A step's `numbers`. A recorded value has "after_step".
    numbers: Mapping[str, float] = {}

    @property
    def series(self) -> SeriesKey:
        """The series that it belongs to."""
        return SeriesKey(self.rank, self.scope, self.name)

    def as_line(self) -> str:
        """The record as a line of JSON."""
        return f"{json.dumps(self._asdict())}\n"


class Fact(NamedTuple):
    """Something about a run that could explain a difference, such as a version or a file."""

    kind: str
    name: str
    #: Plain JSON.
    value: Any
    #: The first step that it can have affected.
    step: int
    rank: str


def records_in(path: Path | None) -> Iterator[StepRecord]:
    """The records in a file of `as_line`. One without names has those of the last of its series."""
    if path is None:
        return
    names: dict[SeriesKey, Mapping[str, Sequence[str]]] = {}
    with path.open(encoding="ascii") as lines:
        for record in (StepRecord(**json.loads(line)) for line in lines):
            names[record.series] = record.names or names.get(record.series, {})
            yield record._replace(names=names[record.series])
