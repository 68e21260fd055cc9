"""The interpreter and its standard library."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterable
from typing import Any

from detsdk._config.settings import HASH_ORDER, SEEDS, Settings
from detsdk._contracts.adapter import Adapter
from detsdk._contracts.controls import Control, PatchControl, Undo
from detsdk._libraries.python import (
    commands,
    directories,
    generators,
    pools,
    processes,
    registered,
    threads,
    views,
)
from detsdk._libraries.python.hash_order import HASH_SEED, HashOrder
from detsdk._python.patches import Change
from detsdk._random import unseeded


class Python(Adapter):
    variables = (HASH_SEED, "GLIBC_TUNABLES")
    imports_draw = True
    routes_to_blocks = True
    stream = generators.GLOBAL

    def controls(self, settings: Settings) -> list[Control]:
        return [
            *generators.controls(settings.seed),
            PatchControl(
                "python.library-draws",
                "keeps libraries' ids, names and delays out of the global generators",
                views.VIEWS.turn_on,
                group=SEEDS,
            ),
            registered.Registered(),
            HashOrder("python.hash-order", f"`{HASH_SEED}=0`", group=HASH_ORDER),
            *directories.controls(),
            *threads.controls(),
            processes.fork_control(),
            processes.spawn_control("python", "multiprocessing"),
            pools.pool_control("python", "multiprocessing"),
            *pools.executor_controls(),
            *commands.controls(),
        ]

    def route_to_blocks(self) -> Iterable[Change]:
        from detsdk._libraries.python import blocks

        return blocks.route()

    def save_random(self) -> Undo:
        return generators.GLOBAL.saved()

    def save_generator(self, value: object) -> Undo | None:
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            return functools.partial(value.setstate, value.getstate())
        return None

    def as_stream(self, value: object, name: str) -> generators.Instance | None:
        is_seedable = isinstance(value, random.Random) and not isinstance(
            value, random.SystemRandom
        )
        return generators.Instance(name, value) if is_seedable else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return unseeded.tracked(random.Random)


ADAPTER = Python()
