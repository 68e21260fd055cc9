"""What a script that `detsdk verify` runs tells it about its lock: one JSON object a line."""

from __future__ import annotations

import functools
import json
import os
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

VARIABLE = "_DETSDK_RECORD"


class Record(NamedTuple):
    #: None if nothing was locked.
    last_lock: dict[str, int | None] | None
    locked_at_startup: bool
    locks_itself: bool
    problems: tuple[str, ...]


@functools.cache
def _target() -> tuple[int, str | None]:
    # Taken out of the environment, so that the script's children do not write to it.
    return os.getpid(), os.environ.pop(VARIABLE, None)


def _write(**event: object) -> None:
    process, path = _target()
    if path and process == os.getpid():
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def note_lock(seed: int | None, threads: int | None, *, at_startup: bool) -> None:
    _write(lock={"seed": seed, "threads": threads}, at_startup=at_startup)


def note_problems(problems: list[str]) -> None:
    _write(problems=problems)


def read(path: Path) -> Record:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    events = [json.loads(line) for line in lines]
    locks = [event for event in events if "lock" in event]
    return Record(
        last_lock=locks[-1]["lock"] if locks else None,
        locked_at_startup=any(event["at_startup"] for event in locks),
        locks_itself=any(not event["at_startup"] for event in locks),
        problems=tuple(problem for event in events for problem in event.get("problems", ())),
    )
