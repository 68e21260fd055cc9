"""Measures which lines of detsdk the tests run, in every process that they start.

coverage.py cannot record here. It loads a hundred modules into each process before the lock, and
its data files would be results to `detsdk verify`. So tools/line_recorder.py marks lines in memory
that all the processes share, and coverage.py only reports. It needs Linux and Python 3.13.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import coverage
import line_recorder
from line_recorder import HEADER, LINES, NAME

ROOT = Path(__file__).parent.parent
#: The code of libraries that these tiers do not install, and code that runs without site-packages
#: or in another interpreter.
_NOT_MEASURED = re.compile(
    r"_libraries/(?!python/|numpy/|blas/)\w+/|/advisories/|/warden/|/standalone/"
)


@contextmanager
def recording(data_file: str) -> Iterator[None]:
    """Records in each process of this environment, and writes a data file of coverage.py's."""
    names = sorted(str(each.relative_to(ROOT)) for each in ROOT.glob("detsdk/**/*.py"))
    names = [name for name in names if not _NOT_MEASURED.search(name)]
    installed = Path(find_spec("detsdk").origin).parent.parent
    descriptor = ctypes.CDLL(None).memfd_create(NAME.encode(), 0)  # not every build of os has it
    os.ftruncate(descriptor, HEADER + LINES * len(names))
    memory = mmap.mmap(descriptor, 0)
    memory.write("\n".join(f"{installed}/{name}" for name in names).encode())
    assert memory.tell() < HEADER, "Raise HEADER."

    packages = Path(sysconfig.get_path("purelib"))
    hook = packages / "0_line_recorder.pth"  # by its name, it runs before detsdk.pth
    shutil.copy(line_recorder.__file__, packages)
    place = f"/proc/{os.getpid()}/fd/{descriptor}"
    hook.write_text(f"import line_recorder; line_recorder.start({place!r})\n")
    try:
        yield
    finally:
        hook.unlink()
    lines = {}
    for index, name in enumerate(names):
        marks = memory[HEADER + LINES * index :][:LINES]
        lines[str(ROOT / name)] = [number for number, mark in enumerate(marks) if mark]
    data = coverage.CoverageData(data_file)
    data.erase()
    data.add_lines(lines)


if __name__ == "__main__":
    with recording(sys.argv[1]):
        status = subprocess.call(sys.argv[2:])
    sys.exit(status)
