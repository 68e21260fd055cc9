"""loky's process pool."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter
from detsdk._contracts.controls import Control
from detsdk._libraries.python import pools


def executor_control(name: str, package: str) -> Control:
    module, summary = f"{package}.process_executor", f"the workers and tasks of `{package}`"
    return pools.executor_control(name, module, "ProcessPoolExecutor", summary)


class Loky(Adapter):
    def controls(self, settings: Settings) -> list[Control]:
        return [executor_control("loky.executor", "loky")]


ADAPTER = Loky()
