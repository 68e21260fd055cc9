"""polars."""

from __future__ import annotations

import dataclasses

from detsdk._core.adapter import Adapter
from detsdk._core.controls import Control, Reading, Seed
from detsdk._core.settings import Settings
from detsdk._core.streams import SeedOnly

_STREAM = SeedOnly("polars", "polars", "set_random_seed")


class _Seed(Seed):
    def read(self) -> Reading:
        why = "not read back: a trial draw would start polars's threads, and a fork would then hang"
        return dataclasses.replace(super().read(), detail=why)


class Polars(Adapter):
    stream = _STREAM

    def controls(self, settings: Settings) -> list[Control]:
        name, summary = "polars.seed", "`pl.set_random_seed`"
        return [
            _Seed(
                name, summary, settings.seed, put=_STREAM.put, holds=None, save=None, stream=_STREAM
            )
        ]


ADAPTER = Polars()
