"""A newcomer's way out of jaxlib 0.10.2: probe, pin, install, and probe again."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from stacks import detsdk, install, stack

from detsdk._audit import probes
from detsdk._audit.catalogue import built_in
from detsdk._environment import interpreter
from detsdk._environment.model import Install

FAULT = "jaxlib-cpu-matvec-reduce"


def state(python: str) -> tuple[int, bool, str]:
    """Only this fault's probe is run, since NumPy's race alone takes 15 s."""
    [advisory] = [each for each in built_in() if each.id == FAULT]
    [result] = probes.run([(advisory, Install("jaxlib", None))], interpreter.find(python))
    report = detsdk(sys.executable, "audit", "--python", python)
    return report.returncode, FAULT in report.stdout, result.status


with (
    stack("3.11", ["jax==0.10.2", "jaxlib==0.10.2"]) as python,
    tempfile.TemporaryDirectory() as folder,
):
    before = state(python)
    pinned = detsdk(sys.executable, "pin", "--python", python, cwd=folder)
    print(pinned.stdout, pinned.stderr)
    pinned.check_returncode()
    install(python, ["-r", str(Path(folder, "constraints.txt"))])
    after = state(python)
print("before:", before, "after:", after)
sys.exit((before, after) != ((1, True, "confirmed"), (0, False, "not-reproduced")))
