"""polars."""

from __future__ import annotations

import dataclasses
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter, Unpacked
from detsdk._contracts.controls import Control, ControlStatus, SeedControl
from detsdk._python.frames import is_named_by_user
from detsdk._python.modules import loaded
from detsdk._random.managed import SeedOnly

_STREAM = SeedOnly("polars", "polars", "set_random_seed")


class _Seed(SeedControl):
    def read(self) -> ControlStatus:
        why = "not read back: a trial draw would start polars's threads, and a fork would then hang"
        return dataclasses.replace(super().read(), detail=why)


class Polars(Adapter):
    not_portable = "its kernels follow the CPU, and only its thread count is pinned"
    stream = _STREAM

    def shares_generator_in_use(self) -> bool:
        return is_named_by_user("polars")

    def entrances(self) -> list[tuple[object, str]]:
        pl = loaded("polars")
        return [
            *((pl.DataFrame, name) for name in ("__init__", "_from_pydf")),
            *((pl.Series, name) for name in ("__init__", "_from_pyseries")),
            (pl.LazyFrame, "_from_pyldf"),
        ]

    def controls(self, settings: Settings) -> list[Control]:
        name, summary = "polars.seed", "`pl.set_random_seed`"
        return [
            _Seed(
                name, summary, settings.seed, put=_STREAM.put, holds=None, save=None, stream=_STREAM
            )
        ]

    def unpack(self, value: Any) -> Unpacked | None:
        pl = loaded("polars")
        if isinstance(value, pl.DataFrame):
            return {"columns": value.columns, "values": value.get_columns()}
        if not isinstance(value, pl.Series):
            return None
        is_plain = (value.dtype.is_float() or value.dtype.is_integer()) and not value.null_count()
        return {"values": value.to_numpy() if is_plain else value.to_list()}


ADAPTER = Polars()
