"""Measure what keeping writes aside adds to a run.

Usage: python benchmarks/isolation.py [REPEATS]
Put `python tests/support/without_namespaces.py` in front to measure the protection by tracing.
"""

import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from detsdk._workspace import open_workspace

FILES = 100_000
PROGRAMS = {
    "Nothing, beside 100,000 files and a sparse file of 50 GB": "",
    "Read the 100,000 files": "import os\nfor each in os.scandir('data'): open(each, 'rb').close()",
    "Write 1,000 files": "import tempfile as t\nfor _ in range(1000): t.NamedTemporaryFile()",
    "Import numpy": "import numpy",
    "Import torch": "import torch",
}


def timed(action, *arguments):
    """Seconds on the clock, and of the CPU time of all processes."""

    def now():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    before = now()
    action(*arguments)
    return [after - start for after, start in zip(now(), before)]


def plain(command):
    subprocess.run(command, check=True)


def kept_aside(command, workspace, records):
    with (records / "output").open("wb") as output:
        run = workspace.start(command, os.environ, records=records, stdout=output, stderr=output)
    status = run.wait(600)
    run.changes()
    run.end()
    run.discard()
    if status != 0:
        sys.exit((records / "output").read_text())


def main(repeats):
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as own:
        os.chdir(project)
        os.mkdir("data")
        for number in range(FILES):
            open(f"data/{number}", "wb").close()
        with open("large", "wb") as file:
            file.truncate(50 * 10**9)
        workspace = open_workspace(Path(own), in_place=False)
        (records := Path(own, "records")).mkdir()
        print(f"| Program | Plain | Added by `{workspace.protection}` | Added CPU time |")
        for name, source in PROGRAMS.items():
            if name.startswith("Import") and not importlib.util.find_spec(name.split()[1]):
                continue
            command = [sys.executable, "-c", source]
            pairs = [
                (timed(plain, command), timed(kept_aside, command, workspace, records))
                for _ in range(repeats)
            ]
            base = statistics.median(alone[0] for alone, _ in pairs)
            wall, cpu = (statistics.median(b[n] - a[n] for a, b in pairs) for n in (0, 1))
            print(f"| {name} | {base:.2f} s | {wall:.2f} s | {cpu:.2f} s |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
