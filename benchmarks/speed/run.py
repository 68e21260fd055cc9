#!/usr/bin/env python3
"""Times each row beside its baseline, in turns, and prints the table for docs/evidence.md.

A row that exceeds its budget is named on stderr, and makes the exit status 1.
"""

from __future__ import annotations

import argparse
import platform
import statistics
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from rows import GROWTH, ROWS, Growth, Row
from timing import Sample, Side

from detsdk._environment.machine import cpu


def in_turns(sides: Sequence[Side], rounds: int, starts: int, folder: Path) -> list[list[Sample]]:
    """Processes differ by a few percent among themselves, so each side is started several times."""
    samples: list[list[Sample]] = [[] for _ in sides]
    for start in range(starts):
        with ExitStack() as stack:
            timers = [stack.enter_context(side.started(folder)) for side in sides]
            for turn in range(start, start + rounds):
                for at in range(turn, turn + len(sides)):
                    samples[at % len(sides)].append(timers[at % len(sides)]())
    return samples


def ratio(ours: Sequence[Sample], theirs: Sequence[Sample]) -> tuple[float, str]:
    ratios = [a.seconds / b.seconds for a, b in zip(ours, theirs)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return middle, f"{middle:.2f}x ({low:.2f} to {high:.2f})"


def seconds(samples: Sequence[Sample]) -> str:
    return f"{statistics.median(each.seconds for each in samples):.3g} s"


def report(row: Row, folder: Path, effort: int) -> bool:
    sides = [row.work, *row.baselines.values()]
    ours, *others = in_turns(sides, row.rounds, row.starts * effort, folder)
    written = statistics.median(each.written for each in ours)
    size = f", {written / 1000:.2f} kB" * bool(row.most_bytes)
    for name, theirs in zip(row.baselines, others):
        cells = row.name, name, f"{seconds(ours)} / {seconds(theirs)}{size}", ratio(ours, theirs)[1]
        print(f"| {' | '.join(cells)} |", flush=True)
    if row.most_bytes and not 0 < written <= row.most_bytes:
        return False
    return row.target is None or round(ratio(ours, others[0])[0], 2) <= row.target


def report_growth(row: Growth, folder: Path, effort: int) -> bool:
    small, large = in_turns([row.small, row.large], 3, effort, folder)
    median, shown = ratio(large, small)
    memory = [max(each.megabytes for each in side) for side in (small, large)]
    # Twice the allowance, for caches; a quadratic cost would show as 100. Small peaks are noise.
    is_met = median <= 2 * row.time and memory[1] <= 1.2 * row.memory * max(memory[0], 20)
    cells = row.name, shown, f"{memory[0]:.0f} MB, then {memory[1]:.0f} MB"
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def machine() -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in "numpy", "torch", "tensorflow-cpu":
        versions += [f"{name} {each.version}" for each in metadata.distributions(name=name)]
    processor = f"{cpu().model}, {cpu().usable_cores} cores"
    return f"Measured on {processor}, with {', '.join(versions)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows with one of these in their name")
    parser.add_argument("--growth", action="store_true", help="compare each size with ten times it")
    parser.add_argument("--effort", type=int, default=1, help="times as many samples")
    arguments = parser.parse_args()
    rows = [
        row
        for row in (GROWTH if arguments.growth else ROWS)
        if any(word.lower() in row.name.lower() for word in arguments.words or [""])
    ]
    if not rows:
        parser.error(f"no row has {' or '.join(arguments.words)} in its name")
    print(f"{machine()}\n")
    titles = ("Work", "Baseline", "Medians", "Ratio (quartiles)")
    titles = ("Work", "Time (quartiles)", "Extra memory") if arguments.growth else titles
    print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    with tempfile.TemporaryDirectory() as folder:
        measure = report_growth if arguments.growth else report
        over = [row.name for row in rows if not measure(row, Path(folder), arguments.effort)]
    if over:
        sys.exit("\n".join(["Over their budgets:", *over]))


if __name__ == "__main__":
    main()
