"""Gathering what a run's processes have printed into listings, by rank and by who wrote it."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from detsdk._observer.output import STREAMS, TEXTS
from detsdk._system.subprocesses import stderr_tail
from detsdk._verify.programs.compare import NATIVE
from detsdk._verify.programs.event_reader import Process, of_rank
from detsdk._verify.programs.run_result import SECTION, Listing, RunResult

_SHOWN_ERROR_BYTES = 20_000
_WORKERS = " from threads and workers"


def _texts(folder: Path, pid: int) -> Iterator[tuple[str, str | None, str]]:
    """Each piece that Python code wrote apart: its stream, its thread or task, and its text."""
    if (path := folder / f"{TEXTS}-{pid}.jsonl").exists():
        with path.open("rb") as file:
            yield from (tuple(json.loads(line)) for line in file if line.endswith(b"\n"))


def errors(folder: Path, processes: Mapping[int, Process]) -> str:
    """The ends of all stderr. The children's come first, since a parent tells of them last."""
    texts = []
    for pid, process in sorted(processes.items(), key=lambda pair: pair[1].role == "main"):
        texts.append(_end_of(folder / ("stderr" if process.role == "main" else f"stderr-{pid}")))
        own = "".join(text for stream, _, text in _texts(folder, pid) if stream == "stderr")
        texts.append(own[-_SHOWN_ERROR_BYTES:])
    return "".join(dict.fromkeys([*texts, _end_of(folder / "stderr")]))


def _end_of(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        return stderr_tail(file)


def gather(outcome: RunResult, processes: Mapping[int, Process]) -> None:
    #: By the listing's name and rank, and then by the section's place in it.
    groups: dict[tuple[str, str | None], dict[tuple[object, ...], Path | list[str]]] = {
        ("stdout", None): {(): outcome.folder / "stdout"},
        (f"stderr{NATIVE}", None): {(): outcome.folder / "stderr"},
    }
    ordered = sorted(processes.items(), key=lambda pair: pair[1].started)
    for number, (pid, process) in enumerate(ordered):
        rank = None if process.role == "main" else process.rank
        whose = {"worker": _WORKERS, "command": " from commands"}.get(process.role, "")
        for stream in STREAMS if process.role != "main" else ():
            name = f"{stream}{of_rank(rank)}{whose}{NATIVE * (stream == 'stderr')}"
            groups.setdefault((name, rank), {})["", number] = outcome.folder / f"{stream}-{pid}"
        for stream, strand, text in _texts(outcome.folder, pid):
            name = f"{stream}{of_rank(rank)}{whose or ('' if strand is None else _WORKERS)}"
            # The lock's name for a thread or task repeats. Without one, its start must do.
            place = (
                (strand, 0)
                if strand and not strand.startswith("#")
                else ("~", number, strand or "")
            )
            section = groups.setdefault((name, rank), {}).setdefault(place, [])
            assert isinstance(section, list)
            section.append(text)
    for (name, rank), sections in groups.items():
        parts = [part for _, part in sorted(sections.items()) if not _is_empty(part)]
        if parts and outcome.is_cut_short and _WORKERS in name:
            outcome.leave_out(name, "workers run ahead of the last step by a varying amount")
        elif parts:
            _write(outcome, name, rank, parts)


def _is_empty(part: Path | list[str]) -> bool:
    return not (any(part) if isinstance(part, list) else part.exists() and part.stat().st_size)


def _write(outcome: RunResult, name: str, rank: str | None, parts: list[Path | list[str]]) -> None:
    has_sections = _WORKERS in name or " from commands" in name
    listing = Listing("output", "sections" if has_sections else "ordered", outcome.new_file(), rank)
    outcome.results[name] = listing
    with outcome.path_of(listing).open("wb") as target:
        for number, part in enumerate(parts):
            if number:
                target.write(f"\n{SECTION}\n".encode() if has_sections else b"\n")
            if isinstance(part, list):
                target.write("".join(part).encode(errors="backslashreplace"))
            else:
                with part.open("rb") as source:
                    shutil.copyfileobj(source, target)
