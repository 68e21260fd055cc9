"""What lock() sets in polars."""

from __future__ import annotations

import dataclasses

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, ControlStatus, SeedControl
from detsdk._libraries.polars.generators import GLOBAL
from detsdk._python.modules import loaded


class _Seed(SeedControl):
    def read(self) -> ControlStatus:
        why = "not read back: a trial draw would start polars's threads, and a fork would then hang"
        return dataclasses.replace(super().read(), detail=why)


class PolarsControls(Controls):
    """The controls of polars."""

    def entry_points(self) -> list[tuple[object, str]]:
        pl = loaded("polars")
        return [
            *((pl.DataFrame, name) for name in ("__init__", "_from_pydf")),
            *((pl.Series, name) for name in ("__init__", "_from_pyseries")),
            (pl.LazyFrame, "_from_pyldf"),
        ]

    def controls(self, settings: Settings) -> list[Control]:
        return [
            _Seed(
                "polars.seed",
                settings.seed,
                put=GLOBAL.put,
                holds=None,
                save=None,
                generator=GLOBAL,
            )
        ]
