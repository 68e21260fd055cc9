"""The interpreter: `random` and the order of sets."""

from __future__ import annotations

import functools
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from detsdk._core.adapter import Adapter
from detsdk._core.controls import Control, Reading, Seed, Undo
from detsdk._core.patches import Patch
from detsdk._core.settings import HASH_ORDER, Settings
from detsdk._core.variables import export, saved_variable, users_value

HASH_SEED = "PYTHONHASHSEED"
_plain_seed = random.seed


class RandomSeed(Seed):
    """Notes a later `random.seed`, which Keras 2's layers must follow as they would unlocked."""

    is_overridden = False

    def apply(self) -> Undo:
        restore, patch = super().apply(), Patch(random, "seed", _noting)
        was_overridden, RandomSeed.is_overridden = RandomSeed.is_overridden, False

        def undo() -> None:
            RandomSeed.is_overridden = was_overridden
            patch.undo()
            restore()

        return undo


def _noting(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def seed(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        RandomSeed.is_overridden = True

    seed.__qualname__ = "seed"  # pickle looks it up by this name
    return seed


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

    def read(self) -> Reading:
        if not sys.flags.hash_randomization:
            return Reading("applied", f"{HASH_SEED}=0")
        value = users_value(HASH_SEED) or ""
        if value.isdecimal() and _started_with_hash_seed(value):
            return Reading("applied", f"{HASH_SEED}={value}")
        first_line = "make lock() the script's first line, " if sys.version_info >= (3, 10) else ""
        cure = f"{first_line}start Python with {HASH_SEED}=0, or use `detsdk run`"
        detail = f"sets of strings change their order from run to run; {cure}"
        return Reading("too-late", "random", detail, notice=True)


@functools.cache
def _started_with_hash_seed(value: str) -> bool:
    """Scripts often set the variable themselves, which does nothing. Only a child can tell."""
    import subprocess

    if not sys.executable or getattr(sys, "frozen", False):
        return False
    command = [sys.executable, "-S", "-c", "print(hash('detsdk'))"]
    environment = {**os.environ, HASH_SEED: value}
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return child.stdout.strip() == str(hash("detsdk"))


class Python(Adapter):
    variables = (HASH_SEED, "GLIBC_TUNABLES")
    imports_draw = True

    def controls(self, settings: Settings) -> list[Control]:
        return [
            RandomSeed(
                "python.seed",
                "`random.seed`",
                settings.seed,
                put=_plain_seed,
                holds=lambda seed: random.getstate() == random.Random(seed).getstate(),
                save=self.save_random,
            ),
            HashOrder("python.hash-order", f"`{HASH_SEED}=0`", group=HASH_ORDER),
        ]

    def save_random(self) -> Undo:
        return functools.partial(random.setstate, random.getstate())

    def save_generator(self, value: object) -> Undo | None:
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            return functools.partial(value.setstate, value.getstate())
        return None


ADAPTER = Python()
