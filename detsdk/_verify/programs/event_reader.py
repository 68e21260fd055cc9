"""Reading what a run's processes report, while they run."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from detsdk._libraries.python.identifiers import PROCESSES
from detsdk._verify.programs.run_result import SECTION, VARIABLES, Kind, Listing, Mode, RunResult

_PATIENCE_WITH_RANKS, _PATIENCE_WITH_OTHERS = 60, 1  # seconds
_CUT_SHORT = "--steps ends the program in mid-run, where only its models count"
_NO_EXIT = "the program ended without running Python's exit handlers"


@dataclass
class Process:
    role: str
    rank: str | None
    started: float
    steps: int = 0
    is_done: bool = False
    #: Whether it runs the program's script, and has not yet reported what that ends with.
    owes_variables: bool = False


@dataclass
class Journals:
    outcome: RunResult
    processes: dict[int, Process] = field(default_factory=dict)
    #: The files that Python has opened for writing, each with its size then if that was to append.
    written: dict[str, int] = field(default_factory=dict)
    #: The files to which threads, workers or ranks have logged.
    shared_logs: set[str] = field(default_factory=set)
    #: The lines of each variable, by rank.
    _variables: dict[str | None, dict[str, list[str]]] = field(default_factory=dict)
    _offsets: dict[Path, int] = field(default_factory=dict)
    _last_step: float = 0.0
    _lines: dict[str, list[str]] = field(default_factory=dict)
    _counts: dict[tuple[object, ...], int] = field(default_factory=dict)

    def read_on(self) -> None:
        paths = list(self.outcome.folder.glob("journal-*.jsonl"))
        # Oldest first, for Pythons that a shell starts one after another.
        for path in sorted(
            paths, key=lambda each: (each not in self._offsets, each.stat().st_mtime_ns)
        ):
            offset = self._offsets.get(path, 0)
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    for line in file:
                        if line.endswith(b"\n"):
                            offset += len(line)
                            self._take(int(path.stem.partition("-")[2]), json.loads(line))
                self._offsets[path] = offset
                self._flush()

    def _take(self, pid: int, entry: dict[str, Any]) -> None:
        outcome, event, name = self.outcome, entry["event"], entry.get("name", "")
        collectors: dict[str, Callable[[str], object]] = {
            "library": outcome.libraries.append,
            "problem": outcome.problems.append,
            "wrote": lambda path: self.written.setdefault(path, entry["size"]),
            "shared log": self.shared_logs.add,
        }
        if event in collectors:
            collectors[event](name)
        elif event == "start":
            self._take_start(pid, entry)
        elif event in ("step", "record"):
            self._take_result(pid, entry)
        elif event == "identifier":
            outcome.identifiers.setdefault(entry["kind"], []).append(entry["value"])
        elif event == "threads":
            outcome.identifiers[PROCESSES] += entry["numbers"]
        elif event == "source":
            outcome.sources[name] = entry["text"].splitlines()
        elif event == "done":
            self.processes[pid].is_done = outcome.is_cut_short = True
        else:
            self._take_ending(self.processes[pid], event, entry)

    def _take_start(self, pid: int, entry: dict[str, Any]) -> None:
        outcome = self.outcome
        self.processes[pid] = Process(entry["role"], entry["rank"], entry["time"])
        outcome.identifiers[PROCESSES] += [pid, entry["parent"]]
        outcome.addresses += entry["addresses"]
        outcome.is_watched = True
        if entry["role"] == "main":
            outcome.has_fixed_hashing = entry["has_fixed_hashing"]
            outcome.is_this_python = entry["prefix"] == sys.prefix

    def _take_ending(self, process: Process, event: str, entry: dict[str, Any]) -> None:
        if event == "gap":
            self.outcome.leave_out(entry["name"] + of_rank(process.rank), entry["reason"])
        elif event == "variables":
            strand = entry["strand"]
            sections = self._variables.setdefault(process.rank, {})
            for name, lines in entry["sections"].items():
                sections.setdefault(f"{name} {strand or ''}".rstrip(), []).extend(lines)
        else:
            process.owes_variables = event == "script" and process.role != "worker"

    def _take_result(self, pid: int, entry: dict[str, Any]) -> None:
        process, strand = self.processes[pid], entry["strand"]
        kind: Kind = "weights" if entry["event"] == "step" else "record"
        name = "the weights" if kind == "weights" else f"the record {entry['name']!r}"
        name += of_rank(process.rank) + ("" if strand is None else " in threads or children")
        if kind == "weights":
            process.steps += 1
            self.outcome.steps, self._last_step = (
                max(self.outcome.steps, process.steps),
                time.monotonic(),
            )
        key = name, strand
        number = self._counts[key] = self._counts.get(key, 0) + 1
        label = "step" if kind == "weights" else "value"
        # Without the lock's names for them, only the values themselves can be compared.
        start = f"{label} {number}" if strand != "" else label
        end = f" ({xxh3_64_hexdigest(os.fsencode(strand))})" if strand else ""
        if name not in self.outcome.results:
            mode: Mode = "exact" if strand is None else "unordered"
            self.outcome.results[name] = Listing(kind, mode, self.outcome.new_file(), process.rank)
        parts = entry.get("parts") or [("", entry.get("digest"))]
        lines = (f"{start}{place}: {text}{end}" for place, text in parts)
        self._lines.setdefault(name, []).extend(lines)
        if len(self._lines[name]) > 1000:
            self._flush()

    def _flush(self) -> None:
        for name, lines in self._lines.items():
            with self.outcome.path_of(self.outcome.results[name]).open("ab") as file:
                file.writelines(f"{line}\n".encode(errors="backslashreplace") for line in lines)
        self._lines.clear()

    def are_all_done(self) -> bool:
        """Whether every process that takes steps has taken those that were asked for."""
        others = [each for each in self.processes.values() if not each.is_done]
        if len(others) == len(self.processes):
            return False
        is_awaited = any(each.steps or each.role == "rank" for each in others)
        has_workers = any(each.role == "worker" for each in others)
        patience = _PATIENCE_WITH_RANKS if is_awaited else _PATIENCE_WITH_OTHERS * has_workers
        return time.monotonic() - self._last_step >= patience

    def finish(self) -> None:
        """List the variables, once the run is over."""
        outcome = self.outcome
        for rank, sections in self._variables.items():
            listing = Listing("variable", "sections", outcome.new_file(), rank)
            outcome.results[VARIABLES + of_rank(rank)] = listing
            with outcome.path_of(listing).open(
                "w", encoding="utf-8", errors="backslashreplace"
            ) as file:
                for name, lines in sections.items():
                    file.writelines(f"{line}\n" for line in (SECTION + name, *lines))
        for process in self.processes.values():
            if process.owes_variables:
                outcome.leave_out(
                    VARIABLES + of_rank(process.rank), _CUT_SHORT if process.is_done else _NO_EXIT
                )


def of_rank(rank: str | None) -> str:
    return "" if rank is None else f" of rank {rank}"
