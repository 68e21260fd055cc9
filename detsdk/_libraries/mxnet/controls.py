"""What lock() sets in MXNet."""

from __future__ import annotations

import platform

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls
from detsdk._libraries.mxnet.generators import GLOBAL
from detsdk._system.cpus import allowed_cpus


class MXNetControls(Controls):
    """The controls of MXNet."""

    def controls(self, settings: Settings) -> list[Control]:
        return [GLOBAL.control(settings.seed)]

    def default_of(self, variable: str) -> str:
        # The rule in MXNet's src/engine/openmp.cc.
        is_x86 = platform.machine().lower() in ("x86_64", "amd64", "i686")
        return str(max(1, len(allowed_cpus()) // (2 if is_x86 else 1)))
