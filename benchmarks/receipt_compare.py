#!/usr/bin/env python3
"""How long `detsdk compare` takes on two long receipts, beside reading their lines in Python.

The lines are those of ResNet-50. A million steps need 3 GB in the temporary folder.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from detsdk._contracts.steps import Digests
from detsdk._receipt import file_format
from detsdk._receipt.packing import packed
from detsdk._receipt.records import Fact, SeriesKey, StepRecord

SERIES = SeriesKey("0")
SIZES = {"data": 2, "random": 3, "loss": 1, "gradients": 161, "weights": 161, "buffers": 159}
#: Each case's way of writing the second receipt, and the step that must be found.
CASES = {
    "equal": ({}, None),
    "differs from step 1": ({"seed": 1}, 1),
    "an idle generator": ({"idle": 1}, None),
    "another number of the names": ({"number": 12}, None),
    "renamed and reordered": ({"is_reordered": True}, None),
}
_VARIETY = 997


def write(path: Path, steps: int, seed=0, idle=0, number=0, *, is_reordered=False) -> None:
    """A receipt whose digests come round again, since making them all would take minutes."""
    draw = random.Random(seed)
    turn = 53 * is_reordered
    names = {p: [f"{'net.' * is_reordered}{p}{i}" for i in range(n)] for p, n in SIZES.items()}
    names["random"] = ["numpy", "python", "torch"]
    tails = []
    for _ in range(_VARIETY):
        values = {part: [draw.getrandbits(64) for _ in own] for part, own in names.items()}
        values["random"][1] = idle
        parts = {p: packed(Digests((), own[turn:] + own[:turn])) for p, own in values.items()}
        numbers = {"loss": draw.random(), "gradient_norm": draw.random(), "learning_rate": 0.1}
        line = file_format.step_line(StepRecord(1, "0", parts=parts, numbers=numbers), number)
        tails.append(line.removeprefix(b'{"step":1'))
    start = Fact("start", "weights", f"{seed:016x}", 1, "0")
    with path.open("wb") as file:
        file.write(file_format.HEADER + file_format.fact_line(start))
        file.write(file_format.names_line(SERIES, number, names))
        file.writelines(b'{"step":%d%b' % (n, tails[n % _VARIETY]) for n in range(1, steps + 1))
        file.write(file_format.end_line(SERIES, steps))


def reading(*paths: Path) -> float:
    """The seconds that a loop over their lines takes."""
    start = time.perf_counter()
    for path in paths:
        with path.open("rb") as file:
            for _ in file:
                pass
    return time.perf_counter() - start


def comparing(first: Path, second: Path, step: int | None) -> float:
    """The seconds that the command takes, if it gives the right answer."""
    command = [sys.executable, "-m", "detsdk", "compare", "--format=json", first, second]
    start = time.perf_counter()
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    if report["ok"] != (step is None) or (report["divergence"] or {}).get("step") != step:
        sys.exit(f"The answer is wrong: {report}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "first"), Path(folder, "second")
        write(first, steps)
        print(f"{steps:,} steps of {first.stat().st_size // steps:,} bytes")
        print(f"{'':30}{'compare, s':>12}{'reading, s':>12}{'ratio':>8}")
        for name, (options, step) in CASES.items():
            write(second, steps, **options)
            plain, own = reading(first, second), comparing(first, second, step)
            print(f"{name:30}{own:>12.1f}{plain:>12.1f}{own / plain:>8.1f}", flush=True)


if __name__ == "__main__":
    main()
