"""Reading what a run's processes report, while they run."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from detsdk._verify.programs.outcome import Kind, Listing, Mode, Outcome

_PATIENCE_WITH_RANKS, _PATIENCE_WITH_OTHERS = 60, 1  # seconds


@dataclass
class Process:
    role: str
    rank: str | None
    started: float
    steps: int = 0
    is_done: bool = False


@dataclass
class Journals:
    outcome: Outcome
    processes: dict[int, Process] = field(default_factory=dict)
    #: The guard's event, if it has stopped the run.
    refusal: dict[str, Any] | None = None
    #: Each file that was opened for writing, with its size then if it was appended to.
    written: dict[str, int | None] = field(default_factory=dict)
    _read: dict[str, str | None] = field(default_factory=dict)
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
        lists = {
            "temporary": outcome.temporary,
            "uuid": outcome.uuids,
            "library": outcome.libraries,
            "problem": outcome.problems,
        }
        outcome.is_concurrent |= event == "threads" or entry.get("role", "main") != "main"
        if event in lists:
            lists[event].append(name)
        elif event == "start":
            self.processes[pid] = Process(entry["role"], entry["rank"], entry["time"])
            outcome.processes += [pid, entry["parent"]]
            outcome.is_watched = True
            if entry["role"] == "main":
                outcome.has_fixed_hashing = entry["has_fixed_hashing"]
                outcome.is_this_python = entry["prefix"] == sys.prefix
        elif event in ("step", "record"):
            self._take_result(pid, entry)
        elif event == "wrote":
            self.written.setdefault(name, entry["size"])
        elif event == "read":
            self._read.setdefault(name, entry["place"])
        elif event == "refused":
            self.refusal = self.refusal or entry
        elif event == "done":
            self.processes[pid].is_done = outcome.is_cut_short = True

    def _take_result(self, pid: int, entry: dict[str, Any]) -> None:
        process, strand = self.processes[pid], entry["strand"]
        kind: Kind = "weights" if entry["event"] == "step" else "record"
        name = "the weights" if kind == "weights" else f"the record {entry['name']!r}"
        name += _of_rank(process.rank) + ("" if strand is None else " in threads or children")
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

    def leftovers(self, earlier: Iterable[str]) -> dict[str, str | None]:
        return {path: self._read[path] for path in earlier if path in self._read}

    def gather_output(self) -> None:
        """Rank by rank. Which of a pool's workers prints a line is a matter of chance."""
        groups: dict[tuple[str, Mode, str | None], list[str]] = {
            ("stdout", "ordered", None): ["stdout"]
        }
        for pid, each in sorted(self.processes.items(), key=lambda pair: pair[1].started):
            rank = _of_rank(each.rank) if each.role != "main" else ""
            if each.role == "worker" and self.outcome.is_cut_short:
                continue  # it has worked ahead by a varying amount
            whose = {"worker": " from workers", "command": " from commands"}.get(each.role, "")
            mode: Mode = "unordered" if whose else "ordered"
            own_rank = each.rank if rank else None
            groups.setdefault((f"stdout{rank}{whose}", mode, own_rank), []).append(f"stdout-{pid}")
            groups.setdefault((f"stderr{rank}", "log", own_rank), []).append(f"said-{pid}")
        for (name, mode, own_rank), parts in groups.items():
            paths = [
                p
                for p in map(self.outcome.folder.joinpath, parts)
                if p.exists() and p.stat().st_size
            ]
            if paths:
                is_alone = len(paths) == 1 and name.endswith("commands")
                listing = Listing(
                    "output", "ordered" if is_alone else mode, self.outcome.new_file(), own_rank
                )
                self.outcome.results[name] = listing
                _join(paths, self.outcome.path_of(listing))


def _join(paths: list[Path], target: Path) -> None:
    with target.open("wb") as joined:
        for path in paths:
            with path.open("rb") as part:
                shutil.copyfileobj(part, joined)
            joined.write(b"\n" * (len(paths) > 1))


def _of_rank(rank: str | None) -> str:
    return "" if rank is None else f" of rank {rank}"
