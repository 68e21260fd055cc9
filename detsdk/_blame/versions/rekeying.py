"""New keys for the events of two versions' traces, which pair them across a refactoring.

A key is made of the passes of the loops around an event, its statement's counterpart, and a count.
Calls and lines play no part in it, so code can move and helpers can be extracted.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from detsdk._blame.pairs import Edit
from detsdk._blame.trace import Event, Location, location_of, parse, spelt
from detsdk._blame.versions.matching import Matching
from detsdk._blame.versions.shapes import Statement, Version

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
CREATE TABLE events (start, text);
CREATE TABLE keys (old PRIMARY KEY, new);
"""


def lines_of(traces: Sequence[Path], *, problems: bool = False) -> Iterator[str]:
    """The lines of a run's events, or those that say what could not be traced."""
    for path in traces:
        with path.open(encoding="ascii") as file:
            yield from (each for each in file if each[-1] == "\n" and (each[0] == '"') == problems)


@dataclass
class _Pass:
    """One pass of a loop, or all that a thread or task does outside its loops."""

    key: int
    counts: Counter[Hashable] = field(default_factory=Counter)

    def next_key(self, what: Hashable) -> int:
        self.counts[what] += 1
        return hash((self.key, what, self.counts[what]))


class _Running(NamedTuple):
    """A statement that has begun."""

    event: Event
    #: Its thread or task, the pass that holds what it calls, and that of its own operations.
    task: _Pass
    inner: _Pass
    operations: _Pass | None


class Rekeying:
    """Rewrites one version's trace. The old one's places become the new one's."""

    def __init__(
        self,
        matching: Matching,
        version: Version,
        tasks: Mapping[str, int],
        titles: Mapping[str, str] | None,
    ) -> None:
        """Take a number for each task's label, and the new title of each paired variable."""
        self._matching, self._version, self._is_old = matching, version, version is matching.old
        self._numbers, self._titles = tasks, titles
        self._tasks: dict[Hashable, _Pass] = {}
        self._stacks: dict[Hashable, list[_Running]] = defaultdict(list)
        #: The current pass of each loop of a call, by the key of the call's latest event.
        self._loops: dict[int | None, dict[Statement, _Pass]] = {}

    def write(self, traces: Sequence[Path], target: Path) -> None:
        """Write the events of all a run's processes into one file."""
        database = target.with_suffix(".sqlite")
        with contextlib.closing(sqlite3.connect(database)) as db, target.open("w") as file:
            db.executescript(_TABLES)
            rows = ((json.loads(line)[4], line) for line in lines_of(traces))
            db.executemany("INSERT INTO events VALUES (?, ?)", rows)
            file.writelines(lines_of(traces, problems=True))

            def renamed(key: int | None) -> Any:
                row = key and db.execute("SELECT new FROM keys WHERE old = ?", (key,)).fetchone()
                return row[0] if row else None

            # A caller is written after what it has called, and may have begun at the same time.
            for (line,) in db.execute("SELECT text FROM events ORDER BY start, rowid DESC"):
                event = parse(line)
                if (key := self._key_of(event)) is None:
                    continue
                if event.operation is None:
                    db.execute("INSERT OR REPLACE INTO keys VALUES (?, ?)", (event.key, key))
                if "continues" in event.facts:
                    event.facts["continues"] = renamed(event.facts["continues"])
                links = {"within": renamed(event.within), "previous": renamed(event.previous)}
                file.write(spelt(self._placed(event)._replace(key=key, **links)))
        database.unlink()

    def _key_of(self, event: Event) -> int | None:
        """The new key, or None for an operation that has no place among the other version's."""
        stack = self._stacks[event.thread]
        while stack and (stack[-1].event.end < event.start or event.within is None):
            stack.pop()
        caller = next((each for each in reversed(stack) if each.event.key == event.within), None)
        task = caller.task if caller else self._task_of(event)
        if event.facts.get("result") == "variable":
            name = event.facts["name"]
            if (title := name if self._titles is None else self._titles.get(name)) is None:
                event.facts["edit"] = Edit.PIECE
            event.facts["name"] = title or name
            return task.next_key(title or (self._is_old, name))
        if "result" in event.facts:
            return task.next_key((event.operation, event.facts.get("name")))
        if event.operation is not None:
            operations = caller.operations if caller else task
            return operations.next_key(event.operation) if operations else None
        return self._begin(event, task, caller.inner if caller else task)

    def _task_of(self, event: Event) -> _Pass:
        thread, number = event.thread, self._numbers.get(event.facts.get("task", ""))
        name = thread.rank, thread.is_in_child, thread.number > 0, number
        return self._tasks.setdefault(name, _Pass(hash(name)))

    def _begin(self, event: Event, task: _Pass, around: _Pass) -> int:
        matching, loops = self._matching, self._loops.pop(event.previous, {})
        statement = self._version.by_place.get(event.place) if event.place else None
        loop = statement and statement.loop
        while loop and loop not in loops:
            loop = loop.loop
        around = loops[loop] if loop else around
        which = matching.representative(statement).place if statement else event.place
        partner = matching.partners.get(statement) if statement else None
        is_lone = statement is not None and partner is None
        key = around.next_key((which, is_lone and self._is_old, "is_folded" in event.facts))
        if statement and partner and statement.role == partner.role == "loop":
            around = loops[statement] = _Pass(key)
        if statement and (statement.loop or statement.role == "loop"):
            self._loops[event.key] = loops
        if statement in matching.edits:
            event.facts["edit"] = matching.edits[statement]
        if statement and is_lone and statement.role in ("branch", "loop"):
            event.facts["decides"] = True
        is_reshaped = statement and (partner is None or partner.shape != statement.shape)
        running = _Running(event, task, around, None if is_reshaped else _Pass(hash((key, 0))))
        self._stacks[event.thread].append(running)
        return key

    def _placed(self, event: Event) -> Event:
        if not self._is_old:
            return event
        event.facts.pop("pass", None)
        if forward := location_of(event.facts.get("backward")):
            event.facts["backward"] = str(self._moved(forward))
        if "edit" in event.facts and event.place:
            event.facts["was"] = str(event.place)
        return event._replace(place=event.place and self._moved(event.place))

    def _moved(self, place: Location) -> Location:
        return self._matching.new_places.get(self._version.by_place.get(place), place)
