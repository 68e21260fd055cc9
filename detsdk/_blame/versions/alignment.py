"""Two traced runs that can differ in their code and arguments, made ready to be compared."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from detsdk._blame.explanation import Sources
from detsdk._blame.pairs import whole_of
from detsdk._blame.store import Store
from detsdk._blame.trace import Location, parse
from detsdk._blame.versions.matching import Matching, Usage
from detsdk._blame.versions.rekeying import Rekeying, lines_of
from detsdk._blame.versions.shapes import Statement, Version
from detsdk._tracing.events import Values


class Traced(NamedTuple):
    """One of the two runs."""

    traces: Sequence[Path]
    sources: Sources
    #: The program's arguments, with secrets hidden. None if they are not known.
    arguments: Sequence[str] | None = None
    #: If the trace begins late: the files that can have run before, and what those have read.
    files: Sequence[str] = ()
    inputs: Mapping[str, object] = {}


class _Survey:
    """What one reading of a run's events tells."""

    def __init__(self, run: Traced) -> None:
        self.usages: dict[Location, Usage] = defaultdict(Usage)
        #: When each thread or task began, by its label.
        self.tasks: dict[str, int] = {}
        for event in map(parse, lines_of(run.traces)):
            if event.operation is not None or event.place is None:
                continue
            usage = self.usages[event.place]
            usage.count, usage.last_start = usage.count + 1, max(usage.last_start, event.start)
            if event.start < usage.first_start:
                usage.first_start = event.start
                usage.reads, usage.writes = _digests(event.reads), _digests(event.writes)
            if label := event.facts.get("task"):
                self.tasks[label] = min(self.tasks.get(label, event.start), event.start)
        files = sorted({*(each.file for each in self.usages), *run.files})
        self.sources = {file: list(run.sources(file)) for file in files}


def _digests(values: Values) -> set[str]:
    return {each.digest for name, each in values.items() if each.digest and whole_of(name) == name}


class Alignment:
    """Pairs the statements and the events of an old and a new run. It writes into `folder`."""

    def __init__(self, old: Traced, new: Traced, folder: Path) -> None:
        self.old, self.new, self._folder = old, new, folder
        self._surveys = _Survey(old), _Survey(new)
        #: The new title of each variable that both runs end with, by its old one. None for all.
        self.titles: Mapping[str, str] | None = None
        self.usages: dict[Statement, Usage] = defaultdict(Usage)
        #: None if both ran the same code.
        self.matching = self._matched() if self._is_edited() else None

    def _is_edited(self) -> bool:
        ours, theirs = (each.sources for each in self._surveys)
        is_renamed = ours.keys() - theirs.keys() and theirs.keys() - ours.keys()
        return bool(is_renamed) or any(ours[f] != theirs[f] for f in ours.keys() & theirs.keys())

    def _matched(self) -> Matching:
        old, new = versions = [Version(each.sources) for each in self._surveys]
        old.read(new)
        new.read(old)
        for version, survey in zip(versions, self._surveys):
            for statement in version.statements:
                self.usages[statement] = survey.usages.get(statement.place, Usage())
        return Matching(old, new, self.usages)

    @functools.cached_property
    def traces(self) -> tuple[Sequence[Path], Sequence[Path]]:
        """Traces whose keys pair their events. The new run's come first, so its lines are shown."""
        if (matching := self.matching) is None:
            return self.new.traces, self.old.traces
        titles, (old_tasks, new_tasks) = self.titles, self._task_numbers()
        kept = titles and {title: title for title in titles.values()}
        paths = self._folder / "aligned-new.jsonl", self._folder / "aligned-old.jsonl"
        Rekeying(matching, matching.new, new_tasks, kept).write(self.new.traces, paths[0])
        Rekeying(matching, matching.old, old_tasks, titles).write(self.old.traces, paths[1])
        return [paths[0]], [paths[1]]

    @functools.cached_property
    def store(self) -> Store:
        """Those traces, paired once for all searches. It is closed."""
        (path := self._folder / "aligned.sqlite").unlink(missing_ok=True)
        store = Store(path, self.traces)
        store.db.commit()
        store.db.close()
        return store

    def _task_numbers(self) -> list[dict[str, int]]:
        """Number the tasks alike. Those whose labels a rename has changed go by their order."""
        ours, theirs = (each.tasks for each in self._surveys)
        common = sorted(ours.keys() & theirs.keys())
        orders = [
            common + _in_order(run, common) if ours and theirs else [] for run in (ours, theirs)
        ]
        return [{label: number for number, label in enumerate(order)} for order in orders]


def _in_order(tasks: Mapping[str, int], left_out: Sequence[str]) -> list[str]:
    """Labels end in a series and a number. Timing can order only the series."""
    parts = {label: label.rpartition(":") for label in tasks.keys() - set(left_out)}
    starts: dict[str, int] = {}
    for label in sorted(parts, key=tasks.__getitem__):
        starts.setdefault(parts[label][0], tasks[label])
    return sorted(parts, key=lambda label: (starts[parts[label][0]], len(label), label))
