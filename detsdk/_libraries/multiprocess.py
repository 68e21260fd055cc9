"""multiprocess: a copy of `multiprocessing` under pathos and Hugging Face's datasets."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter
from detsdk._contracts.controls import Control
from detsdk._libraries.python import pools, processes

_NAME = "multiprocess"


class Multiprocess(Adapter):
    def controls(self, settings: Settings) -> list[Control]:
        return [processes.spawn_control(_NAME, _NAME), pools.pool_control(_NAME, _NAME)]


ADAPTER = Multiprocess()
