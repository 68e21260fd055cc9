"""Reading what a run's processes report, while they run."""

from __future__ import annotations

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from detsdk._libraries.python.identifiers import PROCESSES
from detsdk._observer import events
from detsdk._receipt.records import StepRecord
from detsdk._verify.programs.run_result import Listings, Mode, Observations, ResultKey, of_rank

_PATIENCE_WITH_RANKS, _PATIENCE_WITH_OTHERS = 60, 1  # seconds
_MOST_UNWRITTEN = 1000  # lines
_CUT_SHORT = "the limit on steps ends the program in mid-run, where only its models count"
_NO_EXIT = "the program ended without running Python's exit handlers"


@dataclass
class Process:
    """What is known so far of one watched process."""

    start: events.Started
    steps: int = 0
    is_stopped: bool = False
    #: Whether it runs the program's script, and has not yet reported what that ends with.
    owes_variables: bool = False


class EventReader:
    """Follows the journals in a run's folder, and lists the records and variables in them."""

    def __init__(self, folder: Path, listings: Listings) -> None:
        self.folder, self._listings = folder, listings
        self.processes: dict[int, Process] = {}
        self.identifiers: dict[str, list[Any]] = defaultdict(list)
        self.addresses: list[int] = []
        self.libraries: list[str] = []
        #: The files that Python has opened for writing, each with its size if that was to append.
        self.written: dict[str, int] = {}
        #: The files to which threads, workers or ranks have logged.
        self.shared_logs: set[str] = set()
        #: The most optimizer steps that a process has taken.
        self.steps = 0
        #: Tells whether the run is no longer needed, however far it has come.
        self.has_seen_enough: Callable[[], bool] = lambda: False
        self._problems: list[str] = []
        self._sources: dict[str, list[str]] = {}
        self._unwritten: dict[Path, list[str]] = defaultdict(list)
        self._offsets: dict[Path, int] = {}
        self._last_step = 0.0

    def read_on(self) -> None:
        """Take in the events that have come since the last call."""
        paths = self.folder.glob(f"{events.EVENTS}-*.jsonl")
        # Oldest first, for Pythons that a shell starts one after another.
        for path in sorted(paths, key=lambda p: (p not in self._offsets, p.stat().st_mtime_ns)):
            offset, pid = self._offsets.get(path, 0), int(path.stem.partition("-")[2])
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    # After an unfinished line, the next one could be its end.
                    for line in takewhile(lambda line: line.endswith(b"\n"), file):
                        offset += len(line)
                        self._take(pid, events.decoded(json.loads(line)))
                self._offsets[path] = offset
        self._write_listings()

    def _take(self, pid: int, event: events.Event) -> None:
        if isinstance(event, events.Started):
            self.processes[pid] = Process(event)
            self.identifiers[PROCESSES] += [pid, event.parent]
            self.addresses += event.addresses
        elif isinstance(event, events.Identifiers):
            self.identifiers[event.kind] += event.values
        elif isinstance(event, events.Imported):
            self.libraries.append(event.library)
        elif isinstance(event, events.Wrote):
            self.written.setdefault(event.path, event.size)
        elif isinstance(event, events.SharedLog):
            self.shared_logs.add(event.path)
        elif isinstance(event, events.SourceText):
            self._sources[event.name] = event.text.splitlines()
        elif isinstance(event, events.Problem):
            self._problems.append(event.text)
        else:
            self._take_result(self.processes[pid], event)

    def _take_result(self, process: Process, event: events.Event) -> None:
        rank = process.start.rank
        if isinstance(event, StepRecord):
            self._take_record(process, event)
        elif isinstance(event, events.Variable):
            self._list(ResultKey("variable", rank=rank), "ordered", event)
        elif isinstance(event, events.Gap):
            self._listings.gaps.append(event._replace(place=event.place + of_rank(rank)))
        elif isinstance(event, events.Script):
            process.owes_variables = event.is_running and process.start.role != "worker"
        elif isinstance(event, events.Stopped):
            process.is_stopped = True

    def _take_record(self, process: Process, record: StepRecord) -> None:
        key = ResultKey("record", record.name or "", record.rank)
        if record.name is None:
            key = key._replace(kind="weights")
            process.steps += 1
            self.steps = max(
                self.steps, process.steps, record.step
            )  # which a resumed job carries on
            self._last_step = time.monotonic()
        if not (record.parts or record.digests):  # a receipt has them
            return
        if record.scope is None:
            self._list(key, "ordered", record)
        else:
            self._list(key._replace(origin="workers"), "unordered", record)

    def _list(self, key: ResultKey, mode: Mode, entry: StepRecord | events.Variable) -> None:
        lines = self._unwritten[self._listings.add(key, mode)]
        lines.append(f"{json.dumps(entry._asdict())}\n")
        if len(lines) > _MOST_UNWRITTEN:
            self._write_listings()

    def _write_listings(self) -> None:
        for path, lines in self._unwritten.items():
            with path.open("a", encoding="ascii") as file:
                file.writelines(lines)
        self._unwritten.clear()

    def have_all_stopped(self) -> bool:
        """Whether every process that takes steps has taken those that were asked for."""
        if self.has_seen_enough():
            return True
        others = [each for each in self.processes.values() if not each.is_stopped]
        if len(others) == len(self.processes):
            return False
        is_awaited = any(each.steps or each.start.role == "rank" for each in others)
        has_workers = any(each.start.role == "worker" for each in others)
        patience = _PATIENCE_WITH_RANKS if is_awaited else _PATIENCE_WITH_OTHERS * has_workers
        return time.monotonic() - self._last_step >= patience

    def finish(self) -> Observations:
        """What was observed, once the run is over."""
        processes = self.processes.values()
        for each in filter(lambda each: each.owes_variables, processes):
            place = str(ResultKey("variable", rank=each.start.rank))
            reason = _CUT_SHORT if each.is_stopped else _NO_EXIT
            self._listings.gaps.append(events.Gap(place, reason))
        last_main = [each.start for each in processes if each.start.role == "main"][-1:]
        return Observations(
            steps=self.steps,
            is_cut_short=any(each.is_stopped for each in processes),
            problems=self._problems,
            sources=self._sources,
            libraries=self.libraries,
            is_watched=bool(processes),
            is_this_python=any(each.prefix == sys.prefix for each in last_main),
            has_fixed_hashing=any(each.has_fixed_hashing for each in last_main),
        )
