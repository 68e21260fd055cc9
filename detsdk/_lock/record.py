"""What a program that `detsdk verify` runs tells it about its lock."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, NamedTuple

from detsdk._random import event_log
from detsdk._random.event_log import EVENT_LOG

if TYPE_CHECKING:
    from pathlib import Path

VARIABLE = event_log.VARIABLE


class Record(NamedTuple):
    #: None if nothing was locked.
    last_lock: dict[str, int | None] | None
    locked_at_startup: bool
    locks_itself: bool
    #: From any of the run's processes.
    problems: tuple[str, ...]
    #: The libraries that have computed in any of them, and that portable mode does not cover.
    not_portable: tuple[str, ...] = ()
    #: The libraries, or their functions, whose draws the lock has left random.
    left_random: tuple[str, ...] = ()


def note_lock(seed: int | None, threads: int | None, *, at_startup: bool) -> None:
    if EVENT_LOG.is_of_verified_process:
        EVENT_LOG.send(lock={"seed": seed, "threads": threads}, at_startup=at_startup)


def read(path: Path) -> Record:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    events = [json.loads(line) for line in lines]
    locks = [event for event in events if "lock" in event]

    def values(field: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(value for event in events for value in event.get(field, ())))

    return Record(
        last_lock=locks[-1]["lock"] if locks else None,
        locked_at_startup=any(event["at_startup"] for event in locks),
        locks_itself=any(not event["at_startup"] for event in locks),
        problems=tuple(
            dict.fromkeys(text for event in events for text, _ in event.get("problems", ()))
        ),
        not_portable=values("not_portable"),
        left_random=values("left_random"),
    )
