#!/usr/bin/env python3
"""Peak memory of `detsdk verify`, and of the traced program, at two lengths of trace. Needs torch.

The fault is in the first line, so the search has to walk back through every operation.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

PER_PASS = 10
PROGRAM = """\
import time, torch
x = torch.arange(4.0, dtype=torch.float64) + time.time() % 1
for _ in range({passes}):
    x = ((((x + 0.11) * 3 - 0.2) / 3 + 4.7 - 3.1) * 5 + 1.3 - 6.9) / 5
print(x.tolist())
"""


def measure(operations: int) -> tuple[float, float, float]:
    """The peak megabytes of detsdk and of the program, and the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "long.py").write_text(PROGRAM.format(passes=operations // PER_PASS))
        command = [sys.executable, "-m", "detsdk", "verify", "--format=json", "long.py"]
        start, own, program = time.monotonic(), 0, 0
        with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                with suppress(psutil.Error):  # a run has just ended
                    own = max(own, process.memory_info().rss)
                    program = max([program, *(c.memory_info().rss for c in process.children())])
                time.sleep(0.1)
            found = json.load(process.stdout)["divergence"]
    if found["line"] != 2:
        sys.exit(f"The wrong line was blamed: {found}")
    return own / 1e6, program / 1e6, time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=100_000, help="the shorter length")
    short = parser.parse_args().operations
    print(f"{'operations':>12}{'detsdk, MB':>12}{'program, MB':>13}{'seconds':>9}")
    rows = []
    for operations in short, 10 * short:
        rows.append(row := measure(operations))
        print(f"{operations:>12,}{row[0]:>12.0f}{row[1]:>13.0f}{row[2]:>9.0f}", flush=True)
    own, program, seconds = (b / a for a, b in zip(*rows))
    print(f"{'ratio':>12}{own:>12.2f}{program:>13.2f}{seconds:>9.1f}")


if __name__ == "__main__":
    main()
