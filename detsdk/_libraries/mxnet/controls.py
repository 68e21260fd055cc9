"""What lock() sets in MXNet."""

from __future__ import annotations

import functools
import platform

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, SeedControl, replays
from detsdk._libraries.mxnet.generators import GLOBAL, draw
from detsdk._system.cpus import allowed_cpus


class MXNetControls(Controls):
    """The controls of MXNet."""

    def controls(self, settings: Settings) -> list[Control]:
        holds = functools.partial(replays, GLOBAL.put, draw)
        return [
            SeedControl(
                "mxnet.seed", settings.seed, put=GLOBAL.put, holds=holds, save=None, stream=GLOBAL
            )
        ]

    def default_of(self, variable: str) -> str:
        # The rule in MXNet's src/engine/openmp.cc.
        is_x86 = platform.machine().lower() in ("x86_64", "amd64", "i686")
        return str(max(1, len(allowed_cpus()) // (2 if is_x86 else 1)))
