"""What is kept of an optimizer step, or of a value that the program records."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

#: The name of the one digest that covers all of a step's weights.
WEIGHTS = "weights"


class StepRecord(NamedTuple):
    """The digests of one optimizer step, or of one call of `record()`."""

    #: Counts from 1, among a process's records of the same `name` and `scope`.
    step: int
    rank: str | None
    #: By name. A recorded value has one for each of its parts, named as in "['loss']".
    digests: Mapping[str, str]
    #: The name that was passed to `record()`. None for an optimizer step.
    name: str | None = None
    #: Stands for its thread or task: None for the main one, and "" for one that has no key.
    scope: str | None = None

    def as_line(self) -> str:
        """The record as a line of JSON."""
        return f"{json.dumps(self._asdict())}\n"


def records_in(path: Path | None) -> Iterator[StepRecord]:
    """The records in a file of such lines, read one at a time."""
    if path is not None:
        with path.open(encoding="ascii") as lines:
            yield from (StepRecord(**json.loads(line)) for line in lines)
