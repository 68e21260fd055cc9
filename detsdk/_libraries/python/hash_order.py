"""The order of sets, which the interpreter fixes as it starts."""

from __future__ import annotations

import functools
import os
import sys

from detsdk._contracts.controls import Control, ControlStatus, Undo
from detsdk._system.environ import SEEDED_VARIABLE, export, saved_variable, users_value

HASH_SEED = "PYTHONHASHSEED"


class HashOrder(Control):
    """Only a restart can fix this process's order; the variable fixes its children's."""

    early = True

    def apply(self) -> Undo:
        undo = saved_variable(HASH_SEED)
        if users_value(HASH_SEED) == "random":
            self.conflict = f"is not fixed, because {HASH_SEED} is 'random'"
        elif not os.environ.get(HASH_SEED):
            export(HASH_SEED, "0")
        return undo

    def read(self) -> ControlStatus:
        if not sys.flags.hash_randomization:
            return ControlStatus("applied", f"{HASH_SEED}=0")
        value = users_value(HASH_SEED) or ""
        if value.isdecimal() and _started_with_hash_seed(value):
            return ControlStatus("applied", f"{HASH_SEED}={value}")
        first_line = "make lock() the script's first line, " if sys.version_info >= (3, 10) else ""
        cure = f"{first_line}start Python with {HASH_SEED}=0, or use `detsdk run`"
        detail = f"sets of strings change their order from run to run; {cure}"
        return ControlStatus("too-late", "random", detail, notice=True)


@functools.cache
def _started_with_hash_seed(value: str) -> bool:
    """Scripts often set the variable themselves, which does nothing. Only a child can tell."""
    if sys.flags.ignore_environment or not sys.executable or getattr(sys, "frozen", False):
        return False
    import subprocess

    command = [sys.executable, "-S", "-c", "print(hash('detsdk'))"]
    environment = {**os.environ, HASH_SEED: value, SEEDED_VARIABLE: ""}  # it takes no key
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return child.stdout.strip() == str(hash("detsdk"))
